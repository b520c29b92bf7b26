"""Finds the groups of collectives whose trace does not name them, as older NCCL traces do not.

Each communicator has its own stream, and its ranks leave each collective together. So two ranks'
streams are one group if their ends differ by a constant, which is the offset of their clocks.
"""

import numpy as np

from stages.algorithms.arrays import Array, Flags, Ints, order_by
from stages.algorithms.group_ids import classes, rows_by_class
from stages.cluster.step_batch import Batch, column

_COMPARED = 32
_NOISE_NS = 2_000
_CLEAR_JUMP = 5


def infer_groups(batch: Batch, unnamed: Flags) -> Ints:
    """A group number from 0 for each of the `unnamed` ops."""
    ops = np.flatnonzero(unnamed)
    series = classes(batch.member[ops], column(batch.ops, "stream")[ops], batch.kind[ops])
    ordered = ops[order_by(series)]
    counts = np.bincount(series)
    firsts = np.cumsum(counts) - counts
    heads = ordered[firsts]
    found = np.full(len(counts), -1)
    alike = classes(batch.kind[heads], counts)
    for rows in rows_by_class(alike):
        count = counts[rows[0]]
        picked = np.linspace(0, count - 1, min(count, _COMPARED)).astype(np.int64)
        compared = ordered[firsts[rows, None] + picked]
        labels = _together(batch.member[heads[rows]], batch.end[compared], batch.duration[compared])
        found[rows] = found.max() + 1 + labels
    # A capture that is cut short has another count. It is of the one group that lacks its rank.
    sizes = np.bincount(found)
    for rows in rows_by_class(classes(batch.kind[heads], column(batch.ops, "stream")[heads])):
        shared = np.unique(found[rows][sizes[found[rows]] > 1])
        if len(shared) <= 1:
            found[rows] = shared[0] if len(shared) else found[rows[0]]
    return classes(found)[series]


def _together(members: Ints, ends: Array, durations: Array) -> Ints:
    """Labels the series, one a row, that end together."""
    labels = np.full(len(members), -1)
    ends = ends - ends[:, :1]
    while len(left := np.flatnonzero(labels < 0)):
        first, rest = left[0], left[members[left] != members[left[0]]]
        labels[first] = labels.max() + 1
        if not len(rest):
            continue
        apart = ends[rest] - ends[first]
        spread = abs(apart - np.median(apart, axis=1, keepdims=True)).mean(axis=1) + _NOISE_NS
        shorter = np.minimum(durations[rest], durations[first]).mean(axis=1)
        near = np.flatnonzero(spread <= shorter / 4 + _NOISE_NS)
        near = near[np.argsort(spread[near], kind="stable")]
        # Groups that run in step are near too, but far less so than the group's own ranks.
        jumps = np.flatnonzero(spread[near[1:]] > _CLEAR_JUMP * spread[near[0 : len(near) - 1]])
        chosen = rest[near[: jumps[0] + 1] if len(jumps) else near]
        labels[chosen[np.unique(members[chosen], return_index=True)[1]]] = labels[first]
    return labels
