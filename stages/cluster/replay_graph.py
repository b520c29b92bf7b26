"""The nodes of the replay's graph, and its edges within one rank."""

from typing import NamedTuple

import numpy as np

from stages.algorithms.arrays import Floats, Ints, order_by
from stages.algorithms.group_ids import group_ids
from stages.cluster.hidden_waits import HiddenWaits
from stages.cluster.match_collectives import Matches
from stages.cluster.own_time import BACK_TO_BACK_NS
from stages.cluster.step_batch import StepBatch, int_column
from stages.cluster.waits import Waits


class Nodes:
    """Numbers the moments of a batch. Starts and ends of rank steps come first."""

    step_start: Ints
    step_end: Ints
    """Per rank step."""
    arrive: Ints
    done: Ints
    resume: Ints
    """Per call: its rank arrives, it is done, and its rank goes on with its result."""
    all_arrived: Ints
    """Per call that was matched: the last rank of its collective arrives."""
    awaited: Ints
    """The calls whose `resume` is not their `done`."""

    def __init__(self, batch: StepBatch, matches: Matches) -> None:
        calls, rank_steps = len(batch.rank_step), len(batch.rank_of_rank_step)
        self.step_start = np.arange(rank_steps)
        self.step_end = rank_steps + self.step_start
        self.arrive = 2 * rank_steps + np.arange(calls)
        self.done = self.arrive + calls
        # A call that ran beside kernels can finish and free its stream before the rank needs its
        # result, so resuming is a node of its own.
        moved_on = int_column(batch.calls, "end_busy_ns") > int_column(batch.calls, "issue_busy_ns")
        was_queued = int_column(batch.calls, "queued_ns") > 0
        self.awaited = np.flatnonzero(batch.is_blocking & (moved_on | was_queued))
        first_free = 2 * (rank_steps + calls)
        self.resume = self.done.copy()
        self.resume[self.awaited] = first_free + np.arange(len(self.awaited))
        self.all_arrived = first_free + len(self.awaited) + matches.collective
        self.count = int(self.all_arrived.max()) + 1

    def measured_times(self, batch: StepBatch, waits: Waits, matched: Ints) -> Ints:
        """When each node was seen to happen. The starts of steps are first, and their ends last."""
        times = np.zeros(self.count, np.int64)
        times[self.step_end] = 2**62
        times[self.arrive] = waits.start
        times[self.done] = times[self.resume] = waits.start + batch.duration
        times[self.all_arrived[matched]] = waits.start[waits.last[matched]]
        return times


class OwnEdges(NamedTuple):
    """The edges along which a rank computes or is idle. Every array has one entry per edge."""

    source: Ints
    target: Ints
    rank_step: Ints
    busy_ns: Floats
    idle_ns: Floats
    calls_at_source: Ints
    calls_at_target: Ints
    """How many of the batch's calls had been issued by then."""


class _Moments(NamedTuple):
    """Moments of ranks, with their progress. Every array has one entry per moment."""

    node: Ints
    """-1 for the end of a hidden wait, which is no node."""
    rank_step: Ints
    time: Ints
    busy_ns: Ints
    idle_ns: Ints
    """The computing and the idle time since the start of the step."""
    hidden_wait_ns: Ints
    calls_issued: Ints


def own_edges(batch: StepBatch, nodes: Nodes, waits: Waits, hidden: HiddenWaits) -> OwnEdges:
    """Each node follows its rank's latest blocking call, or else the start of its step.

    Hidden waits are taken out of the idle time.
    """
    moments = _moments(batch, nodes, waits, hidden)
    node, idle_ns = moments.node, moments.idle_ns - np.cumsum(moments.hidden_wait_ns)
    is_start = (node >= 0) & (node < len(nodes.step_start))
    is_resume = node >= nodes.done[0]
    latest_source = np.maximum.accumulate(np.where(is_start | is_resume, np.arange(len(node)), 0))
    targets = np.flatnonzero((node >= 0) & ~is_start)
    sources = latest_source[targets - 1]

    def spent(so_far: Ints) -> Floats:
        return np.asarray(np.maximum(so_far[targets] - so_far[sources], 0), np.float64)

    return OwnEdges(
        source=node[sources],
        target=node[targets],
        rank_step=moments.rank_step[targets],
        busy_ns=spent(moments.busy_ns),
        idle_ns=spent(idle_ns),
        calls_at_source=moments.calls_issued[sources],
        calls_at_target=moments.calls_issued[targets],
    )


def _moments(batch: StepBatch, nodes: Nodes, waits: Waits, hidden: HiddenWaits) -> _Moments:
    """The moments of all rank steps, in order of rank step and time."""

    def of_calls(name: str) -> Ints:
        return int_column(batch.calls, name)

    blocking, issued = np.flatnonzero(batch.is_blocking), np.arange(len(batch.rank_step)) + 1
    pauses = _Moments(
        node=np.full(len(hidden.call), -1),
        rank_step=batch.rank_step[hidden.call],
        time=hidden.begin + hidden.wait,
        busy_ns=np.zeros_like(hidden.call),
        idle_ns=np.zeros_like(hidden.call),
        hidden_wait_ns=hidden.wait,
        calls_issued=hidden.call,
    )
    resumptions = _Moments(
        node=nodes.resume[blocking],
        rank_step=batch.rank_step[blocking],
        time=(waits.start + batch.duration - of_calls("overrun_ns"))[blocking],
        busy_ns=of_calls("end_busy_ns")[blocking],
        idle_ns=of_calls("end_idle_ns")[blocking],
        hidden_wait_ns=np.zeros_like(blocking),
        calls_issued=issued[blocking],
    )
    arrivals = _Moments(
        node=nodes.arrive,
        rank_step=batch.rank_step,
        time=waits.start - of_calls("queued_ns"),
        busy_ns=of_calls("issue_busy_ns"),
        idle_ns=of_calls("issue_idle_ns"),
        hidden_wait_ns=np.zeros_like(issued),
        calls_issued=issued,
    )
    times = np.concatenate([pauses.time, resumptions.time, arrivals.time])
    rank_steps, zeros = np.arange(len(nodes.step_start)), np.zeros_like(nodes.step_start)
    starts = _Moments(
        node=nodes.step_start,
        rank_step=rank_steps,
        time=zeros + times.min() - 1,
        busy_ns=zeros,
        idle_ns=zeros,
        hidden_wait_ns=zeros,
        calls_issued=np.searchsorted(batch.rank_step, rank_steps),
    )
    ends = _Moments(
        node=nodes.step_end,
        rank_step=rank_steps,
        time=zeros + times.max() + 1,
        busy_ns=int_column(batch.rank_steps, "busy_ns"),
        idle_ns=int_column(batch.rank_steps, "idle_ns"),
        hidden_wait_ns=zeros,
        calls_issued=np.searchsorted(batch.rank_step, rank_steps, "right"),
    )
    parts = (starts, pauses, resumptions, arrivals, ends)
    every = _Moments(*map(np.concatenate, zip(*parts, strict=True)))
    order = order_by(every.rank_step, every.time)
    return _Moments(*(values[order] for values in every))


def queue_edges(batch: StepBatch) -> tuple[Ints, Ints, Floats]:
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
