"""Idle time that is really a wait, at a barrier that the trace does not show.

Hosts also meet outside the device's collectives: over Gloo, or to average a loss. The ranks that
wait there look stalled. What tells them from a rank that is stalled is that their pause ends when
another rank gets there: a later peer, or another stage of their pipeline.
"""

from dataclasses import dataclass

import numpy as np

from stages.algorithms.arrays import Ints, occurrence, order_by, pick, run_starts
from stages.algorithms.group_ids import classes, least, most, nearest, row_of_most
from stages.cluster.match_collectives import Matches
from stages.cluster.step_batch import Batch, column
from stages.cluster.waits import Waits

_PEER_STEP_SHARE = 0.02
_PIPELINE_STEP_SHARE = 0.001
"""A pipeline has few ranks, so that even short pauses seldom end together by chance."""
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
    """-1 for a missing rank."""


def hidden_waits(batch: Batch, matches: Matches, waits: Waits, peers: Ints) -> HiddenWaits:
    """`peers` is the class of each lane."""
    pauses = _Pauses(batch, waits)
    pauses.wait_for_peers(peers[batch.lane])
    pauses.wait_for_stages(matches)
    ops = np.flatnonzero(pauses.wait > 0)
    late_lane = pick(batch.lane, pauses.late[ops], -1)
    return HiddenWaits(ops, (pauses.end - pauses.length)[ops], pauses.wait[ops], late_lane)


class _Pauses:
    """By op: the longest pause before it, how much of that is a `wait`, and for which `late` op."""

    def __init__(self, batch: Batch, waits: Waits) -> None:
        self._batch, self._start = batch, waits.start
        self._step_ns = column(batch.lanes, "duration_ns")[batch.lane]
        self.length = column(batch.ops, "pause_ns")
        self.end = waits.start - column(batch.ops, "pause_lead_ns")
        self.wait, self.late = np.zeros((2, len(self.length)), np.int64)

    def wait_for_peers(self, peers: Ints) -> None:
        lane, floor = self._batch.lane, _PEER_STEP_SHARE * self._step_ns
        if not (self.length >= floor).any():
            return
        # It goes on when the last peer gets to the same place.
        ready = self._start - self.length
        self.late = row_of_most(ready, classes(peers, np.bincount(lane)[lane], occurrence(lane)))
        released = abs(self._start - ready[self.late]) <= _RELEASE_SHARE * self.length
        self.wait = np.minimum(ready[self.late] - ready, self.length) * released

        # Or with a peer that paused much less. That much may be the barrier's own time.
        ops = np.flatnonzero((self.length >= floor / 4) & (self.wait < floor))
        self.late[ops] = self._shortest_together(ops, peers)
        longer = self.length[ops] - self.length[self.late[ops]]
        self.wait[ops] = longer * (2 * longer >= self.length[ops])
        self.wait[self.wait < floor] = 0

    def wait_for_stages(self, matches: Matches) -> None:
        batch, floor = self._batch, _PIPELINE_STEP_SHARE * self._step_ns
        ops = np.flatnonzero((self.length >= floor) & (self.length > 0))
        if not len(ops) or not matches.is_exchange.any():
            return
        pipeline = classes(batch.step, _pipelines(batch, matches)[batch.member])
        length, shortest = self.length[ops], self._shortest_together(ops, pipeline)
        is_longer = 10 * (length - self.length[shortest]) >= length
        late = np.where(is_longer, shortest, -1)

        # Stages that have sent their last also meet one that has not paused, but is just done.
        place = np.arange(len(batch.lane))
        is_drained = place > most(np.where(matches.is_exchange, place, -1), batch.lane)
        computed = np.diff(column(batch.ops, "issue_busy_ns"), prepend=0)
        offers = np.flatnonzero(is_drained & (computed >= floor) & (self.length < floor))
        found, miss = nearest(pipeline[ops], self.end[ops], pipeline[offers], self._start[offers])
        done = pick(offers, found, -1)
        is_released = np.maximum(miss, (self._start - self.end)[ops]) <= _RELEASE_SHARE * length
        is_released &= is_drained[ops] & (batch.lane[done] != batch.lane[ops])
        late[is_released] = done[is_released]

        # The last that was seen at a barrier may have waited there for a stage that is missing.
        lacks_stage = most((matches.is_exchange & ~matches.is_matched) * 1, pipeline)[ops] > 0
        is_waiting = (late >= 0) | (
            batch.has_gaps & lacks_stage & np.isin(ops, shortest[is_longer])
        )
        is_waiting &= self.wait[ops] == 0
        self.late[ops[is_waiting]], self.wait[ops[is_waiting]] = (
            late[is_waiting],
            length[is_waiting],
        )

    def _shortest_together(self, ops: Ints, kinds: Ints) -> Ints:
        """For each of the ops, that with the shortest of its class's pauses that end with its."""
        if not len(ops):
            return ops
        order = order_by(kinds[ops], self.end[ops])
        length, end = self.length[ops[order]], self.end[ops[order]]
        near = _TOGETHER_SHARE * np.minimum(length, np.roll(length, 1))
        barrier = np.empty_like(order)
        barrier[order] = np.cumsum(run_starts(kinds[ops[order]]) | (np.diff(end, prepend=0) > near))
        return ops[row_of_most(-self.length[ops], barrier)]


def _pipelines(batch: Batch, matches: Matches) -> Ints:
    """For each member, the first that it is joined to by exchanges, or by a group for them."""
    paired, group = np.flatnonzero(matches.partner >= 0), batch.group
    grouped = np.flatnonzero((group >= 0) & ~np.isin(group, group[~matches.is_exchange]))
    one = batch.member[np.append(paired, grouped)]
    other = batch.member[np.append(matches.partner[paired], least(grouped, group[grouped]))]
    first = np.arange(len(batch.rank))
    while (first[one] != first[other]).any():
        np.minimum.at(first, one, first[other])
        np.minimum.at(first, other, first[one])
    return first
