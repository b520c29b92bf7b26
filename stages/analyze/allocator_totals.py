"""The totals of the framework's allocator over time."""

import polars as pl

from stages.algorithms.arrays import filtered, is_known, is_one_of


def allocator_readings(memory: pl.DataFrame) -> pl.DataFrame:
    """The rows of `memory` that show the framework allocator's totals over time.

    These are its samples if it has any, since they also show the frees, and else its allocations.
    """
    is_reading = is_one_of(memory["component"], "framework") & is_known(memory["time_ns"])
    is_sample = is_reading & is_one_of(memory["kind"], "sample")
    return filtered(memory, is_sample if is_sample.any() else is_reading)
