"""The last steps that every reader shares: order, row numbers, waits and steps.

Each function keeps all other columns, so a reader can carry its own keys through.
"""

import numpy as np
import polars as pl

from stages.algorithms.arrays import with_values
from stages.algorithms.intervals import END
from stages.model.steps import step_at


def with_host_steps(rows: pl.DataFrame, steps: pl.DataFrame, at: str = "start_ns") -> pl.DataFrame:
    """Add `step` to events of the host: the one that holds their time."""
    return with_values(rows, step=step_at(rows[at], steps))


def with_device_steps(rows: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Add `step` to events of a device: that of the launch, or of the start if none is known.

    A row that already has a step keeps it, since a reader may know that of the launching op.
    """
    times = (
        rows["launch_ns"].fill_null(rows["start_ns"]) if "launch_ns" in rows else rows["start_ns"]
    )
    found = step_at(times, steps)
    return rows.with_columns(
        rows["step"].cast(pl.Int64).fill_null(found) if "step" in rows else found
    )


def in_device_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by device and start. Rows that tie keep the order of the file."""
    device, start = pl.col("device"), pl.col("start_ns")
    back = (device < device.shift()) | ((device == device.shift()) & (start < start.shift()))
    if not rows.select(back.any()).item():
        return rows
    return rows.sort("device", "start_ns", maintain_order=True)


def numbered(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """Sort by device and start, and number each device's rows from 0."""
    place = pl.int_range(pl.len(), dtype=pl.Int64)
    first = pl.when(pl.col("device").ne_missing(pl.col("device").shift())).then(place)
    return in_device_order(rows).with_columns((place - first.forward_fill()).alias(column))


def with_waits(kernels: pl.DataFrame) -> pl.DataFrame:
    """Add `wait_ns` to kernels that are in order of device and start."""
    start, device = pl.col("start_ns"), pl.col("device")
    end, device_before = END, device
    if "unlisted" in kernels and kernels["unlisted"].any():  # no row waits for one of these
        is_listed = pl.col("unlisted").is_null()
        end, device_before = (pl.when(is_listed).then(one).forward_fill() for one in (END, device))
    gap = (start - end.shift()).clip(lower_bound=0)
    return kernels.with_columns(
        wait_ns=pl.when(device == device_before.shift()).then(gap).otherwise(0)
    )


def finish_kernels(rows: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Sort, and add `kernel_id`, `wait_ns` and `step`."""
    return with_waits(numbered(with_device_steps(rows, steps), "kernel_id"))


def finish_collectives(rows: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Sort, and add `collective_id` and `step`."""
    return numbered(with_device_steps(rows, steps), "collective_id")


def finish_tasks(rows: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Sort, and add `step`."""
    return in_device_order(with_device_steps(rows, steps))


def in_op_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by start, with an op before those inside it."""
    return rows.sort("start_ns", "duration_ns", descending=[False, True], maintain_order=True)


def finish_host_ops(rows: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Sort, and add `op_id` and `step`."""
    return with_host_steps(with_values(in_op_order(rows), op_id=np.arange(rows.height)), steps)


def with_allocating_ops(rows: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """Add `op_id`: the latest op of the allocation's name to have begun, if it had not ended."""
    spans = ops.select("name", "op_id", "start_ns", end_ns=END)
    rows = rows.sort("time_ns", maintain_order=True).join_asof(
        spans, left_on="time_ns", right_on="start_ns", by="name", check_sortedness=False
    )
    return rows.with_columns(op_id=pl.when(pl.col("time_ns") <= pl.col("end_ns")).then("op_id"))
