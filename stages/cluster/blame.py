"""Traces each wait back to the rank that was late by its own doing.

A rank that arrives last is itself a victim if, since it last met the rank that now waits, it lost
more time to waiting than that rank did, by half of this wait or more. The blame then passes to
whoever it waited for, and so on.
"""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Array, Floats, Ints, order_by, run_starts
from stages.algorithms.group_ids import classes
from stages.cluster.hidden_waits import HiddenWaits
from stages.cluster.match_collectives import Matches
from stages.cluster.slow_transfers import Transit
from stages.cluster.step_batch import Batch, column
from stages.cluster.waits import Waits

_MAX_DOUBLINGS = 20


def trace_blame(
    batch: Batch,
    matches: Matches,
    waits: Waits,
    hidden: HiddenWaits,
    transit: Transit,
    bubble: Floats,
) -> pl.DataFrame:
    """A row for each wait: `lane`, `late` and `culprit` lanes, `hops`, `op` and `wait_ns`.

    `bubble` is what each op would wait in a balanced pipeline too, which is nobody's fault.
    """
    held = column(batch.ops, "held_ns")
    wait = waits.wait * ~waits.is_repeat
    # A send or a receive that runs beside kernels is posted early, and its wait costs nothing.
    counts = (waits.last >= 0) & ~waits.is_repeat & (batch.holds | ~matches.is_exchange)
    ops = np.flatnonzero(counts & ((wait > 0) | (bubble > 0)))
    # A chain ends at a slow link, and at a wait for a missing rank, whose lane is -1.
    dragged = np.where(transit.culprit >= 0, transit.excess, waits.transit - transit.time)
    slowed = np.flatnonzero(dragged > 0)
    lanes = batch.lane_member * len(batch.lanes) + batch.lane_step
    at_fault = np.searchsorted(lanes, transit.culprit[slowed] * len(lanes) + batch.step[slowed])
    at_fault[transit.culprit[slowed] < 0] = -1
    lost = np.maximum(held - waits.transit, 0).clip(max=wait) - bubble * batch.holds

    def joined(waited: Array, paused: Array, crawled: Array) -> Array:
        return np.concatenate([waited[ops], paused, crawled])

    op = np.concatenate([ops, hidden.op, slowed])
    lane = batch.lane[op]
    late = joined(batch.lane[waits.last], hidden.late_lane, at_fault)
    amount = joined(np.maximum(wait - bubble, 0), hidden.wait, dragged[slowed])
    lost = joined(lost, hidden.wait, np.minimum(dragged, held)[slowed])
    begin = joined(waits.start, hidden.begin, waits.start[slowed])
    came = joined(waits.start[waits.last], hidden.begin + hidden.wait, waits.start[slowed])
    since = np.append(_last_met(batch, matches, waits)[ops], np.zeros(len(op) - len(ops), np.int64))
    over = joined(waits.start + wait, hidden.begin + hidden.wait, waits.start[slowed] + 1)

    # The waits of all lanes on one axis, so that a search finds those of a lane in a stretch.
    width = int((waits.start + batch.duration).max()) + 2
    order = order_by(lane * width + over)
    axis = (lane * width + over)[order]
    net, gross = (np.append(0, np.cumsum(one[order])) for one in (lost, np.maximum(lost, 0)))

    def at(which: Ints, time: Ints) -> Ints:
        return np.searchsorted(axis, which * width + np.clip(time, 0, width - 1), "right")

    first, last = at(late, since), at(late, came)
    more = net[last] - net[first] - (net[at(lane, begin)] - net[at(lane, since)])
    passes = (2 * more >= amount) & (2 * (gross[last] - gross[first]) > amount)
    passes[len(op) - len(slowed) :] = False
    middle = np.searchsorted(gross, (gross[first] + gross[last]) / 2) - 1
    cause = np.where(passes, order[np.clip(middle, 0, None)], np.arange(len(op)))
    hops = passes.astype(np.int64)
    for _ in range(_MAX_DOUBLINGS):
        if (cause[cause] == cause).all():
            break
        hops, cause = hops + hops[cause], cause[cause]
    found = {"lane": lane, "late": late, "culprit": late[cause], "hops": hops + 1, "op": op}
    return pl.DataFrame({**found, "wait_ns": amount}).filter(
        pl.col("wait_ns") > 0, pl.col("culprit") >= 0, pl.col("lane") != pl.col("culprit")
    )


def _last_met(batch: Batch, matches: Matches, waits: Waits) -> Ints:
    """For each op, when its lane was last in step with the same ranks; 0 if not in this step."""
    other = np.where(matches.is_exchange, batch.member[waits.last] * 4 + batch.way, -1)
    channel = classes(batch.lane, matches.group, other)
    order = order_by(channel)
    in_step = (batch.holds & (~matches.is_exchange | (waits.wait > 0)))[order]
    heads = run_starts(channel[order])
    after = np.roll(in_step, 1) & ~heads
    latest = np.maximum.accumulate(np.where(after | heads, np.arange(len(order)), 0))
    since = np.empty_like(order)
    since[order] = np.where(after[latest], (waits.start + batch.duration)[order[latest - 1]], 0)
    return np.minimum(since, waits.start)
