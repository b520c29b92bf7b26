"""task_time.csv, in the vendor's columns."""

import numpy as np
import polars as pl

from pipeline.table import Tables
from stages.arrays import Flags, is_sorted, order_by, run_starts
from stages.sinks.vendor_cells import microseconds, moment, text
from stages.tables.device import TASKS

_NO_CONTEXT = -1


def task_time(tables: Tables) -> pl.DataFrame:
    every = tables[TASKS]
    tasks = every.select(
        "device", "name", "task_type", "stream", "task_id", "start_ns", "duration_ns"
    ).filter(_listed(every))
    if not is_sorted(starts := tasks["start_ns"].to_numpy()):
        tasks = tasks[order_by(starts)]
    return pl.DataFrame(
        {
            "Device_id": tasks["device"],
            "kernel_name": text(tasks["name"]),
            "kernel_type": text(tasks["task_type"]),
            "stream_id": tasks["stream"],
            "task_id": tasks["task_id"],
            "task_time(us)": microseconds(tasks["duration_ns"]),
            "task_start(us)": moment(tasks["start_ns"]),
            "task_stop(us)": moment(tasks["start_ns"] + tasks["duration_ns"]),
        }
    )


def _listed(tasks: pl.DataFrame) -> Flags:
    """Of a task with several contexts, the vendor lists context 0 alone."""
    contexts = tasks["context_id"].fill_null(_NO_CONTEXT).to_numpy()
    listed = np.ones(tasks.height, bool)
    if (contexts == 0).any():
        ids = [
            tasks[name].fill_null(0).to_numpy()
            for name in ("device", "stream", "batch_id", "task_id")
        ]
        order = order_by(*ids)
        first = np.flatnonzero(run_starts(*(column[order] for column in ids)))
        is_zero = contexts[order] == 0
        has_zero = np.repeat(
            np.logical_or.reduceat(is_zero, first), np.diff(first, append=len(order))
        )
        listed[order] = is_zero | ~has_zero
    return listed
