"""The kernels and collectives of one device, as arrays in start order."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints
from stages.algorithms.intervals import bounds

COLUMNS = (
    *("device", "kernel_id", "step", "stream", "name", "op_type", "task_type", "role"),
    *("start_ns", "duration_ns", "launch_ns"),
)


@dataclass(frozen=True)
class Timeline:
    """A slot is a row of the result: the steps in order, after the kernels that are in none."""

    rows: pl.DataFrame
    starts: Ints
    ends: Ints
    is_collective: Flags
    steps: pl.Series
    """The step of each slot."""
    slots: Ints
    """The slot of each row."""
    first_starts: Ints
    last_ends: Ints

    @classmethod
    def of(cls, kernels: pl.DataFrame) -> "Timeline":
        rows = kernels
        if not rows["start_ns"].is_sorted():
            rows = rows.sort("start_ns", maintain_order=True)
        starts, ends = bounds(rows)
        steps = rows["step"].unique().sort()
        lowest = np.iinfo(np.int64).min
        slots = np.searchsorted(
            steps.fill_null(lowest).to_numpy(), rows["step"].fill_null(lowest).to_numpy()
        )
        first_starts, last_ends = np.full(len(steps), starts[-1]), np.full(len(steps), starts[0])
        np.minimum.at(first_starts, slots, starts)
        np.maximum.at(last_ends, slots, ends)
        is_collective = rows["role"].eq_missing("collective").to_numpy()
        return cls(rows, starts, ends, is_collective, steps, slots, first_starts, last_ends)

    def totals(self, slots: Ints, amounts: Ints) -> Ints:
        """Add up amounts by slot, in integers."""
        totals = np.zeros(len(self.steps), np.int64)
        np.add.at(totals, slots, amounts)
        return totals
