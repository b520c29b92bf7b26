"""Works out each rank's pipeline stage and its neighbours in the pipeline."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints, run_starts
from stages.algorithms.group_ids import (
    first_rows,
    group_ids,
    max_by_id,
    min_by_id,
    rows_by_id,
)
from stages.cluster.step_batch import SEND, SEND_RECEIVE, StepBatch, int_column


def in_first_stage(batch: StepBatch) -> Flags:
    """For each rank index, whether it is in the first stage.

    Unless the files state it, that is a rank that computes and then sends. Others begin by
    receiving.
    """
    stated = int_column(batch.job_ranks, "stated_stage")
    calls = np.flatnonzero(batch.pattern <= SEND_RECEIVE)
    heads = np.flatnonzero(run_starts(batch.rank_step[calls]))
    first, second = calls[heads], calls[np.minimum(heads + 1, len(calls) - 1)]
    busy = int_column(batch.calls, "issue_busy_ns")
    computed = 4 * busy[first] > busy[second] - busy[first]
    votes = np.where(batch.pattern[first] == SEND_RECEIVE, computed, batch.pattern[first] == SEND)
    balance = np.bincount(batch.rank_index[first], votes * 2 - 1, len(stated))
    return np.where(stated >= 0, stated == 0, balance > 0)


def is_pipelined(batch: StepBatch, is_first_stage: Flags) -> bool:
    """Whether the job is a pipeline. Ranks that all send alike, as in ring attention, are not."""
    taking_part = is_first_stage[np.unique(batch.rank_index[batch.pattern <= SEND_RECEIVE])]
    if int_column(batch.job_ranks, "stated_stage").max() > 0:
        return True
    if taking_part.any():
        return not taking_part.all()
    return bool((batch.pattern < SEND_RECEIVE).any())


def neighbours(batch: StepBatch, calls: Ints, is_first_stage: Flags) -> pl.DataFrame:
    """Rows of `group`, `rank_index` and an `other` rank index that it may send to or receive from.

    `calls` are the p2p calls. `adjacent` is false between the last stage and the first.
    """
    one_each = calls[first_rows(group_ids(batch.group[calls], batch.rank_index[calls]))]
    group, rank_index = batch.group[one_each], batch.rank_index[one_each]
    stated = int_column(batch.stated, "position")[one_each]
    pairs = []
    for rows in rows_by_id(group):
        job_ranks, places = rank_index[rows], stated[rows]
        if (places < 0).any():
            by_rank = group[rows[0]] < 0 and batch.rank.min() >= 0
            places = batch.rank[job_ranks] if by_rank else np.arange(len(rows))
        # The ranks of a stage are numbered together, so the first stage's width is the stride.
        later = places[~is_first_stage[job_ranks]]
        stride = max(later.min() - places.min(), 1) if len(later) else 1
        at = dict(zip(places.tolist(), job_ranks.tolist(), strict=True))
        around = places.max() // stride * stride
        pairs += [
            (group[rows[0]], own, at[place + hop], abs(hop) == stride)
            for place, own in at.items()
            for hop in {stride, -stride, around, -around}
            if hop and place + hop in at
        ]
    schema = {"group": pl.Int64, "rank_index": pl.Int64, "other": pl.Int64, "adjacent": pl.Boolean}
    return pl.DataFrame(pairs, schema, orient="row").sort("group", "rank_index", "other")


def stages_of(batch: StepBatch, is_first_stage: Flags, partner: Ints, channel: Ints) -> Ints:
    """The stage of each rank index, or -1.

    Unless stated, it is one more than the stage of the rank's first p2p partner. `channel` is the
    group of each call.
    """
    stages = int_column(batch.job_ranks, "stated_stage").copy()
    if not is_pipelined(batch, is_first_stage):
        return np.maximum(stages, 0)
    stages[is_first_stage & (stages < 0)] = 0
    p2p = np.flatnonzero(batch.pattern <= SEND_RECEIVE)
    firsts = p2p[run_starts(batch.rank_step[p2p])]
    firsts = firsts[partner[firsts] >= 0]
    feeder = np.full(len(stages), -1)
    feeder[batch.rank_index[firsts]] = batch.rank_index[partner[firsts]]
    _by_position(batch, p2p, is_first_stage, stages)
    while (stages < 0).any():
        fed = (stages < 0) & (feeder >= 0) & (stages[feeder] >= 0)
        stages[fed] = stages[feeder[fed]] + 1
        if not fed.any() and not _from_groups(batch, channel, stages):
            break
    return stages


def _by_position(batch: StepBatch, p2p: Ints, is_first_stage: Flags, stages: Ints) -> None:
    """Fill in `stages` from the ranks' positions in groups that are whole pipelines.

    Such a group has only p2p calls, over two ranks, and the first stage at position 0 alone.
    """
    size, position = (int_column(batch.stated, name)[p2p] for name in ("size", "position"))
    group, rank_index = batch.group[p2p], batch.rank_index[p2p]
    pure = ~np.isin(group, batch.group[batch.pattern > SEND_RECEIVE]) & (size > 2) & (position >= 0)
    pure &= ~np.isin(group, group[is_first_stage[rank_index] != (position == 0)]) & (
        stages[rank_index] < 0
    )
    stages[rank_index[pure]] = position[pure]


def _from_groups(batch: StepBatch, channel: Ints, stages: Ints) -> bool:
    """Give a rank of unknown stage that of ranks in its groups with the same pattern of p2p calls.

    This serves where the rank before it is missing. Returns whether `stages` changed.
    """
    calls = np.flatnonzero(batch.pattern > SEND_RECEIVE)
    if not len(calls):
        return False
    p2p = batch.pattern <= SEND_RECEIVE
    heads = np.flatnonzero(p2p)[run_starts(batch.rank_step[p2p])]
    count, starts_by = np.zeros((2, len(stages)), np.int64)
    count[batch.rank_index[heads]] = np.bincount(batch.rank_step[p2p])[batch.rank_step[heads]]
    starts_by[batch.rank_index[heads]] = batch.pattern[heads]
    rank_index = batch.rank_index[calls]
    alike = group_ids(channel[calls], count[rank_index], starts_by[rank_index])
    known = max_by_id(stages[rank_index], alike)
    agreed = min_by_id(np.where(stages[rank_index] < 0, known, stages[rank_index]), alike) == known
    # Ranks of the first stage are recognized directly, so an unknown stage is never 0.
    found = (stages[rank_index] < 0) & (known > 0) & agreed
    stages[rank_index[found]] = known[found]
    return bool(found.any())
