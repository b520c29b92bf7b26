"""The totals of the framework's allocator over time."""

import polars as pl


def allocator_readings(memory: pl.DataFrame) -> pl.DataFrame:
    """The rows of `memory` that show the framework allocator's totals over time.

    These are its samples if it has any, since they also show the frees, and else its allocations.
    """
    is_reading = (pl.col("component") == "framework") & pl.col("time_ns").is_not_null()
    samples = memory.filter(is_reading, kind="sample")
    return memory.filter(is_reading) if samples.is_empty() else samples
