"""Finds the kernels in which a rank's experts work on the tokens that were routed to them."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, places
from stages.algorithms.text_columns import each_distinct
from stages.model.tables.structure import EXPERT_WORK

_MOST_BETWEEN = 4
"""An activation and a quantization stand between the products of one layer's experts."""
# Tokens by width, then a stack of weights. The product for the weights' gradient has no stack.
_TOKENS = r"^(\d{1,12}),\d+;\d+,\d+,\d+"


def expert_work(kernels: pl.DataFrame, is_product: Flags, exchanges: Flags) -> pl.DataFrame:
    """The rows of `expert_work`: the experts' products, and the small kernels between them.

    Both masks have an entry per kernel. `exchanges` marks the all-to-all collectives.
    """
    products = np.flatnonzero(is_product)
    if not len(products):
        return EXPERT_WORK.empty()
    is_compute = kernels["role"].eq_missing("compute").to_numpy()
    ends_a_run = exchanges | kernels["kind"].eq_missing("attention").to_numpy()
    device, stream = (kernels[name].fill_null(-1).to_numpy() for name in ("device", "stream"))
    continues = (
        (np.diff(np.cumsum(is_compute)[products]) <= _MOST_BETWEEN + 1)
        & (np.diff(np.cumsum(ends_a_run)[products]) == 0)
        & (np.diff(device[products]) == 0)
    )
    runs = np.cumsum(np.append(True, ~continues)) - 1
    # Each product stands for itself and the rows up to the next product of its run.
    counts = np.append(np.where(continues, np.diff(products), 1), 1)
    owners = np.repeat(products, counts)
    rows = owners + places(counts)
    is_small = kernels["kind"].is_in(["vector", "copy"]).fill_null(False).to_numpy()
    kept = (rows == owners) | (is_small[rows] & (stream[rows] == stream[owners]))
    found = kernels.select("device", "kernel_id", "input_shapes")[rows[kept]]
    tokens = pl.lit(None, pl.Int64)
    if found["input_shapes"].count():
        shown = each_distinct(
            found["input_shapes"], lambda shapes: shapes.str.extract(_TOKENS).cast(pl.Int64)
        )
        tokens = pl.when(pl.Series(is_product[rows[kept]])).then(shown)
    found = found.with_columns(run=np.repeat(runs, counts)[kept], tokens=tokens)
    known = pl.col("tokens").is_not_null()
    is_first = known & pl.struct("run", known).is_first_distinct()
    return EXPERT_WORK.conform(found.with_columns(pl.when(is_first).then("tokens")))
