"""The ranges and marks of mstx, in the timeline and in the database."""

import polars as pl

from pipeline.table import Tables
from stages.algorithms.intervals import END
from stages.formats.cann_records import NONE_32
from stages.model.marked_ranges import MSTX_EVENTS, NO_DOMAIN
from stages.model.tables.ranges import MARKED_RANGES
from stages.model.tables.vendor_layout import CAPTURE
from stages.sinks.vendor_formatting import MISSING
from stages.sinks.vendor_layout.database_writer import DatabaseWriter
from stages.sinks.vendor_layout.device_timeline import (
    HARDWARE,
    STREAM_AND_TASK,
    STREAM_NAME,
    THREAD_NAME,
)
from stages.sinks.vendor_layout.trace_writer import Fields, Lane, TraceWriter
from stages.sinks.vendor_layout.vendor_values import global_thread, id_or_none, text_or, word

MSTX_NEEDS = (MARKED_RANGES, CAPTURE)

_FIRST_CONNECTION = 4_000_000_000
"""The connections of mstx are numbered from here, past those of CANN's calls."""
_CONNECTION = pl.col("message_id") + _FIRST_CONNECTION
_IS_MSTX = pl.col("mark_id").is_not_null()


def _sides(tables: Tables) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The messages of the host, and their runs on the devices."""
    rows = tables[MARKED_RANGES].with_columns(text_or("name", ""), text_or("domain", NO_DOMAIN))
    runs = rows.drop_nulls("device_duration_ns").with_columns(
        start_ns="device_start_ns", duration_ns="device_duration_ns"
    )
    return rows.filter(pl.col("message_id").is_first_distinct()).drop("device"), runs


def write_mstx_lanes(writer: TraceWriter, tables: Tables) -> None:
    if tables[MARKED_RANGES].is_empty():
        return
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


def write_mstx_tables(db: DatabaseWriter, tables: Tables, pid: int) -> None:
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
