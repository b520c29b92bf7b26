"""Finds the layers of a model that has no attention: kernels that repeat back to back."""

import numpy as np

from stages.algorithms.arrays import Ints, places
from stages.analyze.layers.op_type_sequence import (
    OpTypeSequence,
    Runs,
    count_between,
    random_weights,
)
from stages.model.kernel_kinds import BACKWARD

_LEAST_KERNELS = 3
_LEAST_KERNELS_IF_TWICE = 10
"""A short block that comes only twice may be chance."""
_LEAST_SHARE = 0.4
"""Of the device's matrix kernels. A block with fewer is a detail of the model, not its layer."""
_MOSTLY = 0.6
_PERIODS_TRIED = 24
_SAMPLE = 50_000
_WHOLE_ITERATION = r"loss|entropy|argmax|adam|^apply(?:momentum|gradient)|multi_tensor_apply"


def repeated_runs(sequence: OpTypeSequence) -> Runs:
    """Each stretch in which one block repeats is a pass of its own."""
    if len(sequence) <= _SAMPLE:
        return _runs_of(sequence, _likely_periods(sequence))
    # Most periods lead to nothing, and a sample shows which.
    first = (len(sequence) - _SAMPLE) // 2
    sample = OpTypeSequence(sequence.counted[sequence.rows[first : first + _SAMPLE]])
    found = _runs_of(sample, _likely_periods(sample))
    periods = np.unique(found.stops - found.firsts).tolist()
    return _runs_of(sequence, periods) if periods else found


def _runs_of(sequence: OpTypeSequence, periods: list[int]) -> Runs:
    """The runs of blocks with these lengths, which are in rising order."""
    matrices = np.flatnonzero(sequence.is_matrix)
    once_per_iteration = sequence.where(_WHOLE_ITERATION)
    found = Runs.none()
    for period in periods:
        firsts, repeats = _stretches(sequence, period)
        stops = firsts + period * repeats
        inside = count_between(matrices, firsts, stops)
        is_layer = (inside > 0) & (count_between(once_per_iteration, firsts, stops) == 0)
        if not is_layer.any():
            continue
        # A stretch that is mostly shorter blocks repeats whole passes. Otherwise those blocks
        # are parts of its layers, such as the three projections of queries, keys and values.
        taken = matrices[Runs(matrices, matrices + 1, *found[2:]).overlap(found)]
        is_layer &= count_between(taken, firsts, stops) < _MOSTLY * inside
        firsts, repeats = firsts[is_layer], repeats[is_layer]
        turns = places(repeats)
        starts = np.repeat(firsts, repeats) + period * turns
        new = Runs(starts, starts + period, turns == 0, np.zeros(len(turns), bool))
        is_replaced = np.bincount(found.pass_ids, found.overlap(new)) > 0
        found = Runs.joined([found.take(~is_replaced[found.pass_ids]), new])
        found = found.take(np.argsort(found.firsts))
    covered = count_between(matrices, found.firsts, found.stops).sum()
    # Pairs count only in a model that has a longer stack too.
    if covered < _LEAST_SHARE * len(matrices) or np.bincount(found.pass_ids).max(initial=0) < 3:
        return Runs.none()
    gradients = count_between(sequence.where(BACKWARD), found.firsts, found.stops)
    return found._replace(is_backward=gradients > 0)


def _likely_periods(sequence: OpTypeSequence) -> list[int]:
    """The commonest distances at which a few kernels in a row come again, shortest first."""
    distances = [np.zeros(0, np.int64)]
    windows = random_weights(sequence.type_count)[sequence.codes]
    for width in (1, 2, 4, 8):
        order = np.argsort(windows, kind="stable")
        again = (np.diff(windows[order]) == 0) & (np.diff(sequence.steps[order]) == 0)
        distances.append(np.diff(order)[again])
        windows = windows[:-width] * (2 * width + 1) + windows[width:]
    votes = np.bincount(np.concatenate(distances), minlength=_LEAST_KERNELS)
    votes[:_LEAST_KERNELS] = 0
    commonest = np.argsort(-votes, kind="stable")[:_PERIODS_TRIED]
    return sorted(commonest[votes[commonest] > 1].tolist())


def _stretches(sequence: OpTypeSequence, period: int) -> tuple[Ints, Ints]:
    """Where a block of this length begins to repeat within a step, and how often it comes."""
    codes, steps = sequence.codes, sequence.steps
    recurs = (codes[period:] == codes[:-period]) & (steps[period:] == steps[:-period])
    edges = np.flatnonzero(np.diff(recurs, prepend=False, append=False))
    firsts, repeats = edges[::2], (edges[1::2] - edges[::2]) // period + 1
    is_enough = repeats >= (2 if period >= _LEAST_KERNELS_IF_TWICE else 3)
    firsts, repeats = firsts[is_enough], repeats[is_enough]
    # One kernel, or one pair, again and again is a loop over tensors.
    limits = np.full(len(firsts), period)
    is_block = sequence.agreement(firsts - 1, firsts + 1, limits, 1) < period
    firsts, repeats = firsts[is_block], repeats[is_block]
    repeats[:-1] = np.minimum(repeats[:-1], np.diff(firsts) // period)
    return firsts[repeats > 1], repeats[repeats > 1]
