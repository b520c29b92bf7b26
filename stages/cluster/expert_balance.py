"""Tells a rank whose experts get more tokens from one whose machine is slow.

Ranks meet after each layer's experts, so each layer waits for its own busiest rank, even if the
ranks' totals over a step are equal. A turn here is a rank's expert work between two such meetings.
"""

from dataclasses import dataclass

import numpy as np

from stages.algorithms.arrays import Flags, Floats, Ints, occurrence, run_starts
from stages.algorithms.group_ids import group_ids, max_by_id, median_of_others, sum_by_id
from stages.cluster.step_batch import StepBatch, int_column

_TELLING_SHARE = 0.02
"""Other kernels show a machine's speed only if they take this share of its computing."""


@dataclass(frozen=True)
class ExpertBalance:
    """What would change if each turn's work were spread evenly over the peers."""

    change: Floats
    """Per call: the computing time that its rank would gain before it; negative if it loses."""
    excess: Floats
    """Per rank step: the expert time beyond an even share. It adds up to about 0 over peers."""
    overload: Floats
    """Per rank step: the same, but only in the turns in which it is the busiest rank."""
    even: Floats
    """Per rank step: its expert time with an even share."""


def expert_balance(batch: StepBatch, peers: Ints) -> ExpertBalance:
    """`peers` has an id per rank step, shared by peers."""
    change, count = np.zeros(len(batch.rank_step)), len(peers)
    has_experts = int_column(batch.rank_steps, "expert_ns") > 0
    calls = np.flatnonzero(_ends_a_turn(batch) & has_experts[batch.rank_step])
    if not len(calls):
        return ExpertBalance(change, *np.zeros((3, count)))
    rank_step, done = batch.rank_step[calls], int_column(batch.calls, "issue_expert_ns")[calls]
    time = np.where(run_starts(rank_step), done, np.diff(done, prepend=0)).clip(0)
    turn = group_ids(peers[rank_step], np.bincount(rank_step)[rank_step], occurrence(rank_step))
    slowness = _slowness(batch, peers, has_experts)[rank_step]
    work = time / slowness
    even = sum_by_id(work, turn) / np.bincount(turn)[turn] * slowness
    change[calls] = even - time
    overload = (time - even) * (work == max_by_id(work, turn))
    sums = (np.bincount(rank_step, one, count) for one in (time - even, overload, even))
    return ExpertBalance(change, *(one.astype(np.float64) for one in sums))


def _ends_a_turn(batch: StepBatch) -> Flags:
    """The all-to-all calls; or, where experts are fed by all-gather and reduce, all calls."""
    exchanges = batch.calls["kind"].eq_missing("all_to_all").to_numpy()
    return np.asarray(exchanges | (sum_by_id(exchanges, batch.rank_step) == 0))


def _slowness(batch: StepBatch, peers: Ints, has_experts: Flags) -> Floats:
    """Per rank step: how many times longer than its peers' its machine takes for the same work.

    Other kernels show that. Matrix products are asked apart, since a low clock spares kernels that
    wait for memory. With no other kernels the time per token shows it, and with no tokens either
    the machine is taken to be the cause. It is never more than the experts themselves show, since
    other kernels also take longer on a rank with a larger batch.
    """
    busy, experts, products, tokens = (
        int_column(batch.rank_steps, name).astype(np.float64)
        for name in ("busy_ns", "expert_ns", "other_matmul_ns", "expert_tokens")
    )

    def against_peers(own: Floats, least: Floats | int) -> Floats:
        usual = median_of_others(np.where(has_experts, own, np.nan), peers)
        is_known = (usual > least) & (own > 0)
        return np.asarray(np.divide(own, usual, np.full(len(own), np.nan), where=is_known))

    least = _TELLING_SHARE * busy
    of_experts = against_peers(experts, 0)
    of_others = np.fmax(against_peers(busy - experts, least), against_peers(products, least))
    per_token = of_experts / np.nan_to_num(against_peers(tokens, 0), nan=1)
    slowness = np.minimum(np.where(np.isnan(of_others), per_token, of_others), of_experts)
    return np.asarray(np.fmax(slowness, 1))
