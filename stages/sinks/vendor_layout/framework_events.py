"""torch_npu's records, in the form that both its timeline and its database need."""

import numpy as np
import polars as pl

from pipeline.table import TEXT, Tables
from stages.algorithms.arrays import taken
from stages.algorithms.text_columns import each_distinct
from stages.model.host_ops import sequence_owners
from stages.model.tables.host import HOST_OPS
from stages.model.tables.vendor_layout import PYTHON_CALLS, QUEUED_JOBS
from stages.sinks.vendor_layout.vendor_values import prefixed

FRAMEWORK_NEEDS = (HOST_OPS, QUEUED_JOBS, PYTHON_CALLS)

LIST_SEPARATOR = ";\r\n"
SEQUENCE = pl.col("sequence").fill_null(-1)
FORWARD_THREAD = pl.col("is_backward").cast(pl.Int64).fill_null(0)

_SLICE = ("name", "thread", "start_ns", "duration_ns")


def host_ops(tables: Tables, *kinds: str) -> pl.DataFrame:
    return tables[HOST_OPS].filter(pl.col("kind").is_in(kinds))


def on_lines(lists: pl.Series, separator: str) -> pl.Series:
    """Shapes, types or frames as torch_npu's text files have them, one on each line."""
    return each_distinct(
        lists, lambda one: one.str.replace_all(separator, LIST_SEPARATOR, literal=True)
    ).cast(TEXT)


def queue_slices(tables: Tables) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each job as it was put in the queue, and as it was taken out. Both have its `correlation`."""
    jobs = tables[QUEUED_JOBS]
    enqueues = jobs.with_columns(
        name=prefixed("Enqueue@", jobs["name"]),
        thread="op_thread",
        start_ns="queued_ns",
        duration_ns=pl.col("queued_end_ns") - pl.col("queued_ns"),
    )
    dequeues = jobs.with_columns(
        name=prefixed("Dequeue@", jobs["name"]), duration_ns=pl.col("end_ns") - pl.col("start_ns")
    )
    return enqueues.select(*_SLICE, "correlation"), dequeues.select(*_SLICE, "correlation")


def python_calls(tables: Tables) -> pl.DataFrame:
    """The calls of functions and of modules, each before those inside it."""
    calls = pl.concat(
        [tables[PYTHON_CALLS].select(_SLICE), host_ops(tables, "module")[list(_SLICE)]]
    )
    return calls.sort("start_ns", -pl.col("duration_ns"), maintain_order=True)


def autograd_pairs(ops: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The forward and the backward op of each sequence number that has both."""
    numbers, forward = sequence_owners(ops, is_backward=False)
    backward_numbers, backward = sequence_owners(ops, is_backward=True)
    forward = forward[np.isin(numbers, backward_numbers)]
    backward = backward[np.isin(backward_numbers, numbers)]
    return taken(ops, np.sort(forward)), taken(ops, np.sort(backward))
