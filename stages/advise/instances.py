"""The instances of a finding: rows that each waste a stretch of time."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints
from stages.algorithms.intervals import END, bounds
from stages.model.messages.number_text import shortened


def stretches(instances: pl.DataFrame) -> tuple[Ints, Ints]:
    """The start and the end of what each instance wastes."""
    starts, ends = bounds(instances)
    first, last = (
        instances[name].fill_null(0).to_numpy() if name in instances else default
        for name, default in (("lost_from_ns", starts), ("lost_until_ns", ends))
    )
    return np.asarray(first, np.int64), np.asarray(last, np.int64)


def wasting(rows: pl.DataFrame, wasted_ns: pl.Expr) -> pl.DataFrame:
    """Rows that waste a part of their duration. It is put at their end, which it delays."""
    part = wasted_ns.round().cast(pl.Int64).clip(0, pl.col("duration_ns"))
    return rows.with_columns(lost_from_ns=END - part)


def leading(rows: pl.DataFrame, by: str = "name", limit: int = 3) -> str:
    """The names with the most time, each with its count."""
    totals = rows.group_by(by).agg(pl.len(), pl.col("duration_ns").sum()).rows()
    totals.sort(key=lambda row: (-row[2], str(row[0])))
    listed = ", ".join(f"{shortened(str(name))} ×{count:,}" for name, count, _ in totals[:limit])
    return listed + ", …" * (len(totals) > limit)
