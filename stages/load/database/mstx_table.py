"""MSTX_EVENTS, as `marked_ranges`. A range's run on a device is a task with its connection id."""

import polars as pl

from pipeline.table import TEXT
from stages.load.database.api_tables import THREAD
from stages.load.database.schema_checks import with_valid_times
from stages.load.database.table_reader import Database, string_id
from stages.load.vendor_spellings import NO_ID, known_int32
from stages.model.marked_ranges import IS_MARK, MSTX_EVENTS, marked_ranges, numbered_messages
from stages.model.tables.ranges import MARKED_RANGES


def read_marked_ranges(database: Database) -> pl.DataFrame:
    if not database.has("MSTX_EVENTS"):
        return MARKED_RANGES.empty()
    rows = database.read(
        "MSTX_EVENTS",
        3,
        start_ns="startNs",
        end_ns="endNs",
        name=string_id("message"),
        event="eventType",
        thread="globalTid",
        domain=string_id("domainId"),
        connection="connectionId",
    )
    event = pl.col("event").replace_strict(MSTX_EVENTS, default=None, return_dtype=TEXT)
    end = pl.when(IS_MARK).then("start_ns").otherwise("end_ns")
    rows = rows.with_columns(THREAD, event).with_columns(end_ns=end)
    messages = numbered_messages(with_valid_times(rows, database))
    owners = messages.select("connection", "message_id").filter(
        pl.col("connection") >= 0, pl.col("connection") != NO_ID
    )
    if owners.is_empty() or not database.has("TASK", "connectionId"):
        return marked_ranges(messages)
    runs = database.read(
        "TASK",
        2,
        "connectionId IN (SELECT connectionId FROM MSTX_EVENTS)",
        device_start_ns="startNs",
        end_ns="endNs",
        connection="connectionId",
        device="deviceId",
        stream="streamId",
        task_id="taskId",
    )
    start, end = pl.col("device_start_ns"), pl.col("end_ns")
    runs = runs.filter(start > 0, end >= start).join(
        owners.unique("connection", keep="first"), "connection"
    )
    runs = runs.with_columns(known_int32("device"), device_duration_ns=end - start)
    return marked_ranges(messages, runs.sort(start))
