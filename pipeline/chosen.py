"""The steps and the time window that the config selects, as the stages of a profile see them."""

from dataclasses import dataclass

import polars as pl

Window = tuple[int, int]
"""A time window in nanoseconds since the epoch. It holds its start, and not its end."""


@dataclass(frozen=True)
class Chosen:
    steps: tuple[int, ...] | None = None
    window: Window | None = None
    may_skip: bool = False
    """Something is selected, and no stage needs more than an outline of the rest."""

    def holds(self, time: str = "start_ns") -> pl.Expr:
        """Whether a row is of a chosen step, and its `time` is in the window."""
        in_steps = pl.col("step").is_in(self.steps) if self.steps else pl.lit(True)
        in_window = lies_in(self.window, time) if self.window else pl.lit(True)
        return (in_steps & in_window).fill_null(False)


def lies_in(window: Window, time: str = "start_ns") -> pl.Expr:
    return pl.col(time).is_between(*window, closed="left")
