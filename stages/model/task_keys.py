"""A task's identity on its device, as one integer."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Array, Ints


def task_keys(stream: Array, task: Array, context: Array | int, batch: Array | int = 0) -> Ints:
    """One int64 for each task, which sorts by stream, batch, task and context (-1 for none).

    Only V6 chips have task ids past 16 bits, and they have no batches.
    """
    keys = np.add(stream, -(1 << 15), dtype=np.int64)
    keys <<= 16
    keys += batch
    keys <<= 16
    keys += task
    keys <<= 16
    keys += (context + 1) & 0xFFFF
    return keys


def window_key(stream: str | None = "stream", batch: str | None = None) -> pl.Expr:
    """A key that all contexts of a task share, in the order of `task_keys`. Takes column names."""
    key = pl.col("task").cast(pl.Int64)
    for name, weight in ((stream, 1 << 33), (batch, 1 << 16)):
        if name is not None:
            key += pl.col(name).cast(pl.Int64) * weight
    return key
