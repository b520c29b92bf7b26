"""The tables that torch_npu adds to msprof's database."""

from itertools import chain

import polars as pl

from pipeline.table import TEXT, Tables
from pipeline.windows import Large
from stages.algorithms.intervals import END
from stages.model.tables.host import STEPS
from stages.model.tables.vendor_layout import LINKED_CALLS, LINKED_COLLECTIVES, LINKED_TASKS
from stages.sinks.vendor_layout.database_writer import DatabaseWriter
from stages.sinks.vendor_layout.framework_events import (
    FORWARD_THREAD,
    SEQUENCE,
    autograd_pairs,
    host_ops,
    python_calls,
    queue_slices,
)
from stages.sinks.vendor_layout.vendor_values import global_thread

_OP, _QUEUE, _TRACE = 50001, 50002, 50003
_API_TYPES = {_OP: "op", _QUEUE: "queue", _TRACE: "trace", 50004: "mstx"}


def write_framework_tables(db: DatabaseWriter, large: Large, tables: Tables, pid: int) -> None:
    db.enum("ENUM_API_TYPE", _API_TYPES)
    ops, (enqueues, dequeues) = host_ops(tables, "op", "step"), queue_slices(tables)
    stacks = ops.select(pl.col("call_stack").drop_nulls().unique(maintain_order=True))
    stacks = stacks.with_row_index("chain")
    ops = ops.join(stacks, "call_stack", "left", maintain_order="left")
    ops = ops.with_columns(sequence_number=SEQUENCE, forward_thread=FORWARD_THREAD)
    events = pl.concat(
        [
            enqueues.with_columns(type=_QUEUE),
            dequeues.with_columns(type=_QUEUE),
            ops.with_columns(type=_OP),
            python_calls(tables).with_columns(type=_TRACE),
        ],
        how="diagonal",
    ).with_row_index("id")
    links = _links(events, large, tables)
    db.table("CONNECTION_IDS", links)
    rows = events.select(
        # Text, as in the vendor's files.
        startNs=pl.col("start_ns").cast(pl.String),
        endNs=END.cast(pl.String),
        globalTid=global_thread(pid),
        connectionId=pl.when(pl.col("id").is_in(links["id"].implode())).then("id"),
        name="name",
        sequenceNumber="sequence_number",
        fwdThreadId="forward_thread",
        inputDtypes="input_dtypes",
        inputShapes="input_shapes",
        callchainId="chain",
        type="type",
    )
    db.table("PYTORCH_API", rows)

    frames = stacks.select(id="chain", stack=pl.col("call_stack").cast(pl.String).str.split("\n"))
    frames = frames.explode("stack").with_columns(
        pl.col("stack").cast(TEXT), stackDepth=pl.int_range(pl.len()).over("id")
    )
    db.table("PYTORCH_CALLCHAINS", frames)
    steps = tables[STEPS].filter(pl.col("marked_on") == "host")
    db.table("STEP_TIME", steps.select(id="step", startNs="start_ns", endNs=END))
    collections = host_ops(tables, "gc")
    db.table(
        "GC_RECORD", collections.select(startNs="start_ns", endNs=END, globalTid=global_thread(pid))
    )


def _links(events: pl.DataFrame, large: Large, tables: Tables) -> pl.DataFrame:
    """The connections of each event: to CANN's launches, through the queue, and through autograd.

    The three kinds share a column, so each is numbered past the one before it.
    """
    tasks = large[LINKED_TASKS].frames("op_id", "connection", "op_name")
    sent = pl.concat(
        rows.select("op_id", "connection").drop_nulls()
        for rows in chain(
            (one.drop_nulls("op_name") for one in tasks), [tables[LINKED_COLLECTIVES]]
        )
    )
    last_calls = [one.tail(1) for one in large[LINKED_CALLS].frames("connection")]
    last_call = pl.concat(last_calls).select(pl.col("connection").max()).item() or 0
    sent = sent.filter(pl.col("connection") <= last_call).unique(maintain_order=True)
    parts = [events.select("id", "op_id").join(sent, "op_id", maintain_order="left_right")]
    first = last_call + 1
    paired = pl.concat(autograd_pairs(events))
    for rows, number in ((events.drop_nulls("correlation"), "correlation"), (paired, "sequence")):
        place = pl.col(number).rank("dense").cast(pl.Int64)
        parts.append(rows.select("id", connection=first + place))
        first += rows.height
    links = pl.concat(rows.select("id", connectionId="connection") for rows in parts)
    return links.sort("id", maintain_order=True)
