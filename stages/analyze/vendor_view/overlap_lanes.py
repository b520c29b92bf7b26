"""The vendor's overlap analysis: when a device computes, communicates or is free."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pipeline.table import Tables
from pipeline.windows import Large, Windows
from stages.algorithms.arrays import Ints, frame_of
from stages.algorithms.intervals import Intervals, bounds
from stages.model.tables.vendor_layout import LINKED_COLLECTIVES, LINKED_TASKS, OVERLAP

_OUTSIDE_THE_SPAN = (
    *("KERNEL_AICORE", "KERNEL_AIVEC", "KERNEL_MIX_AIC", "KERNEL_MIX_AIV", "FFTS_PLUS"),
    *("PROFILING_ENABLE", "PROFILING_DISABLE"),
)
"""Tasks of these types widen the span in which a device can be free only if they compute."""


def overlap_lanes(large: Large, small: Tables, windows: Windows) -> Iterator[Tables]:
    communicating = Intervals.of(small[LINKED_COLLECTIVES])
    parts, instants = [], []
    edges = [communicating.starts[:1], communicating.ends[-1:]]
    for tasks in large[LINKED_TASKS].frames("computes", "host_type", "start_ns", "exact_duration"):
        # The vendor cuts off the fraction here, where it rounds a task's own end.
        starts, ends = bounds(
            tasks.with_columns(duration_ns=pl.col("exact_duration").cast(pl.Int64))
        )
        computes = tasks["computes"].to_numpy()
        parts.append(Intervals.union(starts[computes], ends[computes]))
        instants.append(starts[computes & (starts == ends)])
        counts = computes | ~tasks["host_type"].is_in(_OUTSIDE_THE_SPAN).fill_null(False).to_numpy()
        if counts.any():
            edges.append(np.array([starts[counts].min(), ends[counts].max()]))
    computing = Intervals.union(
        np.concatenate([one.starts for one in parts]), np.concatenate([one.ends for one in parts])
    )
    times, cuts = np.sort(np.concatenate(edges)), np.unique(np.concatenate(instants))
    free = Intervals.union(times[:1], times[-1:]) - (computing | communicating)
    lanes = (
        (computing.starts, computing.ends),
        (communicating.starts, communicating.ends),
        _cut(communicating - computing, cuts),
        _cut(free, cuts),
    )
    for place, (starts, ends) in enumerate(lanes):
        columns = {"start_ns": starts, "duration_ns": ends - starts}
        yield {OVERLAP: frame_of(OVERLAP, columns, device=windows.context.device, lane=place)}


def _cut(lane: Intervals, times: Ints) -> tuple[Ints, Ints]:
    """A kernel that takes no time still parts the stretch that it lies in."""
    inside = times[lane.covered(times - 1, times + 1) == 2]
    return np.sort(np.append(lane.starts, inside)), np.sort(np.append(lane.ends, inside))
