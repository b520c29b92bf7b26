"""Times outside the capture, such as one flipped bit gives. Every reader applies these rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.problems import Problems
from stages.algorithms.arrays import Flags, Ints

STATED_MARGIN_NS = 10**9
"""How far events may lie outside the start and the end that a capture states."""
LONGEST_WAIT_NS = 3600 * 10**9
"""Twice the time after which HCCL and NCCL give up on a collective that hangs."""
MIN_GROUP = 5
"""So many outliers within an hour are kept: they are on another clock, or from earlier work."""

_PLACEHOLDER_NS = 1000
"""Profilers write 0, or -1 in nanoseconds or microseconds, for a time that they do not have."""
_LARGEST = np.iinfo(np.int64).max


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
