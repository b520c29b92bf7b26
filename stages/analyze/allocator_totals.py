"""The totals of the framework's allocator over time."""

import polars as pl

from stages.algorithms.arrays import filtered

IS_READING = (pl.col("component") == "framework") & pl.col("time_ns").is_not_null()
IS_SAMPLE = pl.col("kind") == "sample"


def allocator_readings(memory: pl.DataFrame) -> pl.DataFrame:
    """The rows of `memory` that show the framework allocator's totals over time.

    These are its samples if it has any, since they also show the frees, and else its allocations.
    """
    is_reading, is_sample = memory.select(reading=IS_READING, sample=IS_READING & IS_SAMPLE)
    return filtered(memory, is_sample if is_sample.any() else is_reading)
