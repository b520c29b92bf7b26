"""Traces each wait back to the rank that caused it.

A rank that arrives last may have been kept waiting itself. Take the time since it last synchronized
with the rank that now waits. If in that time it waited longer than that rank did, by at least half
of the present wait, the blame passes to the rank that it waited for, and so on.
"""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Array, Floats, Ints, order_by, run_starts
from stages.algorithms.group_ids import group_ids
from stages.cluster.hidden_waits import HiddenWaits
from stages.cluster.match_collectives import Matches
from stages.cluster.slow_transfers import Transit
from stages.cluster.step_batch import StepBatch, int_column
from stages.cluster.waits import Waits

_MAX_DOUBLINGS = 20


def trace_blame(
    batch: StepBatch,
    matches: Matches,
    waits: Waits,
    hidden: HiddenWaits,
    transit: Transit,
    bubble: Floats,
) -> pl.DataFrame:
    """One row per wait, with its `call` and `wait_ns`.

    `rank_step` waited, `late` arrived last, and `culprit` is `hops` waits away at the end of the
    chain; all three are rank steps. `bubble` is, per call, the wait that a balanced pipeline has
    too, which is blamed on nobody.
    """
    held = int_column(batch.calls, "held_ns")
    wait = waits.wait * ~waits.is_repeat
    # A send or a receive that runs beside kernels is posted early, and its wait costs nothing.
    counts = (waits.last >= 0) & ~waits.is_repeat & (batch.is_blocking | ~matches.is_p2p)
    calls = np.flatnonzero(counts & ((wait > 0) | (bubble > 0)))
    # A chain ends at a slow link, or at a wait for a missing rank, whose rank step is -1.
    extra_transfer = np.where(transit.culprit >= 0, transit.excess, waits.transit - transit.time)
    slowed = np.flatnonzero(extra_transfer > 0)
    rank_steps = batch.rank_of_rank_step * len(batch.rank_steps) + batch.step_of_rank_step
    at_fault = np.searchsorted(
        rank_steps, transit.culprit[slowed] * len(rank_steps) + batch.step[slowed]
    )
    at_fault[transit.culprit[slowed] < 0] = -1
    lost = np.maximum(held - waits.transit, 0).clip(max=wait) - bubble * batch.is_blocking

    def joined(waited: Array, paused: Array, slow: Array) -> Array:
        """One entry per wait: waits in calls, then hidden waits, then slow transfers."""
        return np.concatenate([waited[calls], paused, slow])

    call = np.concatenate([calls, hidden.call, slowed])
    rank_step = batch.rank_step[call]
    late = joined(batch.rank_step[waits.last], hidden.late_rank_step, at_fault)
    amount = joined(np.maximum(wait - bubble, 0), hidden.wait, extra_transfer[slowed])
    lost = joined(lost, hidden.wait, np.minimum(extra_transfer, held)[slowed])
    begin = joined(waits.start, hidden.begin, waits.start[slowed])
    came = joined(waits.start[waits.last], hidden.begin + hidden.wait, waits.start[slowed])
    since = np.append(
        _last_synchronized(batch, matches, waits)[calls], np.zeros(len(call) - len(calls), np.int64)
    )
    over = joined(waits.start + wait, hidden.begin + hidden.wait, waits.start[slowed] + 1)

    # Lay the rank steps end to end on one time axis, so that a binary search finds the waits of any
    # rank step between two times.
    width = int((waits.start + batch.duration).max()) + 2
    order = order_by(rank_step * width + over)
    axis = (rank_step * width + over)[order]
    net, gross = (np.append(0, np.cumsum(one[order])) for one in (lost, np.maximum(lost, 0)))

    def at(which: Ints, time: Ints) -> Ints:
        return np.searchsorted(axis, which * width + np.clip(time, 0, width - 1), "right")

    first, last = at(late, since), at(late, came)
    more = net[last] - net[first] - (net[at(rank_step, begin)] - net[at(rank_step, since)])
    passes = (2 * more >= amount) & (2 * (gross[last] - gross[first]) > amount)
    passes[len(call) - len(slowed) :] = False
    middle = np.searchsorted(gross, (gross[first] + gross[last]) / 2) - 1
    cause = np.where(passes, order[np.clip(middle, 0, None)], np.arange(len(call)))
    cause, hops = _follow_chains(cause, passes.astype(np.int64))
    found = {
        "rank_step": rank_step,
        "late": late,
        "culprit": late[cause],
        "hops": hops + 1,
        "call": call,
    }
    return pl.DataFrame({**found, "wait_ns": amount}).filter(
        pl.col("wait_ns") > 0, pl.col("culprit") >= 0, pl.col("rank_step") != pl.col("culprit")
    )


def _follow_chains(cause: Ints, hops: Ints) -> tuple[Ints, Ints]:
    """For each wait, the wait at the end of its chain of causes, and the hops to get there.

    `cause` is the wait that directly caused each one, or itself. Each round doubles the reach.
    """
    for _ in range(_MAX_DOUBLINGS):
        if (cause[cause] == cause).all():
            break
        hops, cause = hops + hops[cause], cause[cause]
    return cause, hops


def _last_synchronized(batch: StepBatch, matches: Matches, waits: Waits) -> Ints:
    """For each call, when its rank last synchronized with the same ranks; 0 if not in this step."""
    other = np.where(matches.is_p2p, batch.rank_index[waits.last] * 4 + batch.pattern, -1)
    channel = group_ids(batch.rank_step, matches.group, other)
    order = order_by(channel)
    in_step = (batch.is_blocking & (~matches.is_p2p | (waits.wait > 0)))[order]
    heads = run_starts(channel[order])
    after = np.roll(in_step, 1) & ~heads
    latest = np.maximum.accumulate(np.where(after | heads, np.arange(len(order)), 0))
    since = np.empty_like(order)
    since[order] = np.where(after[latest], (waits.start + batch.duration)[order[latest - 1]], 0)
    return np.minimum(since, waits.start)
