"""A device's kernels in windows of time, which are cut where the device is idle."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from pipeline.windows import Windows
from stages.algorithms.arrays import filled, order_by, run_starts, taken, with_values
from stages.algorithms.intervals import END, IS_TIMED, Intervals, bounds
from stages.analyze.device_kernels import IS_COUNTED, DeviceKernels

_EARLIEST, _LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class KernelWindow(NamedTuple):
    """A window begins with a gap, and lasts until its kernels have ended.

    So that the gap has a kernel before it, every window but the first has one more row in front:
    the kernel whose end began the gap, shrunk to that moment.
    """

    kernels: DeviceKernels
    is_first: bool = True
    is_last: bool = True

    @property
    def own_rows(self) -> slice:
        return slice(0 if self.is_first else 1, None)

    @property
    def moments(self) -> Intervals:
        """The time that this window stands for. A device's windows together cover all time."""
        start = _EARLIEST if self.is_first else self.kernels.starts[0]
        return Intervals.union([start], [_LATEST if self.is_last else self.kernels.ends.max()])


class KernelWindows:
    """Iterating loads one window at a time. A device with no timed kernel has none."""

    untimed: int
    """The kernels that are left out for want of a start or a duration."""
    step_spans: pl.DataFrame
    """Each `step` in order, null first, with the `start_ns` and `duration_ns` of its kernels."""
    has_launches: bool
    lacks_launches: bool
    """Whether some kernel has a launch time, and whether some kernel has none."""

    def __init__(self, loaders: Sequence[Callable[[], KernelWindow]], counted: int) -> None:
        self._loaders = loaders
        self.untimed, spans = counted, []
        self.has_launches = self.lacks_launches = False
        for window in self:
            self.untimed -= len(window.kernels.starts[window.own_rows])
            self.has_launches |= window.kernels.has_launches
            self.lacks_launches |= window.kernels.rows["launch_ns"].has_nulls()
            spans.append(step_spans(window.kernels.rows))
        if spans:
            self.step_spans = step_spans(pl.concat(spans)) if len(spans) > 1 else spans[0]

    @classmethod
    def whole(cls, rows: pl.DataFrame, skew_ns: int) -> "KernelWindows":
        window = KernelWindow(DeviceKernels(rows, skew_ns))
        return cls([lambda: window] if window.kernels else [], rows.select(IS_COUNTED.sum()).item())

    @classmethod
    def spilled(cls, rows: Spilled, skew_ns: int, windows: Windows) -> "KernelWindows":
        timed = windows.sort(windows.filter(rows, IS_COUNTED & IS_TIMED), pl.col("start_ns"))
        cuts = [(0, None), *_cuts(timed, windows.rows)] if timed.height else []
        stops = [*(first for first, _ in cuts[1:]), timed.height]
        loaders = [
            partial(_load, timed, skew_ns, before, first, stop)
            for (first, before), stop in zip(cuts, stops, strict=False)
        ]
        return cls(loaders, rows.count(IS_COUNTED))

    def __len__(self) -> int:
        return len(self._loaders)

    def __iter__(self) -> Iterator[KernelWindow]:
        return (load() for load in self._loaders)


def step_spans(rows: pl.DataFrame) -> pl.DataFrame:
    """For each step in order, the time from the first start of its rows to their last end."""
    steps, (starts, ends) = filled(rows["step"], _EARLIEST), bounds(rows)
    order = order_by(steps)
    firsts = np.flatnonzero(run_starts(steps[order]))
    starts = np.minimum.reduceat(starts[order], firsts)
    ends = np.maximum.reduceat(ends[order], firsts)
    numbers = taken(rows["step"], order[firsts]).to_frame()
    return with_values(numbers, start_ns=starts, duration_ns=ends - starts)


def _cuts(kernels: Spilled, size: int) -> Iterator[tuple[int, int]]:
    """Where windows may begin, at most once for each `size` rows.

    Each place is an idle gap, given as the row of the kernel after it and of the kernel before it.
    """
    last_row, last_start, last_end = 0, _EARLIEST, _EARLIEST
    for number, run in enumerate(kernels.select("start_ns", "duration_ns").in_runs_of(size)):
        own_starts, own_ends = bounds(run.read())
        rows = np.append(last_row, np.arange(run.height) + number * size)
        starts, ends = np.append(last_start, own_starts), np.append(last_end, own_ends)
        busy_until = np.maximum.accumulate(ends)
        last = np.maximum.accumulate(np.where(ends == busy_until, np.arange(len(ends)), 0))
        # A kernel that takes no time does not divide the idle time around it.
        ends_a_gap = (own_starts > busy_until[:-1]) & (ends > starts)[last[:-1]]
        if number and ends_a_gap.any():
            place = ends_a_gap.argmax()
            yield int(rows[place + 1]), int(rows[last[place]])
        last_row, last_start, last_end = rows[last[-1]], starts[last[-1]], ends[last[-1]]


def _load(
    kernels: Spilled, skew_ns: int, before: int | None, first: int, stop: int
) -> KernelWindow:
    rows = kernels.between(first, stop)
    if before is not None:
        lead = kernels.between(before, before + 1).read()
        lead = lead.with_columns(start_ns=END, duration_ns=pl.lit(0, pl.Int64))
        rows = Spilled.concat([Spilled.held(lead), rows])
    return KernelWindow(DeviceKernels(rows.read(), skew_ns), before is None, stop == kernels.height)
