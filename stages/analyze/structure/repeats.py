"""The ways in which a sequence of kernels repeats: by layer, by microbatch, by step."""

from collections.abc import Iterator
from functools import cached_property
from math import ceil, log

import numpy as np

from stages.algorithms.arrays import Flags, Ints, order_by, run_starts
from stages.analyze.structure.issued_kernels import IssuedKernels

_SAMPLES = 7
"""So many units of a repeat are looked into."""
_SYMBOLS_PER_COUNT = 3
_LENGTH_SPREAD = 3
"""A unit this many times longer or shorter than the median is not one of the repeat."""
_SHORTEST_UNIT = 3
_RHYTHM = 3
"""A pause this many times as long as the others parts two calls of a model."""


class Repeat:
    """Something that recurs at the positions `anchors`. A unit runs from one anchor to the next.

    With two anchors, what comes before and after them counts as a second unit.
    """

    def __init__(self, sequence: IssuedKernels, anchors: Ints) -> None:
        self.sequence, self.anchors = sequence, anchors
        self.lengths = np.diff(anchors)
        self.length = int(np.median(self.lengths))

    def counts(self, positions: Ints) -> Ints:
        """How many of the sorted positions lie in each unit."""
        counts = np.diff(np.searchsorted(positions, self.anchors))
        return np.append(counts, len(positions) - counts[0]) if len(counts) == 1 else counts

    @cached_property
    def is_usual(self) -> Flags:
        """Whether each unit is of about the usual length, and does some of the model's work."""
        lengths = self.lengths
        if len(lengths) == 1:
            lengths = np.append(lengths, len(self.sequence) - lengths[0])
        usual = (lengths * _LENGTH_SPREAD >= self.length) & (
            lengths <= self.length * _LENGTH_SPREAD
        )
        work = self.sequence.matrix_positions
        return usual & (self.counts(work) > 0) if len(work) else usual

    def score(self, good: Flags) -> int:
        """Higher for a finer repeat, but lower for a stray anchor. 0 unless most units are `good`,
        and those hold a good part of the capture's work."""
        if self.length < _SHORTEST_UNIT or good.mean() < 0.75:
            return 0
        work = self.sequence.matrix_positions
        held = self.counts(work) if len(work) else np.resize(self.lengths, len(good))
        # The two ends of the capture make up about one more unit.
        covered = held[good].sum() + (np.median(held) if len(self.anchors) > 2 else 0)
        if 2 * covered < (len(work) or len(self.sequence)):
            return 0
        return int(good[: len(self.lengths)].sum() - (~good).sum())

    def near_share(self, tolerance: float) -> float:
        """The share of the units whose length is within this share of the median."""
        return float(np.mean(np.abs(self.lengths - self.length) <= tolerance * self.length))

    def sampled(self, spare: int = 0) -> list[int]:
        """The numbers of a few units, evenly spread. At least `spare` more units follow each."""
        count = len(self.lengths) - spare
        return sorted({one * count // _SAMPLES for one in range(_SAMPLES)}) if count > 0 else []

    def unit(self, index: int) -> Ints:
        return self.sequence.symbols[self.anchors[index] : self.anchors[index + 1]]

    def likeness(self, apart: int = 1) -> float:
        """The share of their kernels, in any order, that units so far apart typically share."""
        if len(self.lengths) == 1 and apart == 1:
            symbols, (first, last) = self.sequence.symbols, self.anchors
            unit, lead, tail = self.unit(0), symbols[:first], symbols[last:]
            like_them = np.append(unit[max(len(unit) - first, 0) :], unit[: len(tail)])
            return shared_share(like_them, np.append(lead, tail))
        shares = [
            shared_share(self.unit(one), self.unit(one + apart)) for one in self.sampled(apart)
        ]
        return float(np.median(shares)) if shares else 0.0

    @cached_property
    def is_exact(self) -> bool:
        """Whether the units, but for a few such as a warm-up, have just the same kernels."""
        if len(self.lengths) == 1 and len(self.sequence) != 2 * self.length:
            return False
        same = int((self.lengths == self.length).sum())
        return 3 * same >= 2 * len(self.lengths) and self.likeness() > 0.995

    @cached_property
    def inner_repetition(self) -> float:
        """The share of a unit that repeats an earlier part of it. Layers make that high."""
        unit = self.unit(int(np.argmin(np.abs(self.lengths - self.length))))
        # Runs of names must be long enough not to recur by chance.
        length = ceil(log(100 * len(unit), max(len(np.unique(unit)), 2)))
        runs = symbol_runs(unit, max(length, 4))
        return 1 - len(np.unique(runs)) / len(runs) if len(runs) else 0.0

    @cached_property
    def is_ordered(self) -> bool:
        """Whether its kernels follow each other as they do around it, and not by chance."""
        if self.inner_repetition >= 0.4:
            return True
        shares = []
        for one in self.sampled():
            first, last = self.anchors[[one, one + 1]]
            length, symbols = last - first, self.sequence.symbols
            sides = (symbols[max(first - length, 0) : first], symbols[last : last + length])
            around = np.concatenate([symbol_runs(side, 3) for side in sides])
            own = symbol_runs(self.unit(one), 3)
            shares.append(np.isin(own, around).sum() / max(min(len(own), len(around)), 1))
        return bool(np.median(shares) >= 0.3)

    @cached_property
    def has_rhythm(self) -> bool:
        """Whether one pause of each unit is far longer than its others, as between two calls."""
        ratios = []
        for one in self.sampled():
            pauses = np.sort(self.sequence.pauses_ns[self.anchors[one] : self.anchors[one + 1]])
            ratios.append(pauses[-1] / max(pauses[:-1].max(initial=0), 1))
        return bool(np.median(ratios) >= _RHYTHM)


def symbol_runs(symbols: Ints, length: int) -> Ints:
    """A hash of the `length` symbols that begin at each position."""
    count = max(len(symbols) - length + 1, 0)
    hashes = np.zeros(count, np.int64)
    for offset in range(length):
        hashes = (hashes * 1_000_003 + symbols[offset : offset + count]) & ((1 << 40) - 1)
    return hashes


def repeats_of(sequence: IssuedKernels, run_length: int) -> Iterator[Repeat]:
    """The repeats that are anchored at a kernel's name, or at a run of so many names.

    Of the names that occur equally often, only those that are spread the widest are taken.
    """
    keys = symbol_runs(sequence.symbols, run_length)
    if not len(keys):
        return
    order = order_by(keys)
    firsts = np.flatnonzero(run_starts(keys[order]))
    counts = np.diff(firsts, append=len(keys))
    spans = order[firsts + counts - 1] - order[firsts]
    ranked = np.lexsort((-spans, counts))
    place = np.arange(len(ranked)) - np.searchsorted(counts[ranked], counts[ranked])
    possible = (counts[ranked] > 1) & (counts[ranked] * _SHORTEST_UNIT <= len(sequence))
    for one in ranked[possible & (place < _SYMBOLS_PER_COUNT)]:
        yield Repeat(sequence, order[firsts[one] : firsts[one] + counts[one]])


def repeats_of_pauses(sequence: IssuedKernels) -> Iterator[Repeat]:
    """The repeat that is anchored at pauses far longer than all others, if the very same kernels
    run between them. That is all there is to see of a pipeline stage with nothing but layers."""
    pauses = sequence.pauses_ns
    longest = np.sort(pauses)[::-1][: len(pauses) // _SHORTEST_UNIT + 1]
    # The last such drop: a few pauses, such as a warm-up's, may be longer still.
    drops = np.flatnonzero((longest[:-1] >= _RHYTHM * longest[1:]) & (longest[1:] > 0))
    if not len(drops):
        return
    anchors = np.flatnonzero(pauses >= longest[drops[-1]])
    repeat = Repeat(sequence, anchors if len(anchors) > 1 else np.append(0, anchors))
    symbols, first = sequence.symbols, int(repeat.anchors[0])
    is_periodic = np.array_equal(symbols[first : -repeat.length], symbols[first + repeat.length :])
    if is_periodic and repeat.is_exact:
        yield repeat


def shared_share(one: Ints, other: Ints) -> float:
    """The share of their symbols that two stretches have in common, in any order."""
    size = int(max(one.max(initial=0), other.max(initial=0))) + 1
    both = np.minimum(np.bincount(one, minlength=size), np.bincount(other, minlength=size))
    return float(2 * both.sum() / (len(one) + len(other)))
