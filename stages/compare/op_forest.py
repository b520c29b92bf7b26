"""A table of ops as a forest whose rows are found by their ids."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, find
from stages.algorithms.forest import Forest


class OpForest(Forest):
    """Node i is row i of a table sorted by `op_id`. A row whose parent is missing is a root."""

    def __init__(self, op_ids: pl.Series, parent_ids: pl.Series) -> None:
        self._op_ids = op_ids.to_numpy()
        super().__init__(self.rows_of(parent_ids))

    def rows_of(self, op_ids: pl.Series) -> Ints:
        return find(self._op_ids, op_ids.fill_null(-1).to_numpy())

    def own(self, op_ids: pl.Series, amounts: pl.Series) -> Ints:
        """For each node, the sum of the `amounts` whose entry in `op_ids` is that node's id."""
        sums = np.zeros(len(self.parents) + 1, np.int64)  # NO_ROW lands in the spare place
        np.add.at(sums, self.rows_of(op_ids), amounts.fill_null(0).to_numpy())
        return sums[:-1]


def call_forest(ops: pl.DataFrame) -> OpForest:
    """Who called whom in `ops`. Steps are roots, so a range around the loop gets no kernels."""
    parent = pl.when(pl.col("kind").ne_missing("step")).then("parent_id")
    return OpForest(ops["op_id"], ops.select(parent).to_series())
