"""Which host ops it takes to describe those of a stretch of time. Arrays have an entry per op."""

import numpy as np

from stages.algorithms.arrays import Flags, Ints
from stages.algorithms.intervals import Intervals


def starts_within(spans: Intervals, starts: Ints) -> Flags:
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


def inside_or_around(spans: Intervals, starts: Ints, ends: Ints) -> Flags:
    """The ops that start in `spans`, those that are open where one begins, and their parents."""
    is_open = _holds_any(spans.starts, starts, ends)
    is_needed = _holds_any(np.unique(np.append(starts[is_open], spans.starts)), starts, ends)
    return is_needed | starts_within(Intervals.union(spans.starts, spans.ends + 1), starts)


def _holds_any(moments: Ints, starts: Ints, ends: Ints) -> Flags:
    """Whether each op holds one of the sorted `moments`, its ends included."""
    following = np.append(moments, np.iinfo(np.int64).max)[moments.searchsorted(starts)]
    return np.asarray(following <= ends)
