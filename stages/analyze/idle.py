"""The gaps in which a device ran nothing: whose they are, and what caused them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.context import Context
from stages.algorithms.arrays import Flags, Ints
from stages.algorithms.intervals import Intervals
from stages.analyze.device_kernels import Timeline

_NO_STREAM = -1


@dataclass(frozen=True)
class Gaps:
    starts: Ints
    ends: Ints
    slots: Ints
    before: Ints
    """The row of the timeline whose end began the gap."""
    after: Ints
    """The row whose start ended it."""


@dataclass(frozen=True)
class Causes:
    launch_known: Flags
    host_ns: Ints
    wait_ns: Ints
    copy_ns: Ints


def find_gaps(timeline: Timeline, marked: pl.Series, context: Context) -> Gaps:
    """A gap belongs to the last step that has begun, even while it waits for the next."""
    reach = np.maximum.accumulate(timeline.ends)
    reached_by = np.maximum.accumulate(np.where(timeline.ends == reach, np.arange(len(reach)), 0))
    after = np.flatnonzero(timeline.starts[1:] > reach[:-1]) + 1
    before, starts, ends = reached_by[after - 1], reach[after - 1], timeline.starts[after]

    slots = np.maximum.accumulate(timeline.slots)[after - 1]
    next_slots = timeline.slots[after]
    past_the_step = starts >= timeline.last_ends[slots]
    if timeline.steps.has_nulls():
        beside_a_stray = (timeline.slots[before] == 0) | (next_slots == 0)
        slots = np.where(past_the_step & beside_a_stray, 0, slots)

    # Across steps that were not recorded, the device was not idle.
    unseen = past_the_step & (next_slots > slots) & _precedes_a_hole(timeline.steps, marked)[slots]
    context.problems.note(
        context.profile.path,
        "gaps_across_missing_steps",
        int(unseen.sum()),
        "Time between steps that do not follow one another is not counted as free.",
    )
    kept = ~unseen
    return Gaps(starts[kept], ends[kept], slots[kept], before[kept], after[kept])


def _precedes_a_hole(steps: pl.Series, marked: pl.Series) -> Flags:
    """Whether a step between each slot's and the next's has neither kernels nor a mark."""
    numbers = steps.drop_nulls().to_numpy()
    places = np.searchsorted(np.union1d(numbers, marked.drop_nulls().to_numpy()), numbers)
    holes = np.zeros(len(steps), bool)
    holes[steps.null_count() : -1] = np.diff(numbers) > np.diff(places)
    return holes


def find_causes(timeline: Timeline, gaps: Gaps, tasks: pl.DataFrame) -> Causes:
    """Split each gap at the launch of the kernel that ended it. `tasks` are waits and copies."""
    launches = timeline.rows["launch_ns"]
    known = launches.is_not_null().to_numpy()[gaps.after]
    launched = launches.fill_null(np.iinfo(np.int64).min).to_numpy()[gaps.after]
    queued = np.clip(launched, gaps.starts, gaps.ends)

    streams = timeline.rows["stream"].fill_null(_NO_STREAM).to_numpy()
    own = streams[gaps.after]
    waits, copies = (tasks.filter(tasks["role"] == role) for role in ("wait", "copy"))
    waited = _covered_on_stream(waits, own, queued, gaps.ends)
    # Not every profile records waits. A kernel that was queued already, and that started only
    # after work elsewhere ended, waited for that work, less any copy on its own stream.
    elsewhere = (streams[gaps.before] != own) | (
        timeline.is_collective[gaps.before] != timeline.is_collective[gaps.after]
    )
    handed = np.flatnonzero(known & (queued == gaps.starts) & elsewhere)
    starts, ends = gaps.starts[handed], gaps.ends[handed]
    inferred = ends - starts - _covered_on_stream(copies, own[handed], starts, ends)
    waited[handed] = np.maximum(waited[handed], inferred)
    copied = Intervals.of(copies).covered(gaps.starts, gaps.ends)
    return Causes(known, queued - gaps.starts, waited, copied)


def _covered_on_stream(tasks: pl.DataFrame, streams: Ints, starts: Ints, ends: Ints) -> Ints:
    covered = np.zeros(len(starts), np.int64)
    if tasks.is_empty() or not len(starts):
        return covered
    by_stream = {key[0]: rows for key, rows in tasks.partition_by("stream", as_dict=True).items()}
    # Exports give no stream for a collective, so a task of any stream counts for it.
    by_stream[_NO_STREAM] = tasks
    for stream in by_stream.keys() & np.unique(streams).tolist():
        mine = streams == stream
        covered[mine] = Intervals.of(by_stream[stream]).covered(starts[mine], ends[mine])
    return covered
