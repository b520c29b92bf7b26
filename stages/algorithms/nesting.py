"""Which span of a thread is around another span, or around a moment.

Spans are frames with `thread`, `start_ns` and `duration_ns`. Answers are row numbers.
"""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, filled, order_by, pick, run_starts, search

NO_ROW = -1

_ROWS_AT_ONCE, _MOST_PARTS = 1 << 18, 64
"""The search holds some ten arrays of spans and moments, so many are searched in parts of time."""


def parent_rows(spans: pl.DataFrame) -> Ints:
    """For each span, the latest one of its thread that is still open when it starts.

    Of two spans that start together, the longer is outside, and else the earlier row.
    """
    thread, start, end = _bounds(spans)
    parents = np.empty(len(start), np.int64)
    for rows in _by_thread(thread, start, start - end).values():
        parents[rows] = pick(rows, _parents(start[rows], end[rows]), NO_ROW)
    return parents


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
    holders, spans_of = np.full(len(times), NO_ROW), _by_thread(thread, start, start - end)
    for number, own in _by_thread(asking).items():
        if (rows := spans_of.get(number)) is not None:
            starts, ends = start[rows], end[rows] + 1
            found = search(starts, times[own], "right") - 1
            _pass_closed(found, times[own], ends, _parents(starts, ends))
            holders[own] = pick(rows, found, NO_ROW)
    return holders


def _bounds(spans: pl.DataFrame) -> tuple[Ints, Ints, Ints]:
    start = spans["start_ns"].to_numpy()
    return _thread_numbers(spans["thread"]), start, start + spans["duration_ns"].to_numpy()


def _thread_numbers(threads: pl.Series) -> Ints:
    return filled(threads.cast(pl.Int64), -1)


def _by_thread(thread: Ints, *keys: Ints) -> dict[int, Ints]:
    """The rows of each thread, in order of the keys."""
    order = order_by(thread, *keys)
    firsts = np.flatnonzero(run_starts(thread[order]))
    return dict(zip(thread[order[firsts]].tolist(), np.split(order, firsts)[1:], strict=True))


def _parents(starts: Ints, ends: Ints) -> Ints:
    """For each of one thread's spans in order, the latest that is still open when it starts."""
    parents = np.arange(-1, len(starts) - 1)
    parents[1:][np.maximum.accumulate(ends[:-1]) <= starts[1:]] = NO_ROW
    # All that a closed candidate has passed over is closed too, so jumping to the candidate's
    # own candidate crosses a run of n siblings in log n rounds.
    _pass_closed(parents, starts, ends, parents)
    return parents


def _pass_closed(found: Ints, times: Ints, ends: Ints, parents: Ints) -> None:
    """Move each span of `found` outwards, until it is one that is still open at its time."""
    pending = np.flatnonzero(found != NO_ROW)
    while pending.size:
        pending = pending[ends[found[pending]] <= times[pending]]
        found[pending] = parents[found[pending]]
        pending = pending[found[pending] != NO_ROW]
