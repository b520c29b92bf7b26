"""task_time.csv, in the vendor's columns."""

import polars as pl

from pipeline.table import Tables
from stages.algorithms.arrays import sorted_by
from stages.model.tables.device import TASKS
from stages.model.task_keys import task_keys
from stages.sinks.vendor_formatting import microseconds, text, timestamp


def task_time(tables: Tables) -> pl.DataFrame:
    every = tables[TASKS]
    tasks = every.select(
        "device", "name", "task_type", "stream", "task_id", "start_ns", "duration_ns"
    ).filter(_listed(every))
    tasks = sorted_by(tasks, "start_ns")
    return pl.DataFrame(
        {
            "Device_id": tasks["device"],
            "kernel_name": text(tasks["name"]),
            "kernel_type": text(tasks["task_type"]),
            "stream_id": tasks["stream"],
            "task_id": tasks["task_id"],
            "task_time(us)": microseconds(tasks["duration_ns"]),
            "task_start(us)": timestamp(tasks["start_ns"]),
            "task_stop(us)": timestamp(tasks["start_ns"] + tasks["duration_ns"]),
        }
    )


def _listed(tasks: pl.DataFrame) -> pl.Series:
    """Which rows go in the file. Of a task with several contexts, only context 0 does."""
    listed = tasks["context_id"].eq_missing(0)
    ids = ("stream", "task_id", "device", "batch_id")  # the device in the place of the context
    keys = pl.Series(task_keys(*(tasks[name].fill_null(0).to_numpy() for name in ids)))
    return listed | ~keys.is_in(keys.filter(listed).implode())
