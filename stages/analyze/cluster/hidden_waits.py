"""Idle time that is really a wait, at a barrier that the trace does not show.

Hosts also meet outside the device's collectives: over Gloo, or to average a loss. The ranks that
wait there look stalled. Two signs tell them from a rank that is stalled: the pause ends when a
later peer gets to the same place, or it ends together with a much shorter one on another rank.
"""

from dataclasses import dataclass

import numpy as np

from stages.analyze.cluster.batch import Batch, column
from stages.analyze.cluster.peers import classes, row_of_most
from stages.analyze.cluster.waits import Waits
from stages.arrays import Ints, occurrence, order_by, run_starts

_MIN_STEP_SHARE = 0.02
_RELEASE_SHARE = 0.05
"""Of the pause: how soon after the last rank's coming it must end."""
_TOGETHER_SHARE = 0.02
"""Of the shorter of two pauses: how near their ends must be."""


@dataclass(frozen=True)
class HiddenWaits:
    op: Ints
    """The op that follows the pause."""
    begin: Ints
    wait: Ints
    late_lane: Ints


def hidden_waits(batch: Batch, waits: Waits, peers: Ints, island: Ints) -> HiddenWaits:
    """`peers` is the class of each lane, and `island` that of each member's clock."""
    pause = column(batch.ops, "pause_ns")
    floor = _MIN_STEP_SHARE * column(batch.lanes, "duration_ns")[batch.lane]
    end = waits.start - column(batch.ops, "pause_lead_ns")
    wait, late = np.zeros((2, len(pause)), np.int64)
    if (pause >= floor).any():
        ready = waits.start - pause
        count = np.bincount(batch.lane)[batch.lane]
        late = row_of_most(ready, classes(peers[batch.lane], count, occurrence(batch.lane)))
        released = abs(waits.start - ready[late]) <= _RELEASE_SHARE * pause
        wait = np.minimum(ready[late] - ready, pause) * released

        long = np.flatnonzero((pause >= floor / 4) & (wait < floor))
        when = classes(batch.step[long], island[batch.member[long]])
        order = order_by(when, end[long])
        long, when = long[order], when[order]
        near = _TOGETHER_SHARE * np.minimum(pause[long], np.roll(pause[long], 1))
        barrier = np.cumsum(run_starts(when) | (np.diff(end[long], prepend=0) > near))
        late[long] = long[row_of_most(-pause[long], barrier)]
        longer = pause[long] - pause[late[long]]
        wait[long] = longer * (2 * longer >= pause[long])
    found = np.flatnonzero((wait >= floor) & (wait > 0))
    return HiddenWaits(found, (end - pause)[found], wait[found], batch.lane[late[found]])
