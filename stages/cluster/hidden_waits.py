"""Finds idle time that is really a wait, at a barrier that the trace does not show.

Hosts also synchronize outside the device's collectives: over Gloo, or to average a loss. A rank
that waits there looks stalled. Unlike a real stall, its pause ends just when another rank reaches
the barrier: a slower peer, or another stage of its pipeline.
"""

from dataclasses import dataclass

import numpy as np

from stages.algorithms.arrays import Ints, occurrence, order_by, pick, run_starts
from stages.algorithms.group_ids import (
    argmax_by_id,
    group_ids,
    max_by_id,
    min_by_id,
    nearest_by_id,
)
from stages.cluster.match_collectives import Matches
from stages.cluster.step_batch import StepBatch, int_column
from stages.cluster.waits import Waits

_PEER_STEP_SHARE = 0.02
_PIPELINE_STEP_SHARE = 0.001
"""A pipeline has few ranks, so that even short pauses seldom end together by chance."""
_RELEASE_SHARE = 0.05
"""A wait ends within this share of its length after the last rank arrives."""
_TOGETHER_SHARE = 0.02
"""Two pauses end together if their ends differ by at most this share of the shorter one."""


@dataclass(frozen=True)
class HiddenWaits:
    """The pauses that are waits. Every array has one entry per such pause."""

    call: Ints
    """The call that follows the pause."""
    begin: Ints
    wait: Ints
    late_rank_step: Ints
    """The rank step that was waited for; -1 for a missing rank."""


def hidden_waits(batch: StepBatch, matches: Matches, waits: Waits, peers: Ints) -> HiddenWaits:
    """Find the pauses that are waits. `peers` has an id per rank step, shared by peers."""
    pauses = _Pauses(batch, waits)
    pauses.wait_for_peers(peers[batch.rank_step])
    pauses.wait_for_stages(matches)
    calls = np.flatnonzero(pauses.wait > 0)
    late_rank_step = pick(batch.rank_step, pauses.late[calls], -1)
    return HiddenWaits(
        calls, (pauses.end - pauses.length)[calls], pauses.wait[calls], late_rank_step
    )


class _Pauses:
    """The longest idle stretch before each call. Every array has one entry per call.

    `wait` is the part found to be a wait, and `late` a call of the rank that was waited for.
    """

    def __init__(self, batch: StepBatch, waits: Waits) -> None:
        self._batch, self._start = batch, waits.start
        self._step_ns = int_column(batch.rank_steps, "duration_ns")[batch.rank_step]
        self.length = int_column(batch.calls, "pause_ns")
        self.end = waits.start - int_column(batch.calls, "pause_lead_ns")
        self.wait, self.late = np.zeros((2, len(self.length)), np.int64)

    def wait_for_peers(self, peers: Ints) -> None:
        """Mark the pauses that wait for a slower peer. `peers` has an id per call."""
        rank_step, floor = self._batch.rank_step, _PEER_STEP_SHARE * self._step_ns
        if not (self.length >= floor).any():
            return
        # A pause is a wait if it ends when the last peer reaches the same call.
        ready = self._start - self.length
        self.late = argmax_by_id(
            ready, group_ids(peers, np.bincount(rank_step)[rank_step], occurrence(rank_step))
        )
        released = abs(self._start - ready[self.late]) <= _RELEASE_SHARE * self.length
        self.wait = np.minimum(ready[self.late] - ready, self.length) * released

        # So is one that ends together with a peer's much shorter pause. The shorter pause may be
        # the barrier's own time, so only the difference counts.
        calls = np.flatnonzero((self.length >= floor / 4) & (self.wait < floor))
        self.late[calls] = self._shortest_together(calls, peers)
        longer = self.length[calls] - self.length[self.late[calls]]
        self.wait[calls] = longer * (2 * longer >= self.length[calls])
        self.wait[self.wait < floor] = 0

    def wait_for_stages(self, matches: Matches) -> None:
        """Mark the pauses that wait for another stage of the same pipeline."""
        batch, floor = self._batch, _PIPELINE_STEP_SHARE * self._step_ns
        calls = np.flatnonzero((self.length >= floor) & (self.length > 0))
        if not len(calls) or not matches.is_p2p.any():
            return
        pipeline = group_ids(batch.step, _pipelines(batch, matches)[batch.rank_index])
        length, shortest = self.length[calls], self._shortest_together(calls, pipeline)
        is_longer = 10 * (length - self.length[shortest]) >= length
        late = np.where(is_longer, shortest, -1)

        # After its last p2p call, a stage may also wait for one that has no pause at all, because
        # it has only just finished computing.
        place = np.arange(len(batch.rank_step))
        is_drained = place > max_by_id(np.where(matches.is_p2p, place, -1), batch.rank_step)
        computed = np.diff(int_column(batch.calls, "issue_busy_ns"), prepend=0)
        candidates = np.flatnonzero(is_drained & (computed >= floor) & (self.length < floor))
        found, miss = nearest_by_id(
            pipeline[calls], self.end[calls], pipeline[candidates], self._start[candidates]
        )
        done = pick(candidates, found, -1)
        is_released = np.maximum(miss, (self._start - self.end)[calls]) <= _RELEASE_SHARE * length
        is_released &= is_drained[calls] & (batch.rank_step[done] != batch.rank_step[calls])
        late[is_released] = done[is_released]

        # The last that was seen at a barrier may have waited there for a stage that is missing.
        lacks_stage = max_by_id((matches.is_p2p & ~matches.is_matched) * 1, pipeline)[calls] > 0
        is_waiting = (late >= 0) | (
            batch.has_missing_ranks & lacks_stage & np.isin(calls, shortest[is_longer])
        )
        is_waiting &= self.wait[calls] == 0
        self.late[calls[is_waiting]], self.wait[calls[is_waiting]] = (
            late[is_waiting],
            length[is_waiting],
        )

    def _shortest_together(self, calls: Ints, kinds: Ints) -> Ints:
        """For each of `calls`, the call with the shortest of the pauses that end with its own.

        Only calls with the same entry in `kinds` are compared.
        """
        if not len(calls):
            return calls
        order = order_by(kinds[calls], self.end[calls])
        length, end = self.length[calls[order]], self.end[calls[order]]
        near = _TOGETHER_SHARE * np.minimum(length, np.roll(length, 1))
        barrier = np.empty_like(order)
        barrier[order] = np.cumsum(
            run_starts(kinds[calls[order]]) | (np.diff(end, prepend=0) > near)
        )
        return calls[argmax_by_id(-self.length[calls], barrier)]


def _pipelines(batch: StepBatch, matches: Matches) -> Ints:
    """An id per rank index, shared by ranks that p2p calls or a p2p-only group connect."""
    paired, group = np.flatnonzero(matches.partner >= 0), batch.group
    grouped = np.flatnonzero((group >= 0) & ~np.isin(group, group[~matches.is_p2p]))
    one = batch.rank_index[np.append(paired, grouped)]
    other = batch.rank_index[np.append(matches.partner[paired], min_by_id(grouped, group[grouped]))]
    first = np.arange(len(batch.rank))
    while (first[one] != first[other]).any():
        np.minimum.at(first, one, first[other])
        np.minimum.at(first, other, first[one])
    return first
