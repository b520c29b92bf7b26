"""Which host ops it takes to describe those of a stretch of time. Arrays have an entry per op."""

import numpy as np

from stages.algorithms.arrays import Flags, Ints, first_from
from stages.algorithms.intervals import Intervals

_MOST_ROUNDS = 8


def starts_within(spans: Intervals, starts: Ints) -> Flags:
    if len(spans) == 1:
        return np.asarray((starts >= spans.starts[0]) & (starts < spans.ends[0]))
    edges = np.column_stack([spans.starts, spans.ends]).ravel()
    return (edges.searchsorted(starts, "right") & 1).astype(bool)


def reach(spans: Intervals, starts: Ints, ends: Ints) -> Intervals:
    """`spans`, and the rest of each op that starts in them, since its sums cover all of it."""
    # Twice, because a step also owns what starts in it on other threads and outlasts it.
    for _ in range(2):
        rows = np.flatnonzero(starts_within(spans, starts))
        rows = rows[ends[rows] > spans.ends[spans.ends.searchsorted(starts[rows], "right")]]
        if not len(rows):
            break
        spans |= Intervals.union(starts[rows], ends[rows])
    return spans


def inside_or_around(
    spans: Intervals, step_starts: Ints, threads: Ints, starts: Ints, ends: Ints
) -> Flags:
    """The ops that start in `spans`, those that are open where a span or a step begins, and all
    that may be their parents. Steps are there because each may be the parent of any thread's op."""
    is_needed = _holds_any(np.union1d(spans.starts, step_starts), starts, ends)
    children = np.flatnonzero(is_needed)
    # If ops nest properly, that is all. But an op may outlast the one in which it began.
    for _ in range(_MOST_ROUNDS):
        rows = np.flatnonzero(_holds_any(np.unique(starts[children]), starts, ends) & ~is_needed)
        if len(rows):
            inner = first_from(threads[children], starts[children], threads[rows], starts[rows])
            rows = rows[(inner >= 0) & (starts[children[inner]] < ends[rows])]
        if not len(rows):
            return is_needed | starts_within(Intervals.union(spans.starts, spans.ends + 1), starts)
        is_needed[children := rows] = True
    return np.ones(len(starts), bool)


def _holds_any(moments: Ints, starts: Ints, ends: Ints) -> Flags:
    """Whether each op holds one of the sorted `moments`, its ends included."""
    following = np.append(moments, np.iinfo(np.int64).max)[moments.searchsorted(starts)]
    return np.asarray(following <= ends)
