"""Columns that several parts add to matched tasks, and to the collectives made of them."""

import polars as pl

from stages.algorithms.arrays import (
    is_known,
    with_values,
)
from stages.model.steps import step_at
from stages.model.task_keys import task_keys


def with_exact_durations_cut(tasks: pl.DataFrame, cut: pl.DataFrame) -> pl.DataFrame:
    """`cut`, which is `tasks` with some shorter `duration_ns`, with `exact_duration` to match."""
    if cut is tasks:
        return tasks
    is_whole = cut["duration_ns"] == tasks["duration_ns"]
    return cut.with_columns(
        exact_duration=pl.when(is_whole).then("exact_duration").otherwise("duration_ns")
    )


def with_keys(tasks: pl.DataFrame) -> pl.DataFrame:
    """Add the `key` under which the device logged each of these matched tasks."""
    ids = (tasks[name].to_numpy() for name in ("logged_stream", "task", "context", "batch"))
    return with_values(tasks, key=task_keys(*ids))


def with_origins(rows: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Correct the `step`, `op_id` and `launch_ns` that tasks took from their launches.

    A replayed task has no launch of its own. A task with no launch belongs to the step that it
    starts in, and so does every task if the steps were marked on the device.
    """
    if rows["replayed"].any():
        rows = rows.with_columns(
            pl.when(~pl.col("replayed")).then(pl.col("step", "op_id", "launch_ns"))
        )
    if steps.is_empty():
        return rows
    by_start = ~is_known(rows["launch_ns"]) | (steps["marked_on"][0] == "device")
    if not by_start.any():
        return rows
    at_start = step_at(rows["start_ns"], steps)
    return with_values(rows, step=at_start.zip_with(pl.Series(by_start), rows["step"]))
