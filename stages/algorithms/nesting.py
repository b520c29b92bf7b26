"""Which span of a thread is around another span, or around a moment.

Spans are frames with `thread`, `start_ns` and `duration_ns`. Answers are row numbers.
"""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, filled, order_by, pick

NO_ROW = -1

_ROWS_AT_ONCE, _MOST_PARTS = 1 << 18, 64
"""The search holds some ten arrays of spans and moments, so many are searched in parts of time."""


def parent_rows(spans: pl.DataFrame) -> Ints:
    """For each span, the latest one of its thread that is still open when it starts.

    Of two spans that start together, the longer is outside, and else the earlier row.
    """
    return _enclosing(*_bounds(spans))


def holder_rows(spans: pl.DataFrame, threads: pl.Series, times_ns: pl.Series) -> Ints:
    """For each moment, the innermost span of its thread that holds it, both ends included."""
    if spans.is_empty() or times_ns.is_empty():
        return np.full(len(times_ns), NO_ROW)
    thread, start, end = _bounds(spans)
    asking, times = _thread_numbers(threads), filled(times_ns, start.min() - 1)
    parts = min((len(start) + len(times)) // _ROWS_AT_ONCE, len(times), _MOST_PARTS)
    if parts < 2:
        return _holders(thread, start, end, asking, times)
    rows = np.empty(len(times), np.int64)
    for own in np.array_split(order_by(times), parts):
        near = np.flatnonzero((start <= times[own[-1]]) & (end >= times[own[0]]))
        found = _holders(thread[near], start[near], end[near], asking[own], times[own])
        rows[own] = pick(near, found, NO_ROW)
    return rows


def _holders(thread: Ints, start: Ints, end: Ints, asking: Ints, times: Ints) -> Ints:
    # A moment is a span of no length, so it is never around anything itself.
    return _enclosing(
        np.concatenate([thread, asking]),
        np.concatenate([start, times]),
        np.concatenate([end + 1, times]),
    )[len(start) :]


def _bounds(spans: pl.DataFrame) -> tuple[Ints, Ints, Ints]:
    start = spans["start_ns"].to_numpy()
    return _thread_numbers(spans["thread"]), start, start + spans["duration_ns"].to_numpy()


def _thread_numbers(threads: pl.Series) -> Ints:
    return filled(threads.cast(pl.Int64), -1)


def _enclosing(thread: Ints, start: Ints, end: Ints) -> Ints:
    order = order_by(thread, start, start - end)
    thread, start, end = thread[order], start[order], end[order]
    around = np.arange(-1, len(order) - 1)
    around[1:][thread[1:] != thread[:-1]] = NO_ROW
    # All that a closed candidate has passed over is closed too, so jumping to the candidate's
    # own candidate crosses a run of n siblings in log n rounds.
    pending = np.flatnonzero(around != NO_ROW)
    while pending.size:
        pending = pending[end[around[pending]] <= start[pending]]
        around[pending] = around[around[pending]]
        pending = pending[around[pending] != NO_ROW]
    rows = np.empty_like(around)
    rows[order] = np.where(around == NO_ROW, NO_ROW, order[around])
    return rows
