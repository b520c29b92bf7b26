"""Checks a database's version and tables, and leaves out rows with unusable times."""

import re

import polars as pl

from pipeline.errors import ProfileError
from stages.formats.sqlite_opening import REMEDY
from stages.load.database.table_reader import Database
from stages.model.implausible_times import CaptureSpan, stated_span, within_capture

NEWEST_VERSION = (1, 2)
"""A new major version is a new format. A new minor one may change columns."""
LATEST_NS = 1 << 62

_EVENT_TABLES = ("TASK", "COMMUNICATION_OP", "CANN_API", "PYTORCH_API")
_NEEDED_BY = {
    "TASK": ("COMPUTE_TASK_INFO", "COMMUNICATION_TASK_INFO"),
    "COMPUTE_TASK_INFO": ("TASK_PMU_INFO",),
    "COMMUNICATION_OP": ("COMMUNICATION_TASK_INFO",),
}
"""For a table, those that refer to it. An empty table is not written, so only they can miss it."""
_ACCOUNTED_FOR = {
    *_EVENT_TABLES,
    *("COMPUTE_TASK_INFO", "TASK_PMU_INFO", "AICORE_FREQ"),
    *("COMMUNICATION_TASK_INFO", "COMMUNICATION_SCHEDULE_TASK_INFO"),
    *("STEP_TIME", "GC_RECORD", "CONNECTION_IDS", "PYTORCH_CALLCHAINS"),
    *("OP_MEMORY", "MEMORY_RECORD", "NPU_OP_MEM", "NPU_MEM", "NPU_MODULE_MEM"),
    *("HBM", "DDR", "LLC", "QOS", "HCCS", "PCIE", "NIC", "ROCE", "NETDEV_STATS", "MSTX_EVENTS"),
    *("SAMPLE_PMU_TIMELINE", "CPU_USAGE", "HOST_MEM_USAGE", "HOST_DISK_USAGE"),
    "HOST_NETWORK_USAGE",
    *("STRING_IDS", "META_DATA", "NPU_INFO", "HOST_INFO", "RANK_DEVICE_MAP", "SESSION_TIME_INFO"),
    *("OVERLAP_ANALYSIS", "STATUS_INFO", "CONNECTIONCATS"),
}
"""The tables that are read, and last those that the vendor's tools work out from them."""


def check_schema(database: Database) -> None:
    _check_version(database)
    if not database.has("STRING_IDS"):
        raise ProfileError(
            f"{database.path}: has no table STRING_IDS, so nothing in it has a name. {REMEDY}"
        )
    if not any(map(database.has, _EVENT_TABLES)):
        raise ProfileError(
            f"{database.path}: has none of the tables {', '.join(_EVENT_TABLES)}. {REMEDY}"
        )
    for table, users in _NEEDED_BY.items():
        if not database.has(table) and any(map(database.has, users)):
            database.report_missing(table)
    if not any(map(database.has, ("TASK", *_NEEDED_BY["TASK"]))):
        detail = "There is no table TASK: the capture recorded no work on a device."
        database.problems.note(database.path, "missing_table:TASK", 1, detail)
    elif not database.has("CANN_API"):
        detail = "There is no table CANN_API, so the host's calls and launch times are unknown."
        database.problems.note(database.path, "missing_table:CANN_API", 1, detail)


def note_unread_tables(database: Database) -> None:
    counts = {}
    for table in sorted(database.columns.keys() - _ACCOUNTED_FOR):
        if not table.startswith(("ENUM_", "SQLITE_")):
            try:
                counts[table] = database.count(table)
            except ProfileError as error:  # the tables that are read may still be sound
                database.problems.damage(database.path, "unreadable_file", 1, str(error))
    listed = ", ".join(f"{table:.60} ({count:,})" for table, count in counts.items() if count)
    detail = f"Rows of tables that npuflow does not read: {listed:.2000}."
    database.problems.note(database.path, "unread_tables", sum(counts.values()), detail)


def _check_version(database: Database) -> None:
    stated = database.meta.get("SCHEMA_VERSION")
    if stated is None:  # before 1.0
        return
    known = f"npuflow knows versions up to {NEWEST_VERSION[0]}.{NEWEST_VERSION[1]}"
    found = re.match(r"([0-9]{1,9})\.([0-9]{1,9})", stated)
    if not found or int(found[1]) > NEWEST_VERSION[0]:
        raise ProfileError(
            f"{database.path}: its schema version is {stated:.40}, and {known}. "
            "Export the profile as text, or choose another form of it with `prefer`."
        )
    if (int(found[1]), int(found[2])) > NEWEST_VERSION:
        detail = f"Its schema version is {stated:.40}, and {known}. New columns are not read."
        database.problems.note(database.path, "newer_schema", 1, detail)


def session_span(database: Database) -> CaptureSpan | None:
    times = database.read("SESSION_TIME_INFO", start_ns="startTimeNs", end_ns="endTimeNs")
    return stated_span(times.rows())


def with_valid_times(
    rows: pl.DataFrame, database: Database, may_be_under_way: bool = False
) -> pl.DataFrame:
    """The rows whose `start_ns` and `end_ns` are usable, with `duration_ns`. Counts the others."""
    start, end = pl.col("start_ns"), pl.col("end_ns")
    rows = rows.with_columns(duration_ns=end - start)
    rows = within_capture(
        rows, database.span, database.path, database.problems, may_be_under_way=may_be_under_way
    )
    sound = rows.filter(start > 0, end >= start, end < LATEST_NS)
    detail = "Events with no time, or that end before they start, which are left out."
    database.problems.note(database.path, "no_time", rows.height - sound.height, detail)
    return sound
