"""Which pipeline stage each member is in, and who its neighbours are."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints, run_starts
from stages.algorithms.group_ids import classes, least, most, rows_by_class
from stages.cluster.step_batch import SEND, SEND_RECEIVE, Batch, column


def leads_pipeline(batch: Batch) -> Flags:
    """By member. The first stage computes and then sends; every other begins with a receive."""
    stated = column(batch.members, "stated_stage")
    ops = np.flatnonzero(batch.way <= SEND_RECEIVE)
    heads = np.flatnonzero(run_starts(batch.lane[ops]))
    first, second = ops[heads], ops[np.minimum(heads + 1, len(ops) - 1)]
    busy = column(batch.ops, "issue_busy_ns")
    computed = 4 * busy[first] > busy[second] - busy[first]
    votes = np.where(batch.way[first] == SEND_RECEIVE, computed, batch.way[first] == SEND)
    balance = np.bincount(batch.member[first], votes * 2 - 1, len(stated))
    return np.where(stated >= 0, stated == 0, balance > 0)


def is_pipelined(batch: Batch, leads: Flags) -> bool:
    """Ranks that all exchange alike, as in ring attention or an all-to-all, are no pipeline."""
    taking_part = leads[np.unique(batch.member[batch.way <= SEND_RECEIVE])]
    if column(batch.members, "stated_stage").max() > 0:
        return True
    if taking_part.any():
        return not taking_part.all()
    return bool((batch.way < SEND_RECEIVE).any())


def neighbours(batch: Batch, ops: Ints, leads: Flags) -> pl.DataFrame:
    """The `other` members that a `member` may exchange with in a `group`, for ops with no peer."""
    one_each = ops[np.unique(classes(batch.group[ops], batch.member[ops]), return_index=True)[1]]
    group, member = batch.group[one_each], batch.member[one_each]
    stated = column(batch.stated, "position")[one_each]
    pairs = []
    for rows in rows_by_class(group):
        members, places = member[rows], stated[rows]
        if (places < 0).any():
            by_rank = group[rows[0]] < 0 and batch.rank.min() >= 0
            places = batch.rank[members] if by_rank else np.arange(len(rows))
        # The ranks of a stage are numbered together, so the first stage's width is the stride.
        later = places[~leads[members]]
        stride = max(later.min() - places.min(), 1) if len(later) else 1
        at = dict(zip(places.tolist(), members.tolist(), strict=True))
        around = places.max() // stride * stride
        pairs += [
            (group[rows[0]], own, at[place + hop], abs(hop) == stride)
            for place, own in at.items()
            for hop in {stride, -stride, around, -around}
            if hop and place + hop in at
        ]
    schema = {"group": pl.Int64, "member": pl.Int64, "other": pl.Int64, "adjacent": pl.Boolean}
    return pl.DataFrame(pairs, schema, orient="row").sort("group", "member", "other")


def stages_of(batch: Batch, leads: Flags, partner: Ints, channel: Ints) -> Ints:
    """By member, with -1 where it cannot be told: one more than the stage that first feeds it."""
    stages = column(batch.members, "stated_stage").copy()
    if not is_pipelined(batch, leads):
        return np.maximum(stages, 0)
    stages[leads & (stages < 0)] = 0
    exchanges = np.flatnonzero(batch.way <= SEND_RECEIVE)
    firsts = exchanges[run_starts(batch.lane[exchanges])]
    firsts = firsts[partner[firsts] >= 0]
    feeder = np.full(len(stages), -1)
    feeder[batch.member[firsts]] = batch.member[partner[firsts]]
    _by_position(batch, exchanges, leads, stages)
    while (stages < 0).any():
        fed = (stages < 0) & (feeder >= 0) & (stages[feeder] >= 0)
        stages[fed] = stages[feeder[fed]] + 1
        if not fed.any() and not _from_groups(batch, channel, stages):
            break
    return stages


def _by_position(batch: Batch, exchanges: Ints, leads: Flags, stages: Ints) -> None:
    """A group that does nothing but exchange, and has one leader or lacks it, is a pipeline."""
    size, position = (column(batch.stated, name)[exchanges] for name in ("size", "position"))
    group, member = batch.group[exchanges], batch.member[exchanges]
    pure = ~np.isin(group, batch.group[batch.way > SEND_RECEIVE]) & (size > 2) & (position >= 0)
    pure &= ~np.isin(group, group[leads[member] != (position == 0)]) & (stages[member] < 0)
    stages[member[pure]] = position[pure]


def _from_groups(batch: Batch, channel: Ints, stages: Ints) -> bool:
    """Where its feeder is missing, a member is in the stage of those that it works alike with."""
    ops = np.flatnonzero(batch.way > SEND_RECEIVE)
    if not len(ops):
        return False
    exchanges = batch.way <= SEND_RECEIVE
    heads = np.flatnonzero(exchanges)[run_starts(batch.lane[exchanges])]
    count, starts_by = np.zeros((2, len(stages)), np.int64)
    count[batch.member[heads]] = np.bincount(batch.lane[exchanges])[batch.lane[heads]]
    starts_by[batch.member[heads]] = batch.way[heads]
    member = batch.member[ops]
    alike = classes(channel[ops], count[member], starts_by[member])
    known = most(stages[member], alike)
    agreed = least(np.where(stages[member] < 0, known, stages[member]), alike) == known
    # Only the first stage is known by itself, so a member of unknown stage is not of that one.
    found = (stages[member] < 0) & (known > 0) & agreed
    stages[member[found]] = known[found]
    return bool(found.any())
