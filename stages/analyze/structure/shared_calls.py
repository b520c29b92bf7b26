"""Pairs two ranks' calls in one group, with no steps to go by."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, find, order_by

_LARGEST_CLOCK_ERROR_NS = 60_000_000_000
_SCATTER = 0.1
"""The ends of a call on two ranks differ by the clocks' offset, to within this share of the mean
time between calls."""


def shared_calls(own: pl.DataFrame, peer: pl.DataFrame) -> tuple[Ints, Ints]:
    """The rows of `own` and of `peer` that are the same call. None are, if the ranks only have the
    group's name in common: a collective ends at one moment on all of its ranks."""
    ends, peer_ends = own["end_ns"].to_numpy(), peer["end_ns"].to_numpy()
    kinds, peer_kinds = (rows["kind"].cat.physical().to_numpy() for rows in (own, peer))
    spacing_ns = np.ptp(peer_ends) / max(len(peer_ends) - 1, 1)
    fitting = []
    for mine, theirs in _pairings(own, peer):
        if not len(mine) or np.mean(kinds[mine] == peer_kinds[theirs]) < 0.95:
            continue
        offsets = ends[mine] - peer_ends[theirs]
        offset = np.median(offsets)
        scatter = np.median(np.abs(offsets - offset))
        if abs(offset) < _LARGEST_CLOCK_ERROR_NS and scatter <= _SCATTER * spacing_ns:
            fitting.append((scatter, abs(offset), mine, theirs))
    # A steady job fits itself when shifted by a step. The clocks then decide.
    least = min((one[0] for one in fitting), default=0)
    close = [one for one in fitting if one[0] <= 2 * least + 1000]
    none = np.zeros(0, np.int64)
    return min(close, key=lambda one: one[1])[2:] if close else (none, none)


def _pairings(own: pl.DataFrame, peer: pl.DataFrame) -> list[tuple[Ints, Ints]]:
    """By sequence number. Where there is none, or a replayed graph repeats it, in order: from the
    start, from the end, or from calls that ended at about the same time."""
    numbers = [rows["sequence"] for rows in (own, peer)]
    if not any(one.has_nulls() or one.n_unique() < len(one) for one in numbers):
        order = order_by(numbers[1].to_numpy())
        found = find(numbers[1].to_numpy()[order], numbers[0].to_numpy())
        return [(np.flatnonzero(found >= 0), order[found[found >= 0]])]
    ends, peer_ends = own["end_ns"].to_numpy(), peer["end_ns"].to_numpy()
    later = np.searchsorted(np.maximum.accumulate(peer_ends), ends)
    during = np.flatnonzero((later > 0) & (later < len(peer)))
    by_time = int(np.median(later[during] - during)) if len(during) else 0
    shifts = sorted({0, len(peer) - len(own), *range(by_time - 2, by_time + 2)})
    rows = {shift: np.arange(max(-shift, 0), min(len(own), len(peer) - shift)) for shift in shifts}
    fewest = max(min(len(own), len(peer)) // 4, min(len(own), len(peer), 3))
    return [(mine, mine + shift) for shift, mine in rows.items() if len(mine) >= fewest]
