"""Finds the groups of collectives whose trace does not name them, as older NCCL traces do not.

Each communicator has its own stream, and its ranks leave each collective together. So two ranks'
streams are one group if their ends differ by a constant, which is the offset of their clocks.
Kernels that communicate name no group either. They run on whichever stream computes, which changes
from one graph to the next, so all of a rank's kernels of one kind count as one stream.
"""

import numpy as np

from stages.algorithms.arrays import Array, Flags, Ints, order_by
from stages.algorithms.group_ids import first_rows, group_ids, rows_by_id
from stages.cluster.step_batch import StepBatch, int_column

_COMPARED = 32
_NOISE_NS = 2_000
_CLEAR_JUMP = 5
_KERNEL_NOISE_SHARE = 0.02
"""A rank leaves a kernel once it has its own data, so the ends differ by this share of it too."""


def infer_groups(batch: StepBatch, unnamed: Flags) -> Ints:
    """A group id, from 0, for each call that the `unnamed` mask selects."""
    calls = np.flatnonzero(unnamed)
    is_kernel = batch.calls["found_in"].is_not_null().to_numpy()
    stream = np.where(is_kernel, -2 - batch.is_fused, int_column(batch.calls, "stream"))
    series = group_ids(batch.rank_index[calls], stream[calls], batch.kind[calls])
    ordered = calls[order_by(series)]
    counts = np.bincount(series)
    firsts = np.cumsum(counts) - counts
    heads = ordered[firsts]
    found = np.full(len(counts), -1)
    alike = group_ids(batch.kind[heads], counts, is_kernel[heads], batch.is_fused[heads])
    for rows in rows_by_id(alike):
        count = counts[rows[0]]
        picked = np.linspace(0, count - 1, min(count, _COMPARED)).astype(np.int64)
        compared = ordered[firsts[rows, None] + picked]
        labels = _together(
            batch.rank_index[heads[rows]],
            batch.end[compared],
            batch.duration[compared],
            bool(is_kernel[heads[rows[0]]]),
        )
        found[rows] = found.max() + 1 + labels
    # A capture that was cut short has fewer calls, and so matched nobody. If its stream and kind
    # have at most one group of several ranks, all join it.
    sizes = np.bincount(found)
    for rows in rows_by_id(group_ids(batch.kind[heads], stream[heads])):
        shared = np.unique(found[rows][sizes[found[rows]] > 1])
        if len(shared) <= 1:
            found[rows] = shared[0] if len(shared) else found[rows[0]]
    return group_ids(found)[series]


def _together(job_ranks: Ints, ends: Array, durations: Array, are_kernels: bool) -> Ints:
    """A label per row, shared by rows whose calls end together.

    A row is one rank's calls of one kind on one stream; `ends` and `durations` have a column per
    call.
    """
    labels = np.full(len(job_ranks), -1)
    ends = ends - ends[:, :1]
    while len(left := np.flatnonzero(labels < 0)):
        first, rest = left[0], left[job_ranks[left] != job_ranks[left[0]]]
        labels[first] = labels.max() + 1
        if not len(rest):
            continue
        apart = ends[rest] - ends[first]
        spread = abs(apart - np.median(apart, axis=1, keepdims=True)).mean(axis=1) + _NOISE_NS
        shorter = np.minimum(durations[rest], durations[first]).mean(axis=1)
        if are_kernels:
            spread += _KERNEL_NOISE_SHARE * shorter.min()
        near = np.flatnonzero(spread <= shorter / (2 if are_kernels else 4) + _NOISE_NS)
        near = near[np.argsort(spread[near], kind="stable")]
        # Ranks of another group that runs at the same time also end nearby, but with far more
        # spread. Cut the list at the first such jump.
        jumps = np.flatnonzero(spread[near[1:]] > _CLEAR_JUMP * spread[near[0 : len(near) - 1]])
        chosen = rest[near[: jumps[0] + 1] if len(jumps) else near]
        labels[chosen[first_rows(job_ranks[chosen])]] = labels[first]
    return labels
