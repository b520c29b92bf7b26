"""Times that cannot be right, such as one flipped bit gives. Every reader applies these rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.problems import Problems
from stages.algorithms.arrays import Flags, Ints, filled, filtered, is_known, order_by
from stages.model.collective_names import group_ending

STATED_MARGIN_NS = 10**9
"""How far events may lie outside the start and the end that a capture states."""
LONGEST_WAIT_NS = 3600 * 10**9
"""Twice the time after which HCCL and NCCL give up on a collective that hangs."""
MIN_GROUP = 5
"""So many outliers within an hour are kept: they are on another clock, or from earlier work."""
MIN_OVERRUN_NS = 10**6
MIN_COVERED = 2
"""A healthy kernel may overlap the next of its stream, whose start is stamped while it waits."""

_PLACEHOLDER_NS = 1000
"""Profilers write 0, or -1 in nanoseconds or microseconds, for a time that they do not have."""
_LARGEST = np.iinfo(np.int64).max

RUNS_IN_TURN = (pl.col("role") == "compute") | (
    (pl.col("task_type") == "COMMUNICATION") & (pl.col("role") != "in_collective")
)
"""The kernels and tasks that a stream runs one after another. Waits and sub-tasks overlap."""


@dataclass(frozen=True)
class CaptureSpan:
    """The times that events of a capture can have, margins included."""

    first_ns: int
    last_ns: int

    def holds(self, times_ns: Ints) -> Flags:
        return (times_ns >= self.first_ns) & (times_ns <= self.last_ns)


def stated_span(spans: Iterable[tuple[int | None, int | None]]) -> CaptureSpan | None:
    """From the starts and ends that a capture states. One that lacks either says nothing."""
    whole = [(start, end) for start, end in spans if start and end and 0 < start < end]
    if not whole:
        return None
    start, end = min(start for start, _ in whole), max(end for _, end in whole)
    margin = max(STATED_MARGIN_NS, (end - start) // 10)
    return CaptureSpan(start - margin, end + margin)


def span_of_bulk(starts_ns: Ints) -> CaptureSpan:
    """The span for a capture that states none: the middle half of its events, and a wide margin."""
    sample = np.sort(starts_ns[:: len(starts_ns) // 1000 + 1])
    quarter = min((len(sample) + 3) // 4, (len(sample) - 1) // 2)
    start, end = int(sample[quarter]), int(sample[-1 - quarter])
    margin = max(LONGEST_WAIT_NS, 10 * (end - start))
    return CaptureSpan(start - margin, end + margin)


def within_capture(
    rows: pl.DataFrame,
    span: CaptureSpan | None,
    path: Path,
    problems: Problems,
    *,
    time: str = "start_ns",
    may_be_under_way: bool = False,
) -> pl.DataFrame:
    """Leave out, and report, the events far outside the capture or with a negative duration.

    Rows with no time stay, for the reader to count. A task or a call, unlike an op or a
    collective, `may_be_under_way` since long before the capture began.
    """
    if rows.is_empty():
        return rows
    starts = rows[time].fill_null(0).to_numpy()
    has_durations = time == "start_ns" and "duration_ns" in rows
    durations = rows["duration_ns"].fill_null(0).to_numpy() if has_durations else 0 * starts
    ends = starts + durations
    if span and span.first_ns <= starts.min() and durations.min() >= 0:
        latest_possible = int(starts.max()) + int(durations.max())
        if latest_possible <= _LARGEST and ends.max() <= span.last_ns:
            return rows

    has_start = (starts > 0) | (starts < -_PLACEHOLDER_NS)
    lacks_end = ((durations < 0) & (ends <= _PLACEHOLDER_NS)) | (ends == _LARGEST)
    is_timed = has_start & ~lacks_end
    if not is_timed.any():
        return rows
    starts_inside = span.holds(starts) if span else np.zeros_like(is_timed)
    # Old exports have the host and the device on different clocks.
    if span is None or 2 * (starts_inside & is_timed).sum() < is_timed.sum():
        span = span_of_bulk(starts[is_timed])
        starts_inside = span.holds(starts)
    ends_inside = span.holds(ends)
    is_sound = starts_inside & ends_inside
    if may_be_under_way:
        is_sound |= ends_inside & (durations <= LONGEST_WAIT_NS)
    apart = np.flatnonzero(is_timed & ~starts_inside & ~ends_inside & (durations < LONGEST_WAIT_NS))
    is_sound[apart] = _in_groups(starts[apart])
    is_bad = is_timed & (~is_sound | (durations < -_PLACEHOLDER_NS))
    if not is_bad.any():
        return rows
    problems.damage(
        path,
        "bad_time",
        int(is_bad.sum()),
        "Events far outside the capture, or that end before they start, are left out. "
        "Copy or export the profile again.",
    )
    return rows.filter(~is_bad)


def _in_groups(times_ns: Ints) -> Flags:
    """Whether each time has at least `MIN_GROUP` times, itself included, within an hour of it."""
    seconds, reach = times_ns // 10**9, LONGEST_WAIT_NS // 10**9
    ordered = np.sort(seconds)
    near = ordered.searchsorted(seconds + reach, "right") - ordered.searchsorted(seconds - reach)
    return near >= MIN_GROUP


def memory_within_capture(
    rows: pl.DataFrame, span: CaptureSpan | None, path: Path, problems: Problems
) -> pl.DataFrame:
    for time in ("time_ns", "release_ns"):
        if time in rows:
            rows = within_capture(rows, span, path, problems, time=time)
    return rows


def with_overruns_cut(
    rows: pl.DataFrame,
    path: Path,
    problems: Problems,
    *,
    runs_in_turn: pl.Expr = RUNS_IN_TURN,
    task: str = "task_id",
) -> pl.DataFrame:
    """End a kernel that runs far over later ones of its stream where the next starts; report it.

    Kernels that share their `task` are parts of one launch, such as a graph, and may run at once.
    """
    if rows.is_empty() or not (is_long := rows["duration_ns"] > MIN_OVERRUN_NS).any():
        return rows
    # Long waits are common, and long kernels are not.
    in_turn = rows.select(runs_in_turn).to_series()
    if not (in_turn & is_long).any():
        return rows
    needed = rows[["stream", task, "start_ns", "duration_ns"]]
    is_checked = np.all([filled(in_turn, False), *map(is_known, needed)], axis=0)
    if len(places := np.flatnonzero(is_checked)) <= MIN_COVERED:
        return rows
    streams, tasks, starts, durations = (one.to_numpy() for one in filtered(needed, is_checked))
    devices = filled(rows["device"], 0)[places] if "device" in rows else np.zeros_like(places)
    order = order_by(devices, streams, starts)
    streams = (devices.astype(np.int64) << 48 ^ streams)[order]
    starts, durations = starts[order], durations[order]
    late = _overruns(streams, tasks[order], starts, durations)
    if not len(late):
        return rows
    problems.damage(
        path,
        "overlong_kernels",
        len(late),
        "Kernels that run far over later ones of their own stream or group, so their end cannot "
        "be right. Each is taken to end where the next one starts.",
    )
    return rows.with_columns(
        rows["duration_ns"].clone().scatter(places[order[late]], starts[late + 1] - starts[late])
    )


def with_collective_overruns_cut(
    rows: pl.DataFrame, path: Path, problems: Problems
) -> pl.DataFrame:
    """`with_overruns_cut` for HCCL's collectives, which have no stream. A group runs them in turn.

    `rows` are collectives, or kernels with a `role`. Sends and receives may overlap, and so may
    what the AI CPU drives. Names that repeat are of two groups whose hashes end alike.
    """
    own = rows[["device", "name", "start_ns", "duration_ns"]].with_row_index("task_id")
    own = own.filter(rows["role"] == "collective") if "role" in rows else own
    starts, durations = (filled(own[name], 0) for name in ("start_ns", "duration_ns"))
    order = order_by(starts)
    limits = (starts + durations - MIN_OVERRUN_NS)[order]
    if not (limits[:-MIN_COVERED] > starts[order][MIN_COVERED:]).any():
        return rows
    name = pl.col("name").cast(pl.String)
    own = own.with_columns(stream=group_ending(name).cast(pl.Int64))
    may_overlap = name.str.contains("(?i)send|receive|recv|aicpu")
    are_distinct = (name.n_unique() == pl.len()).over("device", "stream")
    cut = with_overruns_cut(own, path, problems, runs_in_turn=~may_overlap & are_distinct)
    if cut is own:
        return rows
    return rows.with_columns(
        rows["duration_ns"].clone().scatter(cut["task_id"], cut["duration_ns"])
    )


def _overruns(streams: Ints, tasks: Ints, starts: Ints, durations: Ints) -> Ints:
    """The indexes of kernels that overrun. The arrays are sorted by device, stream and start."""
    long = np.flatnonzero(durations[:-MIN_COVERED] > MIN_OVERRUN_NS)
    # Count from the last kernel of the same launch.
    launch_ends = np.flatnonzero(np.append(tasks[1:] != tasks[:-1], True))
    later = launch_ends[launch_ends.searchsorted(long)] + MIN_COVERED
    long, later = long[later < len(streams)], later[later < len(streams)]
    until_later_ends = starts[later] - starts[long] + durations[later].clip(min=0)
    covers = durations[long] - MIN_OVERRUN_NS > until_later_ends
    late: Ints = long[covers & (streams[later] == streams[long])]
    # If many kernels of a stream overrun, its number is shared by several streams or devices.
    for stream, found in zip(*np.unique(streams[late], return_counts=True), strict=True):
        if found > max(3, (streams == stream).sum() // 100):
            late = late[streams[late] != stream]
    return late
