"""Finds a table that lacks many rows, where another table shows that it had them."""

import polars as pl

from stages.formats.sqlite_opening import REMEDY
from stages.load.database.table_reader import Database
from stages.model.lost_records import if_many


def check_tasks(database: Database, described: pl.Series, tasks: pl.DataFrame) -> None:
    """Report rows that are lost from TASK.

    A described kernel with no task may never have run. It did run if it has counters.

    A collective's times are those of its tasks, so one after the last task shows a loss too.
    """
    untimed = described.filter(~described.is_in(tasks["key"].implode()))
    timed = len(described) - len(untimed)
    if tasks.is_empty() or not if_many(len(untimed), timed):
        return
    measured = database.read("TASK_PMU_INFO", key="globalTaskId")["key"]
    lost = if_many(int(untimed.is_in(measured.implode()).sum()), timed)
    starts = database.read("COMMUNICATION_OP", start_ns="startNs")["start_ns"]
    if not lost and (starts > tasks["end_ns"].max()).any():
        lost = len(untimed)
    _report(database, "TASK", lost, "kernels that ran")


def check_descriptions(database: Database, undescribed: pl.DataFrame, kernels: int) -> None:
    """Report rows that are lost from COMPUTE_TASK_INFO.

    The host describes each kernel whose launch it records, except those of the LCCL library.
    """
    launched = undescribed.filter(pl.col("launch_ns").is_not_null())["connection"]
    if not if_many(len(launched), kernels):
        return
    if database.has("CANN_API", "name"):
        of_lccl = "name IN (SELECT id FROM STRING_IDS WHERE value GLOB 'Lccl*')"
        calls = database.read("CANN_API", 1, of_lccl, connection="connectionId")
        launched = launched.filter(~launched.is_in(calls["connection"].implode()))
    _report(database, "COMPUTE_TASK_INFO", if_many(len(launched), kernels), "kernels that ran")


def check_collectives(
    database: Database, sub_tasks: pl.DataFrame, tasks: pl.DataFrame, listed: pl.Series
) -> None:
    """`listed` has the ids in COMMUNICATION_OP. A collective whose tasks ran should be there."""
    orphans = sub_tasks.filter(pl.col("op") >= 0, ~pl.col("op").is_in(listed.implode()))
    if len(orphans):
        lost = orphans.join(tasks, "key", "semi")["op"].n_unique()
        _report(database, "COMMUNICATION_OP", if_many(lost, len(listed)), "collectives that ran")


def _report(database: Database, table: str, lost: int, what: str) -> None:
    detail = f"Table {table} lacks {what}, so they are left out. {REMEDY}"
    database.problems.damage(database.path, f"lost_records:{table}", lost, detail)
