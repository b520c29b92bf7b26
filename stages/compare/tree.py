"""Walks up and down a table of ops, a whole level at a time."""

import numpy as np
import polars as pl

from stages.arrays import Flags, Ints, find
from stages.nesting import NO_ROW


class Tree:
    """Over the rows of a table in order of `op_id`. A row whose parent is not in it is a root."""

    def __init__(self, op_ids: pl.Series, parent_ids: pl.Series) -> None:
        self._op_ids = op_ids.to_numpy()
        self.parents = self.rows_of(parent_ids)
        depths = np.zeros(len(self.parents), np.int64)
        rows, above = np.arange(len(depths)), self.parents
        while (has_parent := above != NO_ROW).any():
            rows, above = rows[has_parent], self.parents[above[has_parent]]
            depths[rows] += 1
        order = np.argsort(depths, kind="stable")
        _, *self.levels = np.split(order, np.flatnonzero(np.diff(depths[order])) + 1)

    def rows_of(self, op_ids: pl.Series) -> Ints:
        return find(self._op_ids, op_ids.fill_null(-1).to_numpy())

    def outermost(self, marked: Flags) -> Ints:
        """For each row, the outermost marked one among itself and those around it."""
        found = np.where(marked, np.arange(len(marked)), NO_ROW)
        for rows in self.levels:
            above = found[self.parents[rows]]
            found[rows] = np.where(above != NO_ROW, above, found[rows])
        return found

    def own(self, op_ids: pl.Series, amounts: pl.Series) -> Ints:
        """For each row, the sum of the amounts that name its id."""
        sums = np.zeros(len(self.parents) + 1, np.int64)  # NO_ROW lands in the spare place
        np.add.at(sums, self.rows_of(op_ids), amounts.fill_null(0).to_numpy())
        return sums[:-1]

    def with_descendants(self, own: Ints) -> Ints:
        sums = own.copy()
        for rows in reversed(self.levels):
            np.add.at(sums, self.parents[rows], sums[rows])
        return sums


def call_tree(ops: pl.DataFrame) -> Tree:
    """The tree of `ops`, cut above each step: a range around the loop owns none of its work."""
    parent = pl.when(pl.col("kind").ne_missing("step")).then("parent_id")
    return Tree(ops["op_id"], ops.select(parent).to_series())
