"""The `Python` lane of `trace_view.json`, and its arrows to the device."""

import polars as pl

from pipeline.table import Tables
from stages.algorithms.arrays import nullable
from stages.algorithms.nesting import parent_rows
from stages.algorithms.text_columns import each_distinct
from stages.model.host_ops import MODULE_PREFIX
from stages.sinks.vendor_layout.device_timeline import THREAD_NAME
from stages.sinks.vendor_layout.framework_events import (
    FORWARD_THREAD,
    SEQUENCE,
    autograd_pairs,
    host_ops,
    on_lines,
    python_calls,
    queue_slices,
)
from stages.sinks.vendor_layout.trace_writer import Lane, TraceWriter

_GARBAGE_COLLECTION = Lane("Python GC", 1, "CPU")
_OPTIONAL = {"Input Dims": "input_shapes", "Input type": "input_dtypes", "Call stack": "call_stack"}


def write_framework_lanes(writer: TraceWriter, tables: Tables, sent: pl.DataFrame) -> None:
    """`sent` has the device's slices that an op may have sent, as `write_device_lanes` gives."""
    ops, calls, enqueues, dequeues = every = [
        rows.with_columns(pid=pl.lit(writer.pid, pl.Int64), tid="thread")
        for rows in (host_ops(tables, "op", "step"), python_calls(tables), *queue_slices(tables))
    ]
    threads = pl.concat(rows.select("pid", "tid") for rows in every)
    if threads.height:
        writer.process(writer.pid, "Python", "CPU", 0)
    writer.threads(threads, THREAD_NAME)
    _ops(writer, ops)
    for rows, phase, category in ((enqueues, "s", "enqueue"), (dequeues, "f", "dequeue")):
        writer.slices(rows, {"correlation_id": "correlation"}, pl.lit(category))
        name = pl.lit("enqueue_to_dequeue")
        writer.flows(rows, phase, "async_task_queue", name, pl.col("correlation"))
    for rows, phase in zip(autograd_pairs(ops), "sf", strict=True):
        writer.flows(rows, phase, "fwdbwd", pl.lit("fwdbwd"), pl.col("sequence"))
    calls = calls.with_row_index().with_columns(parent=nullable(parent_rows(calls)))
    ids, of_python = {"Python id": "index", "Python parent id": "parent"}, pl.lit("python_function")
    calls = calls.with_columns(module=each_distinct(calls["name"], _module_numbers))
    writer.slices(calls.filter(pl.col("module").is_null()), ids, of_python)
    writer.slices(calls.drop_nulls("module"), {**ids, "Python module id": "module"}, of_python)
    _arrows_to_device(writer, ops, sent)

    collections = writer.placed(host_ops(tables, "gc"), _GARBAGE_COLLECTION, "thread")
    writer.threads(collections, THREAD_NAME)
    writer.slices(collections, {}, pl.lit("GC"))


def _module_numbers(names: pl.Series) -> pl.Series:
    return names.str.extract(rf"^{MODULE_PREFIX}.*_(\d+)$").cast(pl.Int64, strict=False)


def _ops(writer: TraceWriter, ops: pl.DataFrame) -> None:
    """An op has only the arguments that were recorded, so each combination is written apart."""
    ops = ops.with_columns(
        input_shapes=on_lines(ops["input_shapes"], ";"),
        input_dtypes=on_lines(ops["input_dtypes"], ";"),
        call_stack=on_lines(ops["call_stack"], "\n"),
        **{key: pl.col(column).is_not_null() for key, column in _OPTIONAL.items()},
    )
    for alike in ops.partition_by(*_OPTIONAL):
        recorded = {key: column for key, column in _OPTIONAL.items() if alike[key][0]}
        args = {"Sequence number": SEQUENCE, "Fwd thread id": FORWARD_THREAD}
        writer.slices(alike, {**args, **recorded}, pl.lit("cpu_op"))


def _arrows_to_device(writer: TraceWriter, ops: pl.DataFrame, sent: pl.DataFrame) -> None:
    starts = ops.select("op_id", op_pid="pid", op_tid="tid", op_start_ns="start_ns")
    ends = sent.join(starts, "op_id", maintain_order="left").sort("start_ns", maintain_order=True)
    # An arrow's id is its task's start. Of tasks that start together, the later get the next ones.
    place = pl.int_range(pl.len())
    ends = ends.with_columns(id=(pl.col("start_ns") - place).cum_max() + place)
    starts = ends.with_columns(pid="op_pid", tid="op_tid", start_ns="op_start_ns")
    for rows, phase in ((starts, "s"), (ends, "f")):
        writer.flows(rows, phase, "async_npu", pl.lit("torch_to_npu"), pl.col("id"))
