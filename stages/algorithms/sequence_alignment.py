"""Aligns two sequences of keys in near-linear time.

Sequences up to `WINDOW` long get a longest common subsequence. Longer ones are first cut at
stretches that occur once on each side, and what still differs is solved a window at a time.
"""

from bisect import bisect_left
from itertools import pairwise

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints

WINDOW = 2048
_GRAM = 32
"""How many keys in a row make a fingerprint. A power of two."""


def align(base: Ints, other: Ints) -> pl.DataFrame:
    """Every position of both sequences, in order, as `base` and `other`; null where unmatched.

    In a gap the base's positions come first. Swapping the arguments gives the same pairs.
    """
    left, right = matches(base, other)
    partner = np.full(len(base), -1)
    partner[left] = right
    alone = np.ones(len(other), dtype=bool)
    alone[right] = False
    extra = np.flatnonzero(alone)
    # An unmatched position of the other side goes just before the next pair.
    places = np.append(left, len(base))[np.searchsorted(right, extra)]
    rows = {
        "base": np.insert(np.arange(len(base)), places, -1),
        "other": np.insert(partner, places, extra),
    }
    return pl.DataFrame(rows).select(pl.when(pl.col(name) >= 0).then(name) for name in rows)


def matches(a: Ints, b: Ints) -> tuple[Ints, Ints]:
    """The matched positions in `a` and in `b`: two rising arrays with an entry for each pair."""
    # Several alignments can be equally long. A fixed order of the two makes the choice symmetric.
    same = _common_prefix(a, b)
    if same == min(len(a), len(b)):
        return np.arange(same), np.arange(same)
    if a[same] > b[same]:
        right, left = matches(b, a)
        return left, right
    in_a, in_b = np.flatnonzero(np.isin(a, b)), np.flatnonzero(np.isin(b, a))
    a, b = a[in_a], b[in_b]
    partner = np.full(len(a), -1)
    for (i, j), (end_a, end_b) in pairwise([(0, 0), *_anchors(a, b), (len(a), len(b))]):
        _match_in_windows(a[i:end_a], b[j:end_b], partner[i:end_a], j)
    found = np.flatnonzero(partner >= 0)
    return in_a[found], in_b[partner[found]]


def _common_prefix(a: Ints, b: Ints) -> int:
    """How many leading keys are equal. It reads doubling blocks, so an early difference is
    cheap."""
    length, done, reach = min(len(a), len(b)), 0, 256
    while done < length:
        end = min(done + reach, length)
        if len(differing := np.flatnonzero(a[done:end] != b[done:end])):
            return done + int(differing[0])
        done, reach = end, reach * 2
    return length


def _match_in_windows(a: Ints, b: Ints, partner: Ints, offset: int) -> None:
    """Match `a` with `b`. Where a[i] matches b[j], set `partner[i]` to `offset + j`."""
    i = j = 0
    while i < len(a) and j < len(b):
        same = _common_prefix(a[i:], b[j:])
        partner[i : i + same] = np.arange(offset + j, offset + j + same)
        i, j = i + same, j + same
        rest_a, rest_b = len(a) - i, len(b) - j
        if not rest_a or not rest_b:
            return
        # The longer side gets the longer window, so that both run out together.
        shorter = min(rest_a, rest_b)
        size_a, size_b = (min(WINDOW * rest // shorter, 4 * WINDOW) for rest in (rest_a, rest_b))
        pairs = _longest_common(a[i : i + size_a].tolist(), b[j : j + size_b].tolist())
        last = size_a >= rest_a and size_b >= rest_b
        if not last:  # near its end, a window cannot see what would match better
            pairs = pairs[: (len(pairs) * 3 + 3) // 4]
        if pairs:
            left, right = np.array(pairs).T
            partner[i + left] = offset + j + right
        if last:
            return
        step_a, step_b = (pairs[-1][0] + 1, pairs[-1][1] + 1) if pairs else (0, 0)
        if step_a + step_b < WINDOW // 8:  # next to nothing matches: move on in the longer side
            step_a, step_b = (size_a // 2, step_b) if rest_a > rest_b else (step_a, size_b // 2)
        i, j = i + step_a, j + step_b


def _longest_common(a: list[int], b: list[int]) -> list[tuple[int, int]]:
    """A longest common subsequence, as pairs of positions. Ties take the earliest match.

    Each row of the dynamic-programming table is the bits of one integer, filled from the ends.
    """
    places: dict[int, int] = {}
    for bit, key in enumerate(reversed(b)):
        places[key] = places.get(key, 0) | 1 << bit
    row = full = (1 << len(b)) - 1
    rows = []
    for key in reversed(a):
        hits = row & places.get(key, 0)
        row = ((row + hits) | (row - hits)) & full
        rows.append(row)
    rows.reverse()
    pairs, j, end = [], 0, len(b)
    for i, key in enumerate(a):
        # A set bit says that the key of `b` there can be passed over at no loss.
        while j < end and b[j] != key and rows[i] >> (end - 1 - j) & 1:
            j += 1
        if j < end and b[j] == key:
            pairs.append((i, j))
            j += 1
    return pairs


def _anchors(a: Ints, b: Ints) -> list[tuple[int, int]]:
    """Places (i, j) to cut at: starts of long runs that occur once in each, in rising order."""
    if min(len(a), len(b)) < _GRAM or max(len(a), len(b)) <= WINDOW:
        return []
    shared = _lone_fingerprints(a).join(_lone_fingerprints(b), on="fingerprint").sort("at")
    i, j = pl.col("at"), pl.col("at_right")
    # Repeated layers with the same edit in different places share up to _GRAM fingerprints.
    starts = (
        shared.group_by(run=((i.diff() != 1) | (j.diff() != 1)).fill_null(True).cum_sum())
        .agg(i.first(), j.first(), pl.len())
        .filter(pl.col("len") >= 2 * _GRAM)
        .sort("at")
    )
    return _longest_rising(starts.select(i, j).rows())


def _lone_fingerprints(keys: Ints) -> pl.DataFrame:
    """The hashes of `_GRAM` keys in a row that occur just once, and the position of each."""
    hashes, width = keys.astype(np.uint64) + np.uint64(1), 1
    while width < _GRAM:
        mixed = hashes[:-width] * np.uint64(0x9E3779B97F4A7C15)
        hashes, width = (mixed ^ (mixed >> np.uint64(29))) + hashes[width:], width * 2
    distinct, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    return pl.DataFrame({"fingerprint": distinct[counts == 1], "at": first[counts == 1]})


def _longest_rising(points: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """From points (i, j) sorted by i, the longest subsequence in which j rises too."""
    tails: list[int] = []
    lengths = []
    for _, j in points:
        lengths.append(length := bisect_left(tails, j))
        tails[length : length + 1] = [j]
    chain: list[tuple[int, int]] = []
    for point, length in zip(reversed(points), reversed(lengths), strict=True):
        if length == len(tails) - len(chain) - 1:
            chain.append(point)
    return chain[::-1]
