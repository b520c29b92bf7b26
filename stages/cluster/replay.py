"""Runs the steps again with other durations, keeping who waits for whom.

The steps are one graph, whose nodes are moments: a lane starts, a rank arrives at an op, all have
arrived, the op is done. A node's time is the latest of its sources' times plus the edges' lengths.
Nodes are taken level by level, so one numpy call serves all ranks and steps, and several cases.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from stages.algorithms.arrays import Array, Floats, Ints, order_by, places, run_starts
from stages.algorithms.group_ids import classes
from stages.cluster.hidden_waits import HiddenWaits
from stages.cluster.match_collectives import Matches
from stages.cluster.own_time import BACK_TO_BACK_NS
from stages.cluster.step_batch import Batch, column
from stages.cluster.waits import Waits

_CELLS = 1_000_000
"""How many edges times cases are in memory at once."""


@dataclass(frozen=True)
class Case:
    busy: Floats
    """By lane: what its computing is multiplied by."""
    idle: Floats
    transit: Floats
    """By op."""


class Replay:
    def __init__(self, batch: Batch, matches: Matches, waits: Waits, hidden: HiddenWaits) -> None:
        ops, lanes = len(batch.lane), len(batch.lane_member)
        self._lane_step, self._lane_start = batch.lane_step, waits.lane_start
        self.seen_ends = self._by_step(waits.lane_start + column(batch.lanes, "duration_ns"))
        # The nodes, in this order: starts, ends, arrivals, dones, resumptions, meetings.
        self._arrive = 2 * lanes + np.arange(ops)
        self._done = self._arrive + ops
        # An op that ran beside kernels can be done, and free its stream, before its lane asks.
        moved_on = column(batch.ops, "end_busy_ns") > column(batch.ops, "issue_busy_ns")
        awaited = np.flatnonzero(batch.holds & (moved_on | (column(batch.ops, "queued_ns") > 0)))
        self._resume = self._done.copy()
        self._resume[awaited] = 2 * (lanes + ops) + np.arange(len(awaited))
        meetings = 2 * (lanes + ops) + len(awaited) + matches.meeting
        self._nodes = meetings.max() + 1
        source, target, self._lane, self._busy, self._idle = self._own_edges(batch, waits, hidden)
        before, after, self._gap = _queues(batch)
        met = np.flatnonzero(matches.meeting >= 0)
        paired = np.flatnonzero((matches.meeting < 0) & (waits.last >= 0))
        self._moved = np.concatenate([np.arange(ops), met, paired])
        self._fixed = len(met) + len(awaited)
        origins = [self._arrive, meetings[met], self._arrive[waits.last[paired]]]
        origins += [self._arrive[met], self._done[awaited]]
        source = np.concatenate([source, self._done[before], *origins])
        goals = [self._done[self._moved], meetings[met], self._resume[awaited]]
        target = np.concatenate([target, self._arrive[after], *goals])
        seen = np.zeros(self._nodes, np.int64)
        seen[lanes : 2 * lanes] = 2**62
        seen[self._arrive], seen[self._done] = waits.start, waits.start + batch.duration
        seen[self._resume] = seen[self._done]
        seen[meetings[met]] = waits.start[waits.last[met]]
        level = _levels(source, target, seen)
        forward = np.flatnonzero(level[source] < level[target])
        self._order = forward[order_by(level[target[forward]], target[forward])]
        self._source, target = source[self._order], target[self._order]
        heads = np.flatnonzero(run_starts(target))
        self._target = target[heads]
        cuts = np.flatnonzero(run_starts(level[self._target]))
        self._heads = heads - np.repeat(heads[cuts], np.diff(cuts, append=len(heads)))
        self._node_cuts = [*cuts.tolist(), len(heads)]
        self._edge_cuts = [*heads[cuts].tolist(), len(target)]

    def step_ends(self, cases: Iterable[Case]) -> Iterator[Floats]:
        """For each case, when each step is over."""
        lanes, cases = len(self._lane_step), iter(cases)
        while some := list(islice(cases, max(_CELLS // len(self._order), 1))):
            for times in self._run(some):
                yield self._by_step(times[lanes : 2 * lanes])

    def waits(self, case: Case) -> Floats:
        """How long each op waits."""
        (times,) = self._run([case])
        return np.asarray(times[self._done] - times[self._arrive] - case.transit).clip(0)

    def _by_step(self, lane_ends: Array) -> Floats:
        ends = np.zeros(self._lane_step.max() + 1)
        np.maximum.at(ends, self._lane_step, lane_ends)
        return ends

    def _run(self, cases: list[Case]) -> Floats:
        lengths = np.empty((len(cases), len(self._order)))
        for row, case in zip(lengths, cases, strict=True):
            own = self._busy * case.busy[self._lane] + self._idle * case.idle[self._lane]
            parts = [own, self._gap, case.transit[self._moved], np.zeros(self._fixed)]
            row[:] = np.concatenate(parts)[self._order]
        times = np.zeros((len(cases), self._nodes))
        times[:, : len(self._lane_start)] = self._lane_start
        for level in range(len(self._node_cuts) - 1):
            nodes, edges = (
                slice(cuts[level], cuts[level + 1]) for cuts in (self._node_cuts, self._edge_cuts)
            )
            reached = times.take(self._source[edges], axis=1) + lengths[:, edges]
            times[:, self._target[nodes]] = np.maximum.reduceat(reached, self._heads[nodes], axis=1)
        return times

    def _own_edges(self, batch: Batch, waits: Waits, hidden: HiddenWaits) -> list[Array]:
        """Each moment of a lane follows the last op that held it up, by the lane's own time."""
        lanes, gates = np.arange(len(batch.lane_member)), np.flatnonzero(batch.holds)
        end = waits.start + batch.duration - column(batch.ops, "overrun_ns")
        issue = waits.start - column(batch.ops, "queued_ns")
        none, ops = np.zeros(len(lanes), np.int64), batch.ops

        def points(name: str) -> Ints:
            gate, issued = column(ops, f"end_{name}")[gates], column(ops, f"issue_{name}")
            pauses = np.zeros_like(hidden.op)
            return np.concatenate([none, pauses, gate, issued, column(batch.lanes, name)])

        node = np.concatenate(
            [
                lanes,
                np.full(len(hidden.op), -1),
                self._resume[gates],
                self._arrive,
                len(lanes) + lanes,
            ]
        )
        lane = np.concatenate([lanes, batch.lane[hidden.op], batch.lane[gates], batch.lane, lanes])
        time = np.concatenate([none, hidden.begin + hidden.wait, end[gates], issue, none])
        time[: len(lanes)], time[-len(lanes) :] = time.min() - 1, time.max() + 1
        skipped = np.zeros(len(node), np.int64)
        skipped[len(lanes) : len(lanes) + len(hidden.op)] = hidden.wait
        order = order_by(lane, time)
        node, lane = node[order], lane[order]
        busy = points("busy_ns")[order]
        idle = points("idle_ns")[order] - np.cumsum(skipped[order])
        is_start = (node >= 0) & (node < len(lanes))
        anchors = np.where(is_start | (node >= self._done[0]), np.arange(len(node)), 0)
        to = np.flatnonzero((node >= 0) & ~is_start)
        since = np.maximum.accumulate(anchors)[to - 1]
        spent = [np.maximum(one[to] - one[since], 0).astype(np.float64) for one in (busy, idle)]
        return [node[since], node[to], lane[to], *spent]


def _queues(batch: Batch) -> tuple[Ints, Ints, Floats]:
    """Ops that follow each other on a stream, and the least time between the two."""
    stream = classes(batch.lane, column(batch.ops, "stream"), batch.group)
    order = order_by(stream)
    before, after = order[:-1], order[1:]
    gap = batch.start[after] - batch.end[before]
    follows = (stream[before] == stream[after]) & (gap >= 0)
    least = np.where(gap <= BACK_TO_BACK_NS, gap, 0) * (column(batch.ops, "queued_ns")[after] > 0)
    return before[follows], after[follows], least[follows].astype(np.float64)


def _levels(source: Ints, target: Ints, seen: Ints) -> Ints:
    """Each node's depth. A wrong match can close a cycle, which is cut at its earliest node."""
    targets = target[order_by(source)]
    fan = np.bincount(source, minlength=len(seen))
    first = np.cumsum(fan) - fan
    pending = np.bincount(target, minlength=len(seen))
    level = np.full(len(seen), -1)
    ready, depth = np.flatnonzero(pending == 0), 0
    left = np.arange(len(seen))
    while True:
        if not len(ready):
            if not len(left := left[level[left] < 0]):
                return level
            ready = left[[seen[left].argmin()]]
            pending[ready] = -1
        level[ready] = depth
        reached = targets[np.repeat(first[ready], fan[ready]) + places(fan[ready])]
        np.subtract.at(pending, reached, 1)
        ready, depth = np.unique(reached[pending[reached] == 0]), depth + 1
