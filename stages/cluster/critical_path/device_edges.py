"""What each task of a device waited for: its stream, another stream, or its launch.

No profile says which event a stream waited for, so that is inferred from the order of things.
"""

from dataclasses import dataclass, fields

import numpy as np

from stages.algorithms.arrays import Flags, Ints, pick, run_starts
from stages.cluster.critical_path.graph import COLLECTIVE, GAP, LAUNCH, NEVER, Graph

_MOST_STREAMS = 32
"""Only this many of a device's streams, the busiest, are searched for what others waited for."""


@dataclass(frozen=True)
class Tasks:
    """Kernels, collectives and copies, in order of device, stream and start. One entry for each."""

    event: Ints
    """Its row of the step's events."""
    node: Ints
    """The node of its start. The next node is its end."""
    what: Ints
    stream: Ints
    start: Ints
    end: Ints
    launch: Ints
    """`NEVER` if it was not recorded."""
    last_wait: Ints
    """The start of the latest event wait on its stream before it, or `NEVER`."""

    def __getitem__(self, rows: slice) -> "Tasks":
        return Tasks(*(getattr(self, one.name)[rows] for one in fields(self)))


def connect_device(graph: Graph, tasks: Tasks, launches: Ints, begin: int, begin_ns: int) -> None:
    """Add the edges to the starts of a device's tasks.

    `launches` has the node of each task's launch, and `begin` is the node before them all. A task
    started because of what was ready last, and that edge has all of the delay. The other edges
    have the device's usual delay, and the rest is their slack.
    """
    is_first = run_starts(tasks.stream)
    free = np.where(is_first, begin_ns, np.roll(tasks.end, 1))
    latest, latest_computing = _ended_elsewhere(tasks)
    ended = pick(tasks.end, latest, NEVER)
    latency = median_delay(tasks.start - tasks.launch, tasks.launch > np.maximum(free, ended))
    is_queued = (tasks.launch + latency < free) & (ended < free) & ~is_first
    gap = median_delay(tasks.start - free, is_queued & (tasks.launch > NEVER))

    follows_wait = tasks.last_wait > np.where(is_first, NEVER, np.roll(tasks.start, 1))
    # A stream that stood still until another's task ended probably waited for it. Where waits are
    # recorded, a late launch is the better explanation.
    stood_still = ended > free + gap
    if (tasks.last_wait > NEVER).any():
        stood_still &= tasks.launch < ended
    awaited = np.where(follows_wait | stood_still, latest, -1)
    # A collective sends what the kernels launched before it have computed.
    is_fed = (tasks.what == COLLECTIVE) & (latest_computing != awaited)
    others = (awaited, np.where(is_fed, latest_computing, -1))

    sources = [np.where(is_first, begin, tasks.node - 1), *(tasks.node[x] + 1 for x in others)]
    ready = np.stack([free, *(pick(tasks.end, x, NEVER) for x in others), tasks.launch])
    could_start = ready + np.array([[gap], [gap], [gap], [latency]])
    slack = tasks.start - could_start
    slack[could_start.argmax(axis=0), np.arange(len(free))] = 0
    for source, times, own, what in zip(
        (*sources, launches), ready, slack, (GAP, GAP, GAP, LAUNCH), strict=True
    ):
        has = times > NEVER
        graph.connect(source[has], tasks.node[has], own[has], what, tasks.event[has])


def median_delay(delays: Ints, counted: Flags) -> int:
    """The median of the counted delays, or 0."""
    return int(np.median(delays[counted])) if counted.any() else 0


def _ended_elsewhere(tasks: Tasks) -> tuple[Ints, Ints]:
    """For each task, the last to end of those on other streams that were launched before it and
    ended before it began; and the last of those that is no collective. -1 for none.
    """
    latest, latest_computing = np.full((2, len(tasks.start)), -1)
    firsts = np.flatnonzero(run_starts(tasks.stream))
    stops = np.append(firsts[1:], len(tasks.start))
    busiest = np.argsort(-np.add.reduceat(tasks.end - tasks.start, firsts))[:_MOST_STREAMS]
    launched_by = np.where(tasks.launch > NEVER, tasks.launch, tasks.start)
    for first, stop in zip(firsts[busiest], stops[busiest], strict=True):
        count = np.minimum(
            np.searchsorted(tasks.end[first:stop], tasks.start, "right"),
            np.searchsorted(np.maximum.accumulate(tasks.launch[first:stop]), launched_by, "right"),
        )
        found = np.where(count > 0, first + count - 1, -1)
        found[first:stop] = -1
        ended = pick(tasks.end, found, NEVER)
        latest = np.where(ended > pick(tasks.end, latest, NEVER), found, latest)
        is_later = ended > pick(tasks.end, latest_computing, NEVER)
        is_later &= tasks.what[found] != COLLECTIVE
        latest_computing = np.where(is_later, found, latest_computing)
    return latest, latest_computing
