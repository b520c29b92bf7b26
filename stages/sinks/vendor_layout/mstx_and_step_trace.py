"""What a program or a graph marked, in the timeline and the database: mstx, and the step trace."""

import polars as pl

from pipeline.table import Tables
from stages.algorithms.intervals import END
from stages.assemble.graph_iterations import ITERATION, all_reduces, iterations, whole_iterations
from stages.formats.cann_records import NONE_32
from stages.model.marked_ranges import MSTX_EVENTS
from stages.model.tables.ranges import MARKED_RANGES
from stages.model.tables.raw import SELECTED_MARKS
from stages.model.tables.vendor_layout import CAPTURE
from stages.sinks.vendor_formatting import MISSING
from stages.sinks.vendor_layout.database_writer import DatabaseWriter
from stages.sinks.vendor_layout.device_timeline import (
    HARDWARE,
    STREAM_AND_TASK,
    STREAM_NAME,
    THREAD_NAME,
)
from stages.sinks.vendor_layout.trace_writer import (
    Fields,
    Lane,
    TraceWriter,
    json_object,
    timestamp,
)
from stages.sinks.vendor_layout.vendor_values import global_thread, id_or_none, text_or, word

MARK_NEEDS = (MARKED_RANGES, SELECTED_MARKS, CAPTURE)

_FIRST_CONNECTION = 4_000_000_000
"""The connections of mstx are numbered from here, past those of CANN's calls."""
_FIRST_STEP_THREAD = 70_000
_CONNECTION = pl.col("message_id") + _FIRST_CONNECTION
_IS_MSTX = pl.col("mark_id").is_not_null()


def _sides(tables: Tables) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The messages of the host, and their runs on the devices."""
    rows = tables[MARKED_RANGES].with_columns(text_or("name", ""), text_or("domain", "invalid"))
    runs = rows.drop_nulls("device_duration_ns").with_columns(
        start_ns="device_start_ns", duration_ns="device_duration_ns"
    )
    return rows.filter(pl.col("message_id").is_first_distinct()).drop("device"), runs


def write_mark_lanes(writer: TraceWriter, tables: Tables) -> None:
    if tables[MARKED_RANGES].height:
        _ranges(writer, tables)
    if tables[SELECTED_MARKS].height:
        _step_trace(writer, tables[SELECTED_MARKS])


def _ranges(writer: TraceWriter, tables: Tables) -> None:
    messages, runs = _sides(tables)
    process = Lane(tables[CAPTURE]["process_name"].item() or MISSING, 6, "CPU")
    messages = writer.placed(messages, process, "thread")
    writer.threads(messages, THREAD_NAME)
    writer.slices(messages.filter(_IS_MSTX), {"event_type": "event", "domain": "domain"})
    of_old_api: Fields = {
        "Category": pl.col("category").cast(pl.String),
        "Payload_type": "payload_type",
        "Payload_value": "payload",
        "Message_type": "message_type",
        "event_type": "event",
    }
    writer.slices(messages.filter(~_IS_MSTX), of_old_api)
    runs = writer.placed(runs, HARDWARE, "stream")
    writer.threads(runs, STREAM_NAME)
    writer.slices(runs, STREAM_AND_TASK)
    flow_id = _CONNECTION.cast(pl.String)
    for rows, phase in ((messages.filter(_IS_MSTX), "s"), (runs, "f")):
        writer.flows(rows, phase, "MsTx", "MsTx_" + flow_id, flow_id)


def write_mark_tables(db: DatabaseWriter, tables: Tables, pid: int) -> None:
    messages, runs = _sides(tables)
    numbers = {name: number for number, name in MSTX_EVENTS.items()}
    rows = messages.select(
        startNs="start_ns",
        endNs=END,
        eventType=pl.col("event").cast(pl.String).replace_strict(numbers, return_dtype=pl.Int64),
        rangeId=NONE_32,
        category=id_or_none("category"),
        message="name",
        globalTid=global_thread(pid),
        endGlobalTid=global_thread(pid),
        domainId="domain",
        connectionId=pl.when(_IS_MSTX).then(_CONNECTION).otherwise(NONE_32),
    )
    db.table("MSTX_EVENTS", rows)
    rows = runs.select(
        startNs="start_ns",
        endNs=END,
        deviceId="device",
        connectionId=_CONNECTION,
        globalTaskId=_CONNECTION,
        globalPid=pid,
        taskType=word("MsTx"),
        contextId=NONE_32,
        streamId="stream",
        taskId="task_id",
        modelId=NONE_32,
    )
    db.table("TASK", rows)


def _step_trace(writer: TraceWriter, marks: pl.DataFrame) -> None:
    """Each graph has a thread beside the streams, with its iterations and their parts."""
    thread = (pl.col("model_id") % (1 << 32) + _FIRST_STEP_THREAD) % (1 << 32)
    rows = iterations(marks)
    unmarked = whole_iterations(marks).join(
        rows, [*ITERATION, "end_ns"], "anti", maintain_order="left"
    )
    rows = writer.placed(pl.concat([rows, unmarked], how="diagonal"), HARDWARE, thread)
    writer.threads(rows, pl.format("Step Trace(Model ID:{})", pl.col("model_id") % (1 << 32)))
    number = {"Iteration ID": pl.col("iteration")}
    forward, backward_end, end = (
        {key: timestamp(pl.col(column)).cast(pl.String).fill_null(MISSING)}
        for key, column in (
            ("FP Start", "forward_ns"),
            ("BP End", "backward_end_ns"),
            ("Iteration End", "end_ns"),
        )
    )
    whole = rows.drop_nulls(["forward_ns", "backward_end_ns"])
    for own, name, kind, first, last, times in (
        (rows, "Iteration", "Iteration Time", "start_ns", "end_ns", forward | backward_end | end),
        (
            whole,
            "FP_BP Time",
            "FP_BP Time",
            "forward_ns",
            "backward_end_ns",
            forward | backward_end,
        ),
        (
            whole,
            "Iteration Refresh",
            "Iteration Refresh",
            "backward_end_ns",
            "end_ns",
            backward_end | end,
        ),
    ):
        own = own.with_columns(
            name=pl.format(name + " {}", "iteration"),
            start_ns=first,
            duration_ns=pl.col(last) - pl.col(first),
        )
        length = {f"{kind}(us)": pl.col("duration_ns") / 1000}
        writer.slices(own, number | times | length, pl.lit(kind))
    if whole.height:
        _input_waits(writer, whole)
    if rows["forward_ns"].count():
        _all_reduces(writer, writer.placed(all_reduces(marks), HARDWARE, thread))


def _input_waits(writer: TraceWriter, passes: pl.DataFrame) -> None:
    """An arrow from the end of each backward pass to the start of the next forward pass."""
    wait_ns, iteration = pl.col("input_wait_ns").fill_null(0), pl.col("iteration")
    for phase, number, time, args in (
        ("t", iteration - 1, pl.col("forward_ns"), {"Iteration ID": iteration}),
        (
            "s",
            iteration,
            pl.col("backward_end_ns") + wait_ns // 2,
            {"Data_aug Bound(us)": wait_ns / 1000},
        ),
    ):
        fields: Fields = {
            "name": pl.format("Data_aug Bound {}", number),
            "pid": "pid",
            "tid": "tid",
            "ph": pl.lit(phase),
            "cat": pl.lit("Data_aug Bound"),
            "id": pl.format("Data_aug Bound {}_{}", "pid", "tid"),
            "ts": timestamp(time),
            "args": json_object(args),
        }
        writer.events(passes, fields)


def _all_reduces(writer: TraceWriter, rows: pl.DataFrame) -> None:
    rows = rows.drop_nulls("duration_ns").sort("device", "end_ns", maintain_order=True)
    rows = rows.with_columns(name=pl.format("Reduce_{}_{}", "iteration", pl.int_range(pl.len())))
    args = {
        "Iteration ID": pl.col("iteration"),
        "Reduce Start": pl.col("start_ns").cast(pl.String),
        "Reduce End": END.cast(pl.String),
    }
    writer.slices(rows, args, pl.lit("Reduce"))
