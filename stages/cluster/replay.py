"""Predicts step times under other durations, keeping who waits for whom.

The steps form a graph whose nodes are moments: a rank step starts or ends, a rank arrives at a
call, all ranks have arrived, a call is done, a rank resumes. A node's time is the latest of its
sources' times plus the edges' lengths. Nodes are computed level by level, so one numpy operation
serves all ranks, all steps and several scenarios.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from stages.algorithms.arrays import Array, Floats, Ints, order_by, places, run_starts
from stages.algorithms.group_ids import group_ids
from stages.cluster.hidden_waits import HiddenWaits
from stages.cluster.match_collectives import Matches
from stages.cluster.own_time import BACK_TO_BACK_NS
from stages.cluster.step_batch import StepBatch, int_column
from stages.cluster.waits import Waits

_MAX_EDGE_LENGTHS = 1_000_000
"""The most edge lengths in memory at once: edges times scenarios."""


@dataclass(frozen=True)
class Scenario:
    """The durations to replay with."""

    busy: Floats
    """Per rank step: the factor on its computing time."""
    idle: Floats
    """Per rank step: the factor on its idle time."""
    transit: Floats
    """Per call: its transfer time."""
    more_work: Floats | None = None
    """Per call: computing time that its rank adds before it. Negative to take some away."""


class Replay:
    """The dependency graph of a batch. `seen_ends` has the measured end of each step."""

    def __init__(
        self, batch: StepBatch, matches: Matches, waits: Waits, hidden: HiddenWaits
    ) -> None:
        calls, rank_steps = len(batch.rank_step), len(batch.rank_of_rank_step)
        self._step_of_rank_step, self._rank_step_start = (
            batch.step_of_rank_step,
            waits.rank_step_start,
        )
        self.seen_ends = self._by_step(
            waits.rank_step_start + int_column(batch.rank_steps, "duration_ns")
        )
        # Nodes are numbered in this order: starts and ends of rank steps, arrivals at calls, ends
        # of calls, resumptions after calls, and collectives.
        self._arrive = 2 * rank_steps + np.arange(calls)
        self._done = self._arrive + calls
        # A call that ran beside kernels can finish and free its stream before the rank needs its
        # result, so resuming is a node of its own.
        moved_on = int_column(batch.calls, "end_busy_ns") > int_column(batch.calls, "issue_busy_ns")
        awaited = np.flatnonzero(
            batch.is_blocking & (moved_on | (int_column(batch.calls, "queued_ns") > 0))
        )
        self._resume = self._done.copy()
        self._resume[awaited] = 2 * (rank_steps + calls) + np.arange(len(awaited))
        collective_nodes = 2 * (rank_steps + calls) + len(awaited) + matches.collective
        self._nodes = collective_nodes.max() + 1
        source, target, self._rank_step, self._busy, self._idle, *self._calls = self._own_edges(
            batch, waits, hidden
        )
        before, after, self._gap = _queues(batch)
        matched = np.flatnonzero(matches.collective >= 0)
        paired = np.flatnonzero((matches.collective < 0) & (waits.last >= 0))
        self._moved = np.concatenate([np.arange(calls), matched, paired])
        self._fixed = len(matched) + len(awaited)
        origins = [self._arrive, collective_nodes[matched], self._arrive[waits.last[paired]]]
        origins += [self._arrive[matched], self._done[awaited]]
        source = np.concatenate([source, self._done[before], *origins])
        goals = [self._done[self._moved], collective_nodes[matched], self._resume[awaited]]
        target = np.concatenate([target, self._arrive[after], *goals])
        seen = np.zeros(self._nodes, np.int64)
        seen[rank_steps : 2 * rank_steps] = 2**62
        seen[self._arrive], seen[self._done] = waits.start, waits.start + batch.duration
        seen[self._resume] = seen[self._done]
        seen[collective_nodes[matched]] = waits.start[waits.last[matched]]
        self._sort_edges(source, target, _levels(source, target, seen))

    def _sort_edges(self, source: Ints, target: Ints, level: Ints) -> None:
        """Store the edges in order of their target's `level`, and where each level begins."""
        forward = np.flatnonzero(level[source] < level[target])
        self._order = forward[order_by(level[target[forward]], target[forward])]
        self._source, target = source[self._order], target[self._order]
        heads = np.flatnonzero(run_starts(target))
        self._target = target[heads]
        cuts = np.flatnonzero(run_starts(level[self._target]))
        self._heads = heads - np.repeat(heads[cuts], np.diff(cuts, append=len(heads)))
        self._node_cuts = [*cuts.tolist(), len(heads)]
        self._edge_cuts = [*heads[cuts].tolist(), len(target)]

    def step_ends(self, scenarios: Iterable[Scenario]) -> Iterator[Floats]:
        """For each scenario, an array with the end time of each step."""
        rank_steps, scenarios = len(self._step_of_rank_step), iter(scenarios)
        while some := list(islice(scenarios, max(_MAX_EDGE_LENGTHS // len(self._order), 1))):
            for times in self._run(some):
                yield self._by_step(times[rank_steps : 2 * rank_steps])

    def waits(self, scenario: Scenario) -> Floats:
        """How long each call waits in the scenario."""
        (times,) = self._run([scenario])
        return np.asarray(times[self._done] - times[self._arrive] - scenario.transit).clip(0)

    def _by_step(self, rank_step_ends: Array) -> Floats:
        ends = np.zeros(self._step_of_rank_step.max() + 1)
        np.maximum.at(ends, self._step_of_rank_step, rank_step_ends)
        return ends

    def _run(self, scenarios: list[Scenario]) -> Floats:
        """The time of every node, indexed by scenario and node."""
        lengths = np.empty((len(scenarios), len(self._order)))
        for row, scenario in zip(lengths, scenarios, strict=True):
            busy = self._busy
            if scenario.more_work is not None:
                added, (first, last) = np.append(0, np.cumsum(scenario.more_work)), self._calls
                busy = np.maximum(busy + added[last] - added[first], 0)
            own = (
                busy * scenario.busy[self._rank_step] + self._idle * scenario.idle[self._rank_step]
            )
            parts = [own, self._gap, scenario.transit[self._moved], np.zeros(self._fixed)]
            row[:] = np.concatenate(parts)[self._order]
        times = np.zeros((len(scenarios), self._nodes))
        times[:, : len(self._rank_step_start)] = self._rank_step_start
        for level in range(len(self._node_cuts) - 1):
            nodes, edges = (
                slice(cuts[level], cuts[level + 1]) for cuts in (self._node_cuts, self._edge_cuts)
            )
            reached = times.take(self._source[edges], axis=1) + lengths[:, edges]
            times[:, self._target[nodes]] = np.maximum.reduceat(reached, self._heads[nodes], axis=1)
        return times

    def _own_edges(self, batch: StepBatch, waits: Waits, hidden: HiddenWaits) -> list[Array]:
        """The edges within rank steps: source, target, rank step, computing time, idle time, and
        how many of the batch's calls were issued by the source and by the target.

        Each node follows the rank's latest blocking call, or else the start of its step. Hidden
        waits are taken out of the idle time.
        """
        rank_steps, blocking = (
            np.arange(len(batch.rank_of_rank_step)),
            np.flatnonzero(batch.is_blocking),
        )
        end = waits.start + batch.duration - int_column(batch.calls, "overrun_ns")
        issue = waits.start - int_column(batch.calls, "queued_ns")
        none, calls = np.zeros(len(rank_steps), np.int64), batch.calls

        def points(name: str) -> Ints:
            at_end, issued = (
                int_column(calls, f"end_{name}")[blocking],
                int_column(calls, f"issue_{name}"),
            )
            pauses = np.zeros_like(hidden.call)
            return np.concatenate(
                [none, pauses, at_end, issued, int_column(batch.rank_steps, name)]
            )

        node = np.concatenate(
            [
                rank_steps,
                np.full(len(hidden.call), -1),
                self._resume[blocking],
                self._arrive,
                len(rank_steps) + rank_steps,
            ]
        )
        rank_step = np.concatenate(
            [
                rank_steps,
                batch.rank_step[hidden.call],
                batch.rank_step[blocking],
                batch.rank_step,
                rank_steps,
            ]
        )
        time = np.concatenate([none, hidden.begin + hidden.wait, end[blocking], issue, none])
        time[: len(rank_steps)], time[-len(rank_steps) :] = time.min() - 1, time.max() + 1
        skipped = np.zeros(len(node), np.int64)
        skipped[len(rank_steps) : len(rank_steps) + len(hidden.call)] = hidden.wait
        order = order_by(rank_step, time)
        node, rank_step = node[order], rank_step[order]
        busy = points("busy_ns")[order]
        idle = points("idle_ns")[order] - np.cumsum(skipped[order])
        is_start = (node >= 0) & (node < len(rank_steps))
        anchors = np.where(is_start | (node >= self._done[0]), np.arange(len(node)), 0)
        to = np.flatnonzero((node >= 0) & ~is_start)
        since = np.maximum.accumulate(anchors)[to - 1]
        spent = [np.maximum(one[to] - one[since], 0).astype(np.float64) for one in (busy, idle)]
        before = np.searchsorted(batch.rank_step, np.arange(len(rank_steps) + 1))
        each = np.arange(len(batch.rank_step)) + 1
        issued = np.concatenate([before[:-1], hidden.call, each[blocking], each, before[1:]])[order]
        return [node[since], node[to], rank_step[to], *spent, issued[since], issued[to]]


def _queues(batch: StepBatch) -> tuple[Ints, Ints, Floats]:
    """Pairs of consecutive calls on a stream: the earlier, the later, and their minimum gap."""
    stream = group_ids(batch.rank_step, int_column(batch.calls, "stream"), batch.group)
    order = order_by(stream)
    before, after = order[:-1], order[1:]
    gap = batch.start[after] - batch.end[before]
    follows = (stream[before] == stream[after]) & (gap >= 0)
    shortest = np.where(gap <= BACK_TO_BACK_NS, gap, 0) * (
        int_column(batch.calls, "queued_ns")[after] > 0
    )
    return before[follows], after[follows], shortest[follows].astype(np.float64)


def _levels(source: Ints, target: Ints, seen: Ints) -> Ints:
    """Each node's depth in the graph.

    A wrong match can close a cycle, which is cut at the node with the earliest `seen` time.
    """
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
