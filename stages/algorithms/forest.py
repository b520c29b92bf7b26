"""Walks up and down nested rows, a whole level at a time."""

import numpy as np

from stages.algorithms.arrays import Flags, Ints
from stages.algorithms.nesting import NO_ROW


class Forest:
    """Rows that nest. `parents` has the row of each row's parent, or `NO_ROW` for a root."""

    def __init__(self, parents: Ints) -> None:
        self.parents = parents
        self.depths = _depths(parents)
        order = np.argsort(self.depths, kind="stable")
        self.levels = np.split(order, np.flatnonzero(np.diff(self.depths[order])) + 1)[1:]
        """The rows of each depth from 1 on."""

    def outermost(self, marked: Flags) -> Ints:
        """For each row, the outermost marked one among itself and those around it."""
        found = np.where(marked, np.arange(len(marked)), NO_ROW)
        for rows in self.levels:
            above = found[self.parents[rows]]
            found[rows] = np.where(above != NO_ROW, above, found[rows])
        return found

    def with_descendants(self, own: Ints) -> Ints:
        """Each row's `own` value plus those of all the rows below it."""
        sums = own.copy()
        for rows in reversed(self.levels):
            np.add.at(sums, self.parents[rows], sums[rows])
        return sums


def _depths(parents: Ints) -> Ints:
    # Each round doubles the distance that `above` spans.
    depths: Ints = (parents != NO_ROW).astype(np.int64)
    above = parents.copy()
    while (pending := np.flatnonzero(above != NO_ROW)).size:
        depths[pending] += depths[above[pending]]
        above[pending] = above[above[pending]]
    return depths
