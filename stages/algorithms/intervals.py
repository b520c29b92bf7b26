"""Sets of moments as sorted, disjoint, half-open intervals of int64 nanoseconds.

busy = Intervals.of(kernels) | Intervals.of(collectives)
idle_ns = (Intervals.of(steps) - busy).length
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from stages.algorithms.arrays import Ints, filled, is_sorted, places, search

END = pl.col("start_ns") + pl.col("duration_ns")
IS_TIMED = (pl.col("start_ns").is_not_null() & (pl.col("duration_ns") >= 0)).fill_null(False)
"""Whether a row has a place on a timeline."""


@dataclass(frozen=True, eq=False)
class Intervals:
    """No interval is empty and no two touch. Build one with `union`, `of` or `empty`."""

    starts: Ints
    ends: Ints

    @classmethod
    def union(cls, starts: ArrayLike, ends: ArrayLike) -> "Intervals":
        """Merge intervals given in any order. Those that do not end after they start are
        ignored."""
        first, last = np.asarray(starts, np.int64), np.asarray(ends, np.int64)
        if not (real := last > first).all():
            first, last = first[real], last[real]
        if not len(first):
            return cls(first, last)
        if not is_sorted(first):
            # A gap follows wherever as many have ended as have started, whichever those are.
            # A stable sort merges runs that are in order already, as most input is.
            first, reach = np.sort(first, kind="stable"), np.sort(last, kind="stable")
        else:
            reach = last if is_sorted(last) else np.maximum.accumulate(last)
        breaks = first[1:] > reach[:-1]
        return cls(first.compress(np.append(True, breaks)), reach.compress(np.append(breaks, True)))

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Intervals":
        """The union of rows with `start_ns` and `duration_ns`. A row that lacks one is ignored."""
        return cls.union(*bounds(rows))

    @classmethod
    def merged(cls, parts: Iterable["Intervals"]) -> "Intervals":
        """The union of any number, in one pass over them."""
        filled = [part for part in parts if part]
        if len(filled) < 2:
            return filled[0] if filled else cls.empty()
        starts, ends = zip(*((part.starts, part.ends) for part in filled), strict=True)
        return cls.union(np.concatenate(starts), np.concatenate(ends))

    @classmethod
    def empty(cls) -> "Intervals":
        return cls.union([], [])

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def length(self) -> int:
        """The total time."""
        return int((self.ends - self.starts).sum())

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals.merged([self, other]) if self and other else self or other

    def __and__(self, other: "Intervals") -> "Intervals":
        larger, smaller = (self, other) if len(self) >= len(other) else (other, self)
        return larger._within(smaller)

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not self or not other:
            return self
        widest = np.iinfo(np.int64)
        return self & Intervals(
            np.append(widest.min, other.ends), np.append(other.starts, widest.max)
        )

    def _within(self, windows: "Intervals") -> "Intervals":
        if len(windows) == 1 and windows._spans(self):
            return self
        first = search(self.ends, windows.starts, "right")
        counts = search(self.starts, windows.ends) - first
        window = np.repeat(np.arange(len(counts)), counts)
        mine = np.repeat(first, counts) + places(counts)
        return Intervals(
            np.maximum(self.starts[mine], windows.starts[window]),
            np.minimum(self.ends[mine], windows.ends[window]),
        )

    def _spans(self, other: "Intervals") -> bool:
        return bool(self.starts[0] <= other.starts[0] and other.ends[-1] <= self.ends[-1])

    def covered(self, starts: ArrayLike, ends: ArrayLike) -> Ints:
        """How much of each window the set covers. The windows may overlap, in any order."""
        first, last = np.asarray(starts, np.int64), np.asarray(ends, np.int64)
        if not self:
            return np.zeros(len(first), np.int64)
        totals = np.append(0, np.cumsum(self.ends - self.starts))

        def before(times: Ints) -> Ints:
            begun = search(self.starts, times, "right")
            still_to_come = np.maximum(self.ends[begun - 1], times) - times
            return np.where(begun > 0, totals[begun] - still_to_come, 0)

        covered: Ints = np.maximum(before(last) - before(first), 0)
        return covered


def bounds(rows: pl.DataFrame) -> tuple[Ints, Ints]:
    """The start and the end of each row. One with no start or no duration is an empty interval."""
    starts, durations = rows["start_ns"], rows["duration_ns"]
    if starts.has_nulls():
        durations = durations * starts.is_not_null()
    first = filled(starts, 0)
    return first, first + filled(durations, 0)


def own_starts(starts: Ints, ends: Ints) -> Ints:
    """Where each interval, in start order, begins to cover time that no earlier one does."""
    own: Ints = np.clip(np.append(starts[:1], np.maximum.accumulate(ends)[:-1]), starts, ends)
    return own
