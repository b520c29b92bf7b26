"""Splits each op's duration into the wait for the last rank and the transfer."""

from dataclasses import dataclass

import numpy as np

from stages.algorithms.arrays import Flags, Ints, run_starts
from stages.algorithms.group_ids import classes, least, most, row_of_most
from stages.cluster.match_collectives import Matches
from stages.cluster.own_time import BACK_TO_BACK_NS
from stages.cluster.step_batch import Batch, column


@dataclass(frozen=True)
class Waits:
    """By op."""

    start: Ints
    """On the job's clock, from the start of the step."""
    lane_start: Ints
    """The same, by lane."""
    last: Ints
    """The op that it depends on: its collective's last to arrive, or its partner; else -1."""
    wait: Ints
    transit: Ints
    is_repeat: Flags
    """Whether another op of the same batch of sends and receives has the same wait."""


def split_waits(batch: Batch, matches: Matches) -> Waits:
    clocks, meeting, partner = matches.clocks, matches.meeting, matches.partner
    lane_start = column(batch.lanes, "start_ns") - clocks.offset[batch.lane_member]
    origin = least(lane_start, classes(batch.lane_step, clocks.island[batch.lane_member]))
    start = batch.start - clocks.offset[batch.member] - origin[batch.lane]
    duration, end = batch.duration, start + batch.duration

    # Ops that end together are compared by duration, which no error of a clock can touch.
    last = partner.copy()
    met = np.flatnonzero(meeting >= 0)
    last[met] = met[row_of_most(-duration[met], meeting[met])]
    together = (meeting >= 0) | (abs(end - end[last]) <= clocks.tolerance_ns)
    # A buffered send is over before its receiver comes, and waits for nobody.
    last[~together & (start[last] >= end)] = -1
    wait = np.where(together, duration - duration[last], start[last] - start)
    wait = np.clip(wait, 0, duration) * (last >= 0)

    # Sends and receives that are issued as one batch all last until the latest partner comes.
    apart = np.maximum(abs(np.diff(start, prepend=0)), abs(np.diff(end, prepend=0)))
    joined = matches.is_exchange & np.roll(matches.is_exchange, 1) & ~run_starts(batch.lane)
    joined &= apart <= np.minimum(BACK_TO_BACK_NS, duration // 4)
    bundle = np.cumsum(~joined) - 1
    transit = np.maximum(duration - most(wait, bundle), 0)
    is_repeat = row_of_most(wait, bundle) != np.arange(len(wait))
    return Waits(start, lane_start - origin, last, wait, transit, is_repeat)
