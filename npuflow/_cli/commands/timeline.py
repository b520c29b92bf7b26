"""`npuflow timeline`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from npuflow._cli.arguments import number_option, path, path_option
from npuflow._cli.streams import plain

_MOST_NUMBERS = 1_000_000


def _list_option(flag: str, text: str) -> object:
    return typer.Option(flag, metavar="LIST", help=f"{text} As in 0,5 or 0-3. Can be repeated.")


def command(
    run: Annotated[
        Path, typer.Argument(metavar="DIR", parser=path, help="The output folder of a run.")
    ],
    output: Annotated[
        Path, path_option("-o", "--output", text="The trace to write, as JSON.", metavar="FILE")
    ],
    finding: Annotated[
        int | None,
        number_option(
            "--finding", text="The ranks and the step of this finding's worst instance; 1 is first."
        ),
    ] = None,
    ranks: Annotated[list[str] | None, _list_option("--ranks", "Only these ranks.")] = None,
    steps: Annotated[list[str] | None, _list_option("--steps", "Only these steps.")] = None,
) -> None:
    """Cut a Perfetto trace from the tables of a finished run."""
    chosen = _numbers("--ranks", ranks), _numbers("--steps", steps)
    from stages.sinks.trace.cut_timeline import cut_timeline

    for line in cut_timeline(run, output, finding, *chosen):
        print(plain(line))


def _numbers(flag: str, lists: list[str] | None) -> list[int] | None:
    numbers: set[int] = set()
    for item in (item for one in lists or () for item in one.split(",")):
        ends = re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", item)
        run = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not 0 < len(run) <= _MOST_NUMBERS:
            raise typer.BadParameter(
                f"write numbers or rising ranges, as in 0,5 or 0-3, not {item!r:.80}.",
                param_hint=flag,
            )
        numbers.update(run)
    return sorted(numbers) or None
