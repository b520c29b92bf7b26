"""The two ways to show progress."""

from itertools import count
from time import strftime
from typing import Self

from npuflow._cli.streams import log, plain
from pipeline.execute.profile_task import Outcome
from pipeline.execute.runner import Watcher


class ProgressLog(Watcher):
    """Plain timestamped lines, for a batch job's log."""

    def found(self, total: int, reused: int) -> None:
        self._total, self._numbers = total, count(reused + 1)
        self.tell(f"profiles found: {total}" + (f", already done: {reused}" if reused else ""))

    def processed(self, outcome: Outcome) -> None:
        summary = outcome.summary
        self.tell(f"{next(self._numbers)}/{self._total} {summary.name}: {summary.status}")

    def tell(self, message: str) -> None:
        log(f"{strftime('%Y-%m-%d %H:%M:%S')} {plain(message)}")


class ProgressBar(Watcher):
    """A live bar, for a terminal."""

    def __enter__(self) -> Self:
        from rich import progress
        from rich.console import Console

        self._progress = progress.Progress(
            progress.SpinnerColumn(finished_text=""),
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
        )
        self._task = self._progress.add_task("Finding profiles", total=None)
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def found(self, total: int, reused: int) -> None:
        self._progress.update(self._task, description="Profiles", total=total, completed=reused)

    def tell(self, message: str) -> None:
        self._progress.console.print(plain(message), markup=False, highlight=False, emoji=False)

    def processed(self, outcome: Outcome) -> None:
        self._progress.advance(self._task)
        if self._progress.finished:
            self._progress.add_task("Run-wide stages", total=None)
