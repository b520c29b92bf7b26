"""Traces each wait back to the rank that caused it.

A rank that arrives last may have been kept waiting itself. Take the time since it last synchronized
with the rank that now waits. If in that time it waited longer than that rank did, by at least half
of the present wait, the blame passes to the rank that it waited for, and so on.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from stages.algorithms.arrays import Array, Flags, Floats, Ints, order_by, run_starts
from stages.algorithms.group_ids import group_ids
from stages.cluster.hidden_waits import HiddenWaits
from stages.cluster.match_collectives import Matches
from stages.cluster.slow_transfers import Transit
from stages.cluster.step_batch import StepBatch, int_column
from stages.cluster.waits import Waits

_MAX_DOUBLINGS = 20


class _Delays(NamedTuple):
    """Times in which a rank was held up. Every array has one entry per delay."""

    call: Ints
    late: Ints
    """The rank step that held it up; -1 for a rank with no profile."""
    length_ns: Array
    lost_ns: Array
    """How much of it kept the device from computing, beyond a pipeline's bubble."""
    begin: Ints
    end: Ints
    late_came: Ints
    """When the late rank arrived."""
    last_in_step: Ints
    """When the two ranks last synchronized before; 0 if not in this step."""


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
    slow_transfers = _slow_transfers(batch, waits, transit)
    parts = (_waits_in_calls(batch, matches, waits, bubble), _pauses(hidden), slow_transfers)
    delays = _Delays(*map(np.concatenate, zip(*parts, strict=True)))
    numbers, rank_step = np.arange(len(delays.call)), batch.rank_step[delays.call]
    passes_on, earlier = _passed_on(delays, rank_step, int((waits.start + batch.duration).max()))
    passes_on[len(numbers) - len(slow_transfers.call) :] = False  # a chain ends at a slow link
    cause, hops = _follow_chains(np.where(passes_on, earlier, numbers), passes_on.astype(np.int64))
    found = {
        "rank_step": rank_step,
        "late": delays.late,
        "culprit": delays.late[cause],
        "hops": hops + 1,
        "call": delays.call,
        "wait_ns": delays.length_ns,
    }
    return pl.DataFrame(found).filter(
        pl.col("wait_ns") > 0, pl.col("culprit") >= 0, pl.col("rank_step") != pl.col("culprit")
    )


def _waits_in_calls(batch: StepBatch, matches: Matches, waits: Waits, bubble: Floats) -> _Delays:
    wait, held = waits.wait * ~waits.is_repeat, int_column(batch.calls, "held_ns")
    # A send or a receive that runs beside kernels is posted early, and its wait costs nothing.
    counts = (waits.last >= 0) & ~waits.is_repeat & (batch.is_blocking | ~matches.is_p2p)
    calls = np.flatnonzero(counts & ((wait > 0) | (bubble > 0)))
    lost = np.maximum(held - waits.transit, 0).clip(max=wait) - bubble * batch.is_blocking
    return _Delays(
        call=calls,
        late=batch.rank_step[waits.last[calls]],
        length_ns=np.maximum(wait - bubble, 0)[calls],
        lost_ns=lost[calls],
        begin=waits.start[calls],
        end=(waits.start + wait)[calls],
        late_came=waits.start[waits.last[calls]],
        last_in_step=_last_synchronized(batch, matches, waits)[calls],
    )


def _pauses(hidden: HiddenWaits) -> _Delays:
    return _Delays(
        call=hidden.call,
        late=hidden.late_rank_step,
        length_ns=hidden.wait,
        lost_ns=hidden.wait,
        begin=hidden.begin,
        end=hidden.begin + hidden.wait,
        late_came=hidden.begin + hidden.wait,
        last_in_step=np.zeros_like(hidden.call),
    )


def _slow_transfers(batch: StepBatch, waits: Waits, transit: Transit) -> _Delays:
    """The calls that a slow link drew out, or a wait for a rank with no profile."""
    extra_ns = np.where(transit.culprit >= 0, transit.excess, waits.transit - transit.time)
    calls = np.flatnonzero(extra_ns > 0)
    culprit, count = transit.culprit[calls], len(batch.rank_steps)
    keys = batch.rank_of_rank_step * count + batch.step_of_rank_step
    at_fault = np.searchsorted(keys, culprit * count + batch.step[calls])
    return _Delays(
        call=calls,
        late=np.where(culprit >= 0, at_fault, -1),
        length_ns=extra_ns[calls],
        lost_ns=np.minimum(extra_ns, int_column(batch.calls, "held_ns"))[calls],
        begin=waits.start[calls],
        end=waits.start[calls] + 1,
        late_came=waits.start[calls],
        last_in_step=np.zeros_like(calls),
    )


def _passed_on(delays: _Delays, rank_step: Ints, latest_ns: int) -> tuple[Flags, Ints]:
    """For each delay, whether the late rank had been held up itself, and by which other delay.

    That is the one in which half of the late rank's lost time had passed.
    """
    # Lay the rank steps end to end on one time axis, so that a binary search finds the delays of
    # any rank step between two times.
    width = latest_ns + 2
    order = order_by(rank_step * width + delays.end)
    axis = (rank_step * width + delays.end)[order]
    # A wait that is shorter than its bubble counts against the others in `net`, and not in `gross`.
    net, gross = (
        np.append(0, np.cumsum(lost[order])) for lost in (delays.lost_ns, delays.lost_ns.clip(0))
    )

    def place(of: Ints, time: Ints) -> Ints:
        return np.searchsorted(axis, of * width + np.clip(time, 0, width - 1), "right")

    first, last = place(delays.late, delays.last_in_step), place(delays.late, delays.late_came)
    own_loss = net[place(rank_step, delays.begin)] - net[place(rank_step, delays.last_in_step)]
    lost_more = 2 * (net[last] - net[first] - own_loss) >= delays.length_ns
    lost_much = 2 * (gross[last] - gross[first]) > delays.length_ns
    middle = np.searchsorted(gross, (gross[first] + gross[last]) / 2) - 1
    return lost_more & lost_much, order[np.clip(middle, 0, None)]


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
