"""Spreads the slices of a lane over tracks.

Perfetto draws a slice that starts inside another on its track as a child, and misplaces or drops
one that outlasts its parent. Both functions take slices by rising start and falling end.
"""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints
from stages.algorithms.nesting import NO_ROW, parent_rows

_MAX_NESTING_ROUNDS = 16


def side_by_side(starts: Ints, ends: Ints) -> Ints:
    """A track for each slice, so that no two on one track overlap, with as few as can be."""
    ends = np.maximum(ends, starts + 1)
    rows = np.arange(len(starts))
    by_end = np.argsort(ends, kind="stable")
    running = rows + 1 - np.searchsorted(ends[by_end], starts, side="right")
    firsts = np.flatnonzero(running == 1)
    if len(firsts) == len(rows):
        return np.zeros(len(rows), np.int64)
    # In a bunch that runs at most n at once, the first n slices open the tracks and each later
    # one follows the slice that was the next to end.
    bunch = np.cumsum(running == 1) - 1
    width, place = np.maximum.reduceat(running, firsts)[bunch], rows - firsts[bunch]
    opener = np.where(place < width, rows, by_end[np.maximum(rows - width, 0)])
    while ((further := opener[opener]) != opener).any():
        opener = further
    tracks: Ints = place[opener]
    return tracks


def nested(starts: Ints, ends: Ints) -> Ints:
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
        return side_by_side(starts, ends)
    tracks = np.zeros(len(starts), np.int64)
    tracks[spilled] = 1 + side_by_side(starts[spilled], ends[spilled])
    return tracks


def _outlasts_parent(starts: Ints, ends: Ints) -> Ints:
    spans = {"thread": np.zeros_like(starts), "start_ns": starts, "duration_ns": ends - starts}
    parents = parent_rows(pl.DataFrame(spans))
    return np.flatnonzero((parents != NO_ROW) & (ends > ends[parents]))
