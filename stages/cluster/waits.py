"""Splits each call's duration into the wait for the last rank and the transfer."""

from dataclasses import dataclass

import numpy as np

from stages.algorithms.arrays import Flags, Ints, run_starts
from stages.algorithms.group_ids import (
    argmax_by_id,
    group_ids,
    max_by_id,
    min_by_id,
)
from stages.cluster.match_collectives import Matches
from stages.cluster.own_time import BACK_TO_BACK_NS
from stages.cluster.step_batch import StepBatch, int_column


@dataclass(frozen=True)
class Waits:
    """Start, wait and transfer of each call. Arrays have one entry per call."""

    start: Ints
    """The call's start with the clocks aligned, counted from the start of the job's step."""
    rank_step_start: Ints
    """One entry per rank step: its start, counted in the same way."""
    last: Ints
    """The call that this one waits for: the last to arrive at its collective, its partner, or -1.
    """
    wait: Ints
    transit: Ints
    is_repeat: Flags
    """Whether another send or receive, issued together with this one, already counts the wait."""


def split_waits(batch: StepBatch, matches: Matches) -> Waits:
    clocks, collective, partner = matches.clocks, matches.collective, matches.partner
    rank_step_start = (
        int_column(batch.rank_steps, "start_ns") - clocks.offset[batch.rank_of_rank_step]
    )
    origin = min_by_id(
        rank_step_start,
        group_ids(batch.step_of_rank_step, clocks.clock_reference[batch.rank_of_rank_step]),
    )
    start = batch.start - clocks.offset[batch.rank_index] - origin[batch.rank_step]
    duration, end = batch.duration, start + batch.duration

    # Calls that end together are compared by duration, which a clock offset cannot affect.
    last = partner.copy()
    matched = np.flatnonzero(collective >= 0)
    last[matched] = matched[argmax_by_id(-duration[matched], collective[matched])]
    together = (collective >= 0) | (abs(end - end[last]) <= clocks.tolerance_ns)
    # A buffered send is over before its receiver comes, and waits for nobody.
    last[~together & (start[last] >= end)] = -1
    wait = np.where(together, duration - duration[last], start[last] - start)
    wait = np.clip(wait, 0, duration) * (last >= 0)

    # Sends and receives that are issued as one batch all last until the latest partner comes.
    apart = np.maximum(abs(np.diff(start, prepend=0)), abs(np.diff(end, prepend=0)))
    joined = matches.is_p2p & np.roll(matches.is_p2p, 1) & ~run_starts(batch.rank_step)
    joined &= apart <= np.minimum(BACK_TO_BACK_NS, duration // 4)
    bundle = np.cumsum(~joined) - 1
    transit = np.maximum(duration - max_by_id(wait, bundle), 0)
    is_repeat = argmax_by_id(wait, bundle) != np.arange(len(wait))
    return Waits(start, rank_step_start - origin, last, wait, transit, is_repeat)
