"""Spreads the slices of a lane (one thread or stream) over as many tracks as they need.

Perfetto draws a slice that starts inside another on its track as a child, and misplaces or drops
one that outlasts its parent. Both functions take slices by rising start and falling end.
"""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints
from stages.algorithms.nesting import NO_ROW, parent_rows

_MAX_NESTING_ROUNDS = 16


def disjoint_tracks(starts: Ints, ends: Ints) -> Ints:
    """The track number of each slice. No two overlap on a track, and the tracks are fewest."""
    ends = np.maximum(ends, starts + 1)
    rows = np.arange(len(starts))
    by_end = np.argsort(ends, kind="stable")
    running = rows + 1 - np.searchsorted(ends[by_end], starts, side="right")
    firsts = np.flatnonzero(running == 1)
    if len(firsts) == len(rows):
        return np.zeros(len(rows), np.int64)
    # A burst is a group of overlapping slices. If at most n of them run at once, the first n each
    # open a track, and each later one takes the track that came free next.
    burst = np.cumsum(running == 1) - 1
    width, place = np.maximum.reduceat(running, firsts)[burst], rows - firsts[burst]
    opener = np.where(place < width, rows, by_end[np.maximum(rows - width, 0)])
    while ((further := opener[opener]) != opener).any():
        opener = further
    tracks: Ints = place[opener]
    return tracks


def nesting_tracks(starts: Ints, ends: Ints) -> Ints:
    """Track 0 for slices that nest as calls do, and further tracks for those that do not."""
    ends = np.maximum(ends, starts + 1)
    spilled = np.zeros(len(starts), bool)
    for _ in range(_MAX_NESTING_ROUNDS):
        kept = np.flatnonzero(~spilled)
        crossing = kept[_outlasts_parent(starts[kept], ends[kept])]
        if not len(crossing):
            break
        spilled[crossing] = True
    else:
        return disjoint_tracks(starts, ends)
    tracks = np.zeros(len(starts), np.int64)
    tracks[spilled] = 1 + disjoint_tracks(starts[spilled], ends[spilled])
    return tracks


def _outlasts_parent(starts: Ints, ends: Ints) -> Ints:
    spans = {"thread": np.zeros_like(starts), "start_ns": starts, "duration_ns": ends - starts}
    parents = parent_rows(pl.DataFrame(spans))
    return np.flatnonzero((parents != NO_ROW) & (ends > ends[parents]))
