"""A finding's instances: a frame with a row for each call, kernel or gap that wastes time."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, filled
from stages.algorithms.intervals import END, bounds
from stages.model.messages.number_text import shortened


def wasted_bounds(instances: pl.DataFrame) -> tuple[Ints, Ints]:
    """When each instance's wasted time starts and ends. Both arrays have an entry for each row."""
    starts, ends = bounds(instances)
    first, last = (
        filled(instances[name], 0) if name in instances else default
        for name, default in (("lost_from_ns", starts), ("lost_until_ns", ends))
    )
    return np.asarray(first, np.int64), np.asarray(last, np.int64)


def with_waste(rows: pl.DataFrame, wasted_ns: pl.Expr) -> pl.DataFrame:
    """Mark the last `wasted_ns` of each row as wasted: without it the row would end that sooner."""
    part = wasted_ns.round().cast(pl.Int64).clip(0, pl.col("duration_ns"))
    return rows.with_columns(lost_from_ns=END - part)


def top_names(rows: pl.DataFrame, limit: int = 3) -> str:
    """List the names with the largest summed duration, each with its number of rows."""
    totals = rows.group_by("name").agg(pl.len(), pl.col("duration_ns").sum()).rows()
    totals.sort(key=lambda row: (-row[2], str(row[0])))
    listed = ", ".join(f"{shortened(str(name))} ×{count:,}" for name, count, _ in totals[:limit])
    return listed + ", …" * (len(totals) > limit)
