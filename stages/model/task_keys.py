"""A task's identity on its device, as one integer."""

import numpy as np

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
