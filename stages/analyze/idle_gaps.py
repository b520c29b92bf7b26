"""The gaps in which a device ran nothing, and what caused them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints, filled, is_known, is_one_of, search
from stages.algorithms.intervals import Intervals, bounds
from stages.analyze.device_kernels import DeviceKernels

_NO_STREAM = -1

TASK_COLUMNS = ("stream", "role", "start_ns", "duration_ns")
EXPLAINS_GAPS = pl.col("role").is_in(["wait", "copy"])
"""The columns and the rows of `tasks` that the causes of gaps are found from."""


@dataclass(frozen=True)
class Gaps:
    """Idle stretches in time order. Each array has one entry per gap."""

    starts: Ints
    ends: Ints
    before: Ints
    """The row of the kernel whose end began the gap."""
    after: Ints
    """The row of the kernel whose start ended it."""

    def where(self, kept: Flags) -> "Gaps":
        return Gaps(self.starts[kept], self.ends[kept], self.before[kept], self.after[kept])


@dataclass(frozen=True)
class Causes:
    """Why the device was idle. Each array has one entry per gap."""

    launch_known: Flags
    """Whether the profile says when the kernel that ended the gap was launched."""
    host_ns: Ints
    """The part of the gap before that launch."""
    wait_ns: Ints
    """The part of the rest in which the kernel's stream waited for another."""


def find_gaps(kernels: DeviceKernels) -> Gaps:
    """The gaps between a device's first kernel and its last."""
    busy_until = np.maximum.accumulate(kernels.ends)
    after = np.flatnonzero(kernels.starts[1:] > busy_until[:-1]) + 1
    return Gaps(busy_until[after - 1], kernels.starts[after], _last_to_end(kernels, after), after)


def gaps_in(kernels: DeviceKernels, idle: Intervals) -> Gaps:
    """`idle` as gaps. One before the first kernel or after the last names that kernel twice."""
    after = np.minimum(search(kernels.starts, idle.ends), len(kernels) - 1)
    return Gaps(idle.starts, idle.ends, _last_to_end(kernels, np.maximum(after, 1)), after)


def _last_to_end(kernels: DeviceKernels, rows: Ints) -> Ints:
    """For each of `rows`, which of the kernels before it ends last."""
    is_latest = kernels.ends == np.maximum.accumulate(kernels.ends)
    latest: Ints = np.maximum.accumulate(np.where(is_latest, np.arange(len(kernels)), 0))
    return latest[rows - 1]


def find_causes(kernels: DeviceKernels, gaps: Gaps, tasks: pl.DataFrame) -> Causes:
    """Split each gap at the launch of the kernel that ended it. `tasks` are the device's."""
    launches = kernels.rows["launch_ns"]
    known = is_known(launches)[gaps.after]
    launched = filled(launches, np.iinfo(np.int64).min)[gaps.after]
    queued = np.clip(launched, gaps.starts, gaps.ends)

    streams = filled(kernels.rows["stream"], _NO_STREAM)
    stream = streams[gaps.after]
    waited = _covered_on_stream(tasks, "wait", stream, queued, gaps.ends)
    # Not every profile records waits. A kernel that was queued already, and that started only
    # after work elsewhere ended, waited for that work, less any copy on its own stream.
    elsewhere = (streams[gaps.before] != stream) | (
        kernels.is_collective[gaps.before] != kernels.is_collective[gaps.after]
    )
    held = np.flatnonzero(known & (queued == gaps.starts) & elsewhere)
    starts, ends = gaps.starts[held], gaps.ends[held]
    copied = _covered_on_stream(tasks, "copy", stream[held], starts, ends)
    waited[held] = np.maximum(waited[held], ends - starts - copied)
    return Causes(known, queued - gaps.starts, waited)


def moments_of_role(tasks: pl.DataFrame, role: str) -> Intervals:
    has_role = is_one_of(tasks["role"], role)
    return Intervals.union(*(times[has_role] for times in bounds(tasks)))


def _covered_on_stream(
    tasks: pl.DataFrame, role: str, streams: Ints, starts: Ints, ends: Ints
) -> Ints:
    """For each stretch, how much of it the tasks of its stream that have this role cover."""
    covered = np.zeros(len(starts), np.int64)
    if not len(starts) or not (has_role := is_one_of(tasks["role"], role)).any():
        return covered
    own_streams = filled(tasks["stream"], _NO_STREAM)[has_role]
    own_starts, own_ends = (times[has_role] for times in bounds(tasks))
    for stream in np.intersect1d(streams, np.append(own_streams, _NO_STREAM)):
        # Exports give no stream for a collective, so a task of any stream counts for it.
        counts, mine = (own_streams == stream) | (stream == _NO_STREAM), streams == stream
        moments = Intervals.union(own_starts[counts], own_ends[counts])
        covered[mine] = moments.covered(starts[mine], ends[mine])
    return covered


def precedes_unrecorded(steps: Ints, marked: pl.Series) -> Flags:
    """For each of the sorted `steps` that have kernels, whether the capture paused after it.

    It did if a step between this one and the next has neither kernels nor a mark.
    """
    places = np.searchsorted(np.union1d(steps, filled(marked, 0)[is_known(marked)]), steps)
    return np.append(np.diff(steps) > np.diff(places), False)[: len(steps)]
