"""The moments of a step and what each had to wait for.

An edge's slack is how much later its source could have been without delaying its target. Edges
with no slack lead back along the critical path. If some edges get shorter, a moment comes earlier
by the least sum of slack and savings on any way to it, which is a shortest path.
"""

from dataclasses import dataclass

import numpy as np

from stages.algorithms.arrays import Ints
from stages.model.tables.critical_path import PIECES

HOST, LAUNCH, SYNC, KERNEL, COPY, COLLECTIVE, GAP = range(len(PIECES))
ROOT = 0
NEVER = -(1 << 60)
"""The time of something that did not happen."""


@dataclass(frozen=True)
class Edges:
    """Each array has one entry per edge."""

    source: Ints
    target: Ints
    slack: Ints
    what: Ints
    """An index into `PIECES`."""
    event: Ints
    """The row of the step's events that names it."""


class Graph:
    """Collects nodes and edges. Of several edges with no slack, the path takes the first added."""

    def __init__(self) -> None:
        self._times: list[Ints] = [np.array([NEVER])]
        self._count = 1
        self._edges: list[tuple[Ints, ...]] = []
        self.connect(ROOT, np.array([ROOT]), 0, GAP, 0)

    def add(self, times: Ints) -> Ints:
        """Add a node for each measured time, and return their numbers, which are consecutive."""
        self._times.append(times)
        self._count += len(times)
        return np.arange(self._count - len(times), self._count)

    def connect(
        self,
        source: Ints | int,
        target: Ints,
        slack: Ints | int,
        what: Ints | int,
        event: Ints | int,
    ) -> None:
        columns = (source, target, np.maximum(slack, 0), what, event)
        self._edges.append(tuple(np.full(len(target), one, np.int64) for one in columns))

    def finished(self) -> tuple[Ints, Edges]:
        """The time of each node, and the edges."""
        columns = zip(*self._edges, strict=True)
        return np.concatenate(self._times), Edges(*map(np.concatenate, columns))
