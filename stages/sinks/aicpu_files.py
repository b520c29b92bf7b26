"""The three CSVs of the AI CPU's records, in the vendor's columns."""

import polars as pl

from pipeline.table import Tables
from stages.model.tables.aicpu import AICPU_OPS, INPUT_WAITS, QUEUE_READS
from stages.sinks.vendor_formatting import microseconds, text, timestamp


def aicpu(tables: Tables) -> pl.DataFrame:
    rows = tables[AICPU_OPS]
    return pl.DataFrame(
        {
            "Device_id": rows["device"],
            "Timestamp(us)": timestamp(rows["start_ns"]),
            "Node": text(rows["name"]),
            "Compute_time(us)": microseconds(rows["compute_ns"]),
            "Memcpy_time(us)": microseconds(rows["copy_ns"]),
            "Task_time(us)": microseconds(rows["duration_ns"]),
            "Dispatch_time(us)": microseconds(rows["dispatch_ns"]),
            "Total_time(us)": microseconds(rows["total_ns"]),
            "Stream ID": rows["stream"],
            "Task ID": rows["task_id"],
        }
    )


def dp(tables: Tables) -> pl.DataFrame:
    rows = tables[QUEUE_READS]
    return pl.DataFrame(
        {
            "Device_id": rows["device"],
            "Timestamp(us)": microseconds(rows["time_ns"]),
            "Action": text(rows["action"]),
            "Source": text(rows["source"]),
            "Cached Buffer Size": rows["depth"],
        }
    )


def aicpu_mi(tables: Tables) -> pl.DataFrame:
    rows = tables[INPUT_WAITS]
    return pl.DataFrame(
        {
            "Device_id": rows["device"],
            "Node Name": text(rows["name"]),
            "Start Time(us)": rows["start_us"],
            "End Time(us)": rows["end_us"],
            "Queue Size": rows["depth"],
        }
    )
