"""The totals of the framework's allocator over time."""

import polars as pl


def allocator_readings(memory: pl.DataFrame) -> pl.DataFrame:
    """The rows of `memory` that trace them: its samples, which see the frees too, if it has any."""
    rows = memory.filter(pl.col("component") == "framework", pl.col("time_ns").is_not_null())
    samples = rows.filter(kind="sample")
    return rows if samples.is_empty() else samples
