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
from stages.cluster.hidden_waits import HiddenWaits
from stages.cluster.match_collectives import Matches
from stages.cluster.replay_graph import Nodes, own_edges, queue_edges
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
        self._step_of_rank_step = batch.step_of_rank_step
        self._rank_step_start = waits.rank_step_start
        durations = int_column(batch.rank_steps, "duration_ns")
        self.seen_ends = self._by_step(waits.rank_step_start + durations)
        self._nodes = nodes = Nodes(batch, matches)
        self._own = own = own_edges(batch, nodes, waits, hidden)
        earlier, later, self._queue_gaps = queue_edges(batch)
        matched = np.flatnonzero(matches.collective >= 0)
        paired = np.flatnonzero((matches.collective < 0) & (waits.last >= 0))
        # Each kind of edge as its sources and its targets, in the order of `_edge_lengths`.
        edges = [
            (own.source, own.target),
            (nodes.done[earlier], nodes.arrive[later]),
            # These take a call's transfer time,
            (nodes.arrive, nodes.done),
            (nodes.all_arrived[matched], nodes.done[matched]),
            (nodes.arrive[waits.last[paired]], nodes.done[paired]),
            # and these no time.
            (nodes.arrive[matched], nodes.all_arrived[matched]),
            (nodes.done[nodes.awaited], nodes.resume[nodes.awaited]),
        ]
        self._call_of_transfer = np.concatenate([np.arange(len(batch.rank_step)), matched, paired])
        self._instant_edges = len(matched) + len(nodes.awaited)
        source, target = map(np.concatenate, zip(*edges, strict=True))
        seen = nodes.measured_times(batch, waits, matched)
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
        stays = times[self._nodes.done] - times[self._nodes.arrive]
        return np.asarray(stays - scenario.transit).clip(0)

    def _by_step(self, rank_step_ends: Array) -> Floats:
        ends = np.zeros(self._step_of_rank_step.max() + 1)
        np.maximum.at(ends, self._step_of_rank_step, rank_step_ends)
        return ends

    def _edge_lengths(self, scenario: Scenario) -> Floats:
        own, busy_ns = self._own, self._own.busy_ns
        if scenario.more_work is not None:
            added = np.append(0, np.cumsum(scenario.more_work))
            busy_ns = np.maximum(
                busy_ns + added[own.calls_at_target] - added[own.calls_at_source], 0
            )
        own_ns = busy_ns * scenario.busy[own.rank_step] + own.idle_ns * scenario.idle[own.rank_step]
        transfers = scenario.transit[self._call_of_transfer]
        return np.concatenate([own_ns, self._queue_gaps, transfers, np.zeros(self._instant_edges)])

    def _run(self, scenarios: list[Scenario]) -> Floats:
        """The time of every node, indexed by scenario and node."""
        lengths = np.empty((len(scenarios), len(self._order)))
        for row, scenario in zip(lengths, scenarios, strict=True):
            row[:] = self._edge_lengths(scenario)[self._order]
        times = np.zeros((len(scenarios), self._nodes.count))
        times[:, : len(self._rank_step_start)] = self._rank_step_start
        for level in range(len(self._node_cuts) - 1):
            nodes, edges = (
                slice(cuts[level], cuts[level + 1]) for cuts in (self._node_cuts, self._edge_cuts)
            )
            reached = times.take(self._source[edges], axis=1) + lengths[:, edges]
            times[:, self._target[nodes]] = np.maximum.reduceat(reached, self._heads[nodes], axis=1)
        return times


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
