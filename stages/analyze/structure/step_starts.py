"""Finds where in its repeat a step begins.

A repeat says how often a step comes, and not where one ends and the next begins. That is told by
the ends of the capture, the pauses of the host, and the kernels that begin or end a pass.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, places, run_starts
from stages.analyze.structure.issued_kernels import IssuedKernels
from stages.analyze.structure.pass_markers import Marker
from stages.analyze.structure.repeats import Repeat, shared_share, symbol_runs

_PAUSES_PER_UNIT = 3
_NOTABLE = 3
"""A pause is notable if it is this many times the usual one."""


class _Cuts(NamedTuple):
    """A candidate for the steps' starts: the same place in every unit of the repeat that has it."""

    positions: Ints
    pause_ns: float
    """The median pause before them."""
    is_allowed: bool


def step_starts(repeat: Repeat, marker: Marker | None) -> Ints:
    """The positions at which steps begin. The sequence's length is one if a step ends there."""
    sequence = repeat.sequence
    marker = marker if len(sequence.matrix_positions) else None
    finder = _Places(repeat, marker)
    by_pause = [finder.like(one) for one in _long_pauses(repeat, marker)]
    best = max(by_pause, key=lambda one: (one.is_allowed, one.pause_ns))
    # The kernels of a graph follow each other far more closely than any two launches.
    launched = sequence.pauses_ns[sequence.has_launch]
    notable_ns = _NOTABLE * max(np.median(launched if len(launched) else sequence.pauses_ns), 1)
    # Kernels that were launched before the capture began may still run in it.
    has_lead = sequence.has_launch.mean() > 0.5
    first = int(sequence.has_launch.argmax()) if has_lead else 0
    even = _even_cuts(repeat, first)
    if even is not None and np.median(sequence.pauses_ns[even[1:-1]]) >= notable_ns:
        return even
    ends = [finder.like(first), finder.like(len(sequence))]
    ends = [one for one in ends if one.pause_ns >= notable_ns or best.pause_ns < notable_ns]
    whole = [one for one in ends if first in one.positions and len(sequence) in one.positions]
    least_ns = best.pause_ns * (0.2 if best.pause_ns >= notable_ns else 0.7)
    # By chance, a capture would seldom begin or end at one of the rarest pauses.
    rare_ns = max(np.quantile(sequence.pauses_ns, 0.99), notable_ns)
    fair = [
        one
        for one in ends
        if one.pause_ns >= rare_ns
        or (one.is_allowed >= best.is_allowed and one.pause_ns >= least_ns)
    ]
    chosen = (whole or fair or [best])[0]
    if chosen.pause_ns < notable_ns or not len(sequence.matrix_positions):
        return chosen.positions
    return _moved_to_pauses(sequence, chosen, first)


def _moved_to_pauses(sequence: IssuedKernels, cuts: _Cuts, first: int) -> Ints:
    """The cuts, with each that lacks the usual pause moved to one nearby that has it.

    The kernels that prepare a step and that sample its output vary with the batch. A position's
    pause is taken together with the median of all that have the same kernels around them, so that
    a chance delay of the host does not count as much.
    """
    size, work = len(sequence), sequence.matrix_positions
    stretches = np.searchsorted(work, cuts.positions)
    lows, highs = np.append(-1, work)[stretches] + 1, np.append(work, size)[stretches]
    counts = highs - lows + 1
    positions = np.repeat(lows, counts) + places(counts)
    contexts = symbol_runs(np.pad(sequence.symbols + 1, (2, 1)), 3)
    pause = pl.col("pause")
    # An end of the capture has no pause to show, and does where nothing near it has one.
    is_end = pl.col("position").is_in([first, size])
    score = (pause * pause.median().over("context")).sqrt()
    rows = pl.DataFrame(
        {
            "cut": np.repeat(cuts.positions, counts),
            "position": positions,
            "context": contexts[positions],
            "pause": np.append(sequence.pauses_ns, 0)[positions].astype(float),
        }
    ).with_columns(score=pl.when(is_end).then(cuts.pause_ns / 3).otherwise(score))
    is_good = pl.col("score") >= cuts.pause_ns / 3
    is_own = pl.col("position") == pl.col("cut")
    best = rows.filter(is_good | is_own).sort(is_good & is_own, "score").group_by("cut").last()
    return np.unique(best["position"].to_numpy())


def _even_cuts(repeat: Repeat, first: int) -> Ints | None:
    """The cuts of a capture that is a whole number of steps with the same kernels in any order,
    which is all that steps have in common if several threads launch them."""
    symbols = repeat.sequence.symbols[first:]
    count = round(len(symbols) / repeat.length)
    if count < 2 or len(symbols) % count:
        return None
    steps = symbols.reshape(count, -1)
    if min(shared_share(steps[0], steps[one]) for one in (1, count // 2, -1)) < 0.98:
        return None
    return first + np.arange(count + 1) * steps.shape[1]


def _long_pauses(repeat: Repeat, marker: Marker | None) -> list[int]:
    """The positions worth trying, in a few units. The first wins where pauses tell nothing."""
    found = []
    for one in repeat.sampled():
        positions = np.arange(repeat.anchors[one], repeat.anchors[one + 1]) + 1
        if marker is not None and (allowed := marker.allows(positions)).any():
            positions = positions[allowed][:: -1 if marker.begins_pass else 1]
        longest = np.argsort(-repeat.sequence.pauses_ns[positions], kind="stable")
        found += positions[longest[:_PAUSES_PER_UNIT]].tolist()
    return found


class _Places:
    """Finds a position again in the other units, whose lengths may differ.

    It does so by its distance from the nearest kernels that each unit has just once.
    """

    def __init__(self, repeat: Repeat, marker: Marker | None) -> None:
        self._repeat, self._marker = repeat, marker
        symbols, size = repeat.sequence.symbols, len(repeat.sequence.names)
        once = [np.bincount(repeat.unit(one), minlength=size) == 1 for one in repeat.sampled()]
        self._landmarks = np.flatnonzero((np.mean(once, axis=0) > 0.8)[symbols])
        self._landmark_symbols = symbols[self._landmarks]

    def like(self, position: int) -> _Cuts:
        sequence, anchors = self._repeat.sequence, self._repeat.anchors
        symbols, size = sequence.symbols, len(sequence)
        after = int(np.searchsorted(self._landmarks, position))
        guides = [
            self._landmarks[self._landmark_symbols == symbols[near]] + (position - near)
            for near in self._landmarks[max(after - 1, 0) : after + 1]
        ]
        next_anchor = int(np.searchsorted(anchors, position))
        nearest = anchors[max(next_anchor - 1, 0) : next_anchor + 1]
        length = self._repeat.length
        extended = np.concatenate([anchors[:1] - length, anchors, anchors[-1:] + length])
        guides += [extended + (position - near) for near in nearest]
        trust = np.repeat(np.arange(len(guides)) < len(guides) - len(nearest), [*map(len, guides)])
        tried = np.concatenate(guides)
        inside = (tried >= 0) & (tried <= size)
        tried, trust = tried[inside], trust[inside]

        matches = np.zeros(len(tried), np.int64)
        for offset in (-2, -1, 0, 1):
            if 0 <= position + offset < size:
                at = tried + offset
                is_same = symbols[at.clip(0, size - 1)] == symbols[position + offset]
                matches += is_same & (at >= 0) & (at < size)
        pauses = np.append(sequence.pauses_ns, 0)[tried]
        units = np.searchsorted(anchors, tried)
        order = np.lexsort((-pauses, ~trust, -matches, units))
        best = order[run_starts(units[order])]
        is_between = (units[best] > 0) & (units[best] < len(anchors))
        allowed = np.ones(len(best), bool)
        if self._marker is not None:
            allowed = self._marker.allows(tried[best])
        is_allowed = is_between.any() and allowed[is_between].mean() > 0.5
        # Before the first anchor and after the last, there need not be a cut at all.
        is_end = (tried[best] == 0) | (tried[best] == size)
        fits = allowed | is_end | (not is_allowed)
        is_kept = np.where(is_between, fits | (matches[best] == 4), fits & (matches[best] > 0))
        chosen, between = best[is_kept], best[is_between]
        if not len(between) or (matches[between] > 0).mean() < 0.75:
            return _Cuts(tried[chosen], -1, False)
        # Not the middle: a pause that only some steps have is no boundary.
        return _Cuts(tried[chosen], float(np.quantile(pauses[between], 0.4)), bool(is_allowed))
