"""Spreads the slices of a lane over tracks.

Perfetto draws a slice that starts inside another on its track as a child, and misplaces or drops
one that outlasts its parent. Both functions take slices by rising start and falling end.
"""

import numpy as np

from stages.analyze.intervals import Times

_MAX_NESTING_ROUNDS = 16


def side_by_side(starts: Times, ends: Times) -> Times:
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
    tracks: Times = place[opener]
    return tracks


def nested(starts: Times, ends: Times) -> Times:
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


def _outlasts_parent(starts: Times, ends: Times) -> Times:
    """The parent is the latest earlier slice that started with one fewer running."""
    count = len(starts)
    rows = np.arange(count)
    depths = rows - np.searchsorted(np.sort(ends), starts, side="right")
    keys = np.sort(depths * count + rows)
    parents = keys[np.searchsorted(keys, (depths - 1) * count + rows) - 1] % max(count, 1)
    return np.flatnonzero((depths > 0) & (ends > ends[parents]))
