"""A process's host as one chain of launches and blocking calls, and its ties to the device."""

from dataclasses import dataclass

import numpy as np

from stages.algorithms.arrays import Flags, Ints, order_by, pick
from stages.cluster.critical_path.device_edges import Tasks, median_delay
from stages.cluster.critical_path.graph import COPY, HOST, NEVER, ROOT, SYNC, Graph

_CLOCK_ERROR_NS = 20_000
"""A task can seem to end this long after the call that waited for it has returned."""
_LEAST_UNSEEN_WAIT_NS = 500_000
_UNSEEN_WAIT_SHARE = 0.8
"""A host's pause is a wait if the device was busy this long, and for this share of it."""
_FULL_QUEUE = 500
"""A host that is this many launches ahead is taken to be held back by the device's queue."""


@dataclass(frozen=True)
class BlockingCalls:
    """Calls that may have waited for the device, in order of start. One entry for each."""

    event: Ints
    start: Ints
    end: Ints
    is_copy: Flags
    is_op: Flags
    """It is a framework op that reads a value, which blocks only if that is on the device."""


@dataclass(frozen=True)
class HostChain:
    """The moments of the host, in order. Each array has one entry per moment."""

    times: Ints
    nodes: Ints

    def nodes_at(self, times: Ints) -> Ints:
        return np.asarray(self.nodes[np.searchsorted(self.times, times)])


def connect_host(
    graph: Graph, tasks: Tasks, calls: BlockingCalls, marks: Ints, unnamed: int
) -> HostChain:
    """Add the host of the process that launched `tasks`.

    `marks` are further times that need a node, and `unnamed` is the event for what leads to them.
    """
    launched = np.flatnonzero(tasks.launch > NEVER)
    launches = np.unique(tasks.launch[launched])
    by_end = order_by(tasks.end)
    ends = tasks.end[by_end]

    def last_ended(times: Ints) -> Ints:
        return pick(by_end, np.searchsorted(ends, times, "right") - 1, -1)

    awaited = last_ended(calls.end + _CLOCK_ERROR_NS)
    is_own = (tasks.launch[awaited] <= calls.start) & (tasks.start[awaited] < calls.end)
    awaited = np.where(is_own, awaited, last_ended(calls.end))
    blocks = _blocks_the_host(calls, tasks, awaited, launches)
    begun, returned = calls.start[blocks], calls.end[blocks]

    times = np.unique(np.concatenate([launches, begun, returned, marks]))
    chain = HostChain(times, graph.add(times))
    event, what, waited_for = (np.full(len(times), one) for one in (unnamed, HOST, -1))
    before = np.append(times[0], times[:-1])
    at = np.searchsorted(times, launches)
    waited_for[at] = _unseen_waits(tasks, launches, last_ended(launches), not calls.is_op.all())
    event[np.searchsorted(times, begun)] = calls.event[blocks]
    event[np.searchsorted(times, tasks.launch[launched])] = tasks.event[launched]
    at = np.searchsorted(times, returned)
    event[at], what[at], waited_for[at] = calls.event[blocks], SYNC, awaited[blocks]

    # Of a stretch in which the host was blocked, only a usual launch's time is its own work.
    ended = pick(tasks.end, waited_for, NEVER)
    was_blocked = ended > before
    work_ns = median_delay(times - before, ~was_blocked & np.isin(times, launches))
    slack = np.where(was_blocked, np.maximum(times - before - work_ns * (what == HOST), 1), 0)
    graph.connect(np.append(ROOT, chain.nodes[:-1]), chain.nodes, slack, HOST, event)
    tied = np.where(what == SYNC, waited_for >= 0, was_blocked)
    slack = np.where(was_blocked, 0, times - ended)[tied]
    graph.connect(
        tasks.node[waited_for[tied]] + 1, chain.nodes[tied], slack, what[tied], event[tied]
    )
    return chain


def _blocks_the_host(calls: BlockingCalls, tasks: Tasks, awaited: Ints, launches: Ints) -> Flags:
    """Whether each call kept the host from launching until the task `awaited` had ended.

    One during which launches went on is another thread's. A call that copies blocks only if it
    outlasts the copy, and an op only if the device ran dry in it. Of nested calls, the outermost
    counts.
    """
    inside = np.searchsorted(launches, calls.end) - np.searchsorted(launches, calls.start, "right")
    has_copied = (tasks.what[awaited] == COPY) & (tasks.launch[awaited] >= calls.start)
    blocks: Flags = (awaited >= 0) & (inside == 0) & (has_copied | ~calls.is_copy)
    last_launch = pick(launches, np.searchsorted(launches, calls.end) - 1, NEVER)
    ran_dry = (tasks.launch[awaited] == last_launch) & (tasks.end[awaited] > calls.start)
    blocks &= ran_dry | ~calls.is_op
    reach = np.maximum.accumulate(np.where(blocks, calls.end, NEVER))
    blocks[1:] &= calls.start[1:] >= reach[:-1]
    return blocks


def _unseen_waits(tasks: Tasks, launches: Ints, last_ended: Ints, records_calls: bool) -> Ints:
    """For each launch, the task that the host seems to have waited for with no call to show it.

    That is so when the queue is full. If no runtime call that blocks was recorded, it is also so
    when the host paused until the device had run dry, and went on soon after.
    """
    ended, previous = pick(tasks.end, last_ended, NEVER), np.append(launches[:1], launches[:-1])
    its_launch = pick(tasks.launch, last_ended, NEVER)
    ahead = np.arange(len(launches)) - np.searchsorted(launches, its_launch)
    waited = (its_launch > NEVER) & (ahead >= _FULL_QUEUE) & (ended > previous)
    if not records_calls:
        least_ns = np.maximum(_UNSEEN_WAIT_SHARE * (launches - previous), _LEAST_UNSEEN_WAIT_NS)
        waited |= (ended - previous >= least_ns) & (its_launch == previous)
    return np.where(waited, last_ended, -1)
