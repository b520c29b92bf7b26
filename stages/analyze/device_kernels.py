"""The kernels and collectives of one device, and which of them each busy moment belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from stages.algorithms.arrays import (
    Flags,
    Ints,
    filled,
    filtered,
    is_one_of,
    search,
    sorted_by,
    with_values,
)
from stages.algorithms.intervals import IS_TIMED, Intervals, bounds, own_starts
from stages.model.kernel_kinds import KERNEL_KINDS

KERNEL_COLUMNS = (
    *("kernel_id", "step", "stream", "name", "kind", "role"),
    *("start_ns", "duration_ns", "launch_ns"),
)

IS_COUNTED = pl.col("role").ne_missing("in_collective")
"""A kernel inside a collective is left out, since the collective's own row has its time."""


def timed_and_counted(kernels: pl.DataFrame) -> pl.DataFrame:
    return filtered(kernels, kernels.select(IS_COUNTED & IS_TIMED).to_series())


@dataclass(frozen=True)
class Stretches:
    """Stretches of time that do not overlap. Each array has one entry per stretch."""

    starts: Ints
    ends: Ints
    rows: Ints
    """The row of the kernel that the stretch belongs to."""

    @classmethod
    def joined(cls, parts: Sequence["Stretches"]) -> "Stretches":
        """The parts one after the other, which need not be in time order."""
        columns = zip(*((one.starts, one.ends, one.rows) for one in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def lengths(self) -> Ints:
        return self.ends - self.starts

    def inside(self, moments: Intervals) -> "Stretches":
        """The parts that lie inside `moments`. The stretches must be in time order."""
        return self._with_rows(Intervals(self.starts, self.ends) & moments)

    def outside(self, moments: Intervals) -> "Stretches":
        """The parts that lie outside `moments`. The stretches must be in time order."""
        return self._with_rows(Intervals(self.starts, self.ends) - moments) if moments else self

    def _with_rows(self, parts: Intervals) -> "Stretches":
        rows = self.rows[search(self.starts, parts.starts, "right") - 1]
        return Stretches(parts.starts, parts.ends, rows)


class DeviceKernels:
    """The timed kernels of a device in start order. Each array has one entry per kernel."""

    def __init__(self, kernels: pl.DataFrame, skew_ns: int) -> None:
        """`skew_ns` is the device's `clock_skew`. Launch times are moved to the device's clock."""
        rows = sorted_by(timed_and_counted(kernels[list(KERNEL_COLUMNS)]), "start_ns")
        self.rows = with_values(rows, launch_ns=rows["launch_ns"] - skew_ns)
        self.has_launches = rows["launch_ns"].null_count() < rows.height
        self.starts, self.ends = bounds(self.rows)
        self.is_collective: Flags = is_one_of(self.rows["role"], "collective")

    def __len__(self) -> int:
        return self.rows.height

    @cached_property
    def computing(self) -> Intervals:
        """The moments in which some compute kernel ran."""
        return Intervals.union(self.starts[~self.is_collective], self.ends[~self.is_collective])

    def computing_by_kind(self) -> dict[str, Stretches]:
        """Gives each moment of computing to one kernel: the first by kind, then the earliest."""
        # A plug-in's reader may give kernels no kind, and their time is computing all the same.
        kinds, taken, found = self.rows["kind"], Intervals.empty(), {}
        summed_ns = (self.ends - self.starts).sum(where=~self.is_collective)
        have_overlaps = summed_ns != self.computing.length
        for kind in KERNEL_KINDS:
            stretches = self._earliest_of(
                filled(kinds == kind, kind == "vector") & ~self.is_collective
            )
            found[kind] = stretches.outside(taken)
            if have_overlaps:
                taken |= Intervals.union(stretches.starts, stretches.ends)
        return found

    def computing_alone(self, kernel_ids: pl.Series) -> Intervals:
        """The moments in which no compute kernel ran but those with these ids."""
        others = ~self.rows["kernel_id"].is_in(kernel_ids.implode()).to_numpy()
        others &= ~self.is_collective
        return self.computing - Intervals.union(self.starts[others], self.ends[others])

    def communicating(self) -> Stretches:
        """Gives each moment in which collectives ran to the earliest of them."""
        return self._earliest_of(self.is_collective)

    def _earliest_of(self, chosen: Flags) -> Stretches:
        rows = np.flatnonzero(chosen)
        ends = self.ends[rows]
        starts = own_starts(self.starts[rows], ends)
        has_time = starts < ends
        return Stretches(starts[has_time], ends[has_time], rows[has_time])
