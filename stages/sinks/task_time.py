"""task_time.csv, in the vendor's columns."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import Tables
from pipeline.windows import Large, Windows
from stages.algorithms.arrays import Flags, Ints, filled, filtered, find, is_one_of, sorted_by
from stages.model.tables.device import TASKS
from stages.model.task_keys import task_keys
from stages.sinks.vendor_formatting import microseconds, text, timestamp

_SHOWN = ("device", "name", "task_type", "stream", "task_id", "start_ns", "duration_ns")
_IDS = ("stream", "task_id", "device", "batch_id")  # the device in the place of the context


def task_time(tables: Tables) -> pl.DataFrame:
    tasks = tables[TASKS]
    keys = _keys(tasks)
    return _cells(tasks, keys.is_in(keys.filter(_is_context_0(tasks)).implode()).to_numpy())


def task_time_in_windows(large: Large, windows: Windows) -> Iterator[pl.DataFrame]:
    tasks = large[TASKS].select(*_SHOWN, "batch_id", "context_id")
    with_contexts = pl.concat(windows.map(_keys_with_contexts, tasks.in_runs_of(windows.rows)))
    by_start = (window for (window,) in windows.by_key((tasks, pl.col("start_ns"))))
    return windows.map(partial(_cells_in, np.sort(with_contexts.to_numpy())), by_start)


def _keys_with_contexts(tasks: Spilled, windows: Windows) -> pl.Series:
    own = tasks.read(*_IDS, "context_id")
    return _keys(own.filter(_is_context_0(own)))


def _cells_in(with_contexts: Ints, window: Spilled, windows: Windows) -> pl.DataFrame:
    tasks = window.read()
    return _cells(tasks, find(with_contexts, _keys(tasks).to_numpy()) >= 0)


def _cells(every: pl.DataFrame, has_contexts: Flags) -> pl.DataFrame:
    """Of a task with several contexts, only context 0 goes in the file."""
    tasks = filtered(every[list(_SHOWN)], _is_context_0(every) | ~has_contexts)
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


def _is_context_0(tasks: pl.DataFrame) -> Flags:
    return is_one_of(tasks["context_id"], 0)


def _keys(tasks: pl.DataFrame) -> pl.Series:
    return pl.Series(task_keys(*(filled(tasks[name], 0) for name in _IDS)))
