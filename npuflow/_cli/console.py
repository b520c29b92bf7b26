"""What a run shows: progress while it works, and a summary at its end."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from npuflow._cli.streams import plain

if TYPE_CHECKING:
    from pipeline.context import Notice
    from pipeline.execute.runner import Finished, Watcher


@contextmanager
def watching() -> Iterator["Watcher"]:
    """A progress bar on a terminal, and timestamped lines in a log."""
    from npuflow._cli.progress import ProgressBar, ProgressLog

    if sys.stderr.isatty():
        with ProgressBar() as bar:
            yield bar
    else:
        yield ProgressLog()


def show_notice(notice: "Notice") -> None:
    print(plain(notice.title))
    if notice.rows:
        show_table(notice.columns, notice.rows)
    for line in notice.lines:
        print(f"  {plain(line)}")


def show_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 2))
    for column in columns:
        table.add_column(Text(plain(column)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 160)
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def show_summary(finished: "Finished", language: str = "en") -> None:
    from npuflow._summary import closing_summary

    for number, block in enumerate(closing_summary(finished, language)):
        if number:
            print()
        if isinstance(block, list):
            print("\n".join(map(plain, block)))
        else:
            show_notice(block)
