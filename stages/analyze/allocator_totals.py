"""The totals of the framework's allocator over time."""

import polars as pl


def allocator_readings(memory: pl.DataFrame) -> pl.DataFrame:
    """The rows of `memory` that trace them: its samples, which see the frees too, if it has any."""
    is_reading = (pl.col("component") == "framework") & pl.col("time_ns").is_not_null()
    samples = memory.filter(is_reading, kind="sample")
    return memory.filter(is_reading) if samples.is_empty() else samples
