"""`npuflow leaderboard`."""

from pathlib import Path
from typing import Annotated

import typer

from npuflow._cli.arguments import Output, Settings, number_option, path, run_and_exit
from npuflow._presets import preset

Variants = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH...",
        parser=path,
        help="A path for each variant, or one folder with a subfolder for each.",
    ),
]
Base = Annotated[
    str | None,
    typer.Option("--base", metavar="NAME", help="The variant to compare with. Default: the first."),
]
Warmup = Annotated[
    int | None,
    number_option(
        "--warmup", least=0, text="Leave out each kernel's first N calls. Default: the slow ones."
    ),
]


def command(
    paths: Variants,
    output: Output,
    base: Base = None,
    warmup: Warmup = None,
    settings: Settings = None,
) -> None:
    """Rank variants of a kernel or a model by their kernel time."""
    options = {"base": base, "warmup": warmup}
    overrides = {f"leaderboard.{key}": value for key, value in options.items() if value is not None}
    run_and_exit(preset("leaderboard"), paths, output, settings, overrides)
