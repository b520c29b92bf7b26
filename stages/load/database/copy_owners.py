"""Finds the framework op that asked for each copy. A database links only kernels to their ops."""

import polars as pl

from pipeline.spilled import Spilled
from stages.algorithms.arrays import nullable
from stages.algorithms.nesting import holder_rows
from stages.load.database.api_tables import QUEUE_MARK, THREAD
from stages.load.database.table_reader import Database


def with_copy_owners(
    database: Database, tasks: pl.DataFrame, all_calls: Spilled, all_ops: Spilled
) -> pl.DataFrame:
    """Fill in the `op_id` of the copies in `tasks`: the op that was open when the copy's call was
    made, or when it was queued if the task queue made it."""
    is_unowned = (pl.col("role") == "copy") & pl.col("op_id").is_null()
    wanted = tasks.filter(is_unowned).select("connection").filter(pl.col("connection") >= 0)
    ops = all_ops.read("kind", "op_id", "thread", "start_ns", "duration_ns").filter(kind="op")
    if wanted.is_empty() or ops.is_empty():
        return tasks
    calls = all_calls.read("connection", "thread", "start_ns")
    calls = calls.join(wanted, "connection", "semi").unique("connection", keep="first")
    jobs = _queued_jobs(database)
    job = jobs[nullable(holder_rows(jobs, calls["thread"], calls["start_ns"]))]
    threads = job["queued_on"].fill_null(calls["thread"])
    times = job["queued_ns"].fill_null(calls["start_ns"])
    owners = calls.select(
        "connection", owner=ops["op_id"].gather(nullable(holder_rows(ops, threads, times)))
    )
    return tasks.join(owners, "connection", "left", maintain_order="left").with_columns(
        op_id=pl.when(is_unowned).then("owner").otherwise("op_id")
    )


def _queued_jobs(database: Database) -> pl.DataFrame:
    """When and on which thread each job of the task queue ran, and where it was queued.

    A job has two marks with one connection id: the earlier is its enqueue, the later its dequeue.
    """
    where = f"type = {QUEUE_MARK}" if database.has("PYTORCH_API", "type") else "0"
    marks = database.read(
        "PYTORCH_API",
        0,
        where,
        start_ns="startNs",
        end_ns="endNs",
        thread="globalTid",
        link="connectionId",
    )
    links = database.read("CONNECTION_IDS", 0, link="id", connection="connectionId")
    marks = marks.drop_nulls().with_columns(THREAD).join(links, "link").sort("start_ns")
    is_enqueue = pl.col("connection").is_first_distinct()
    enqueues = marks.filter(is_enqueue).select(
        "connection", queued_on="thread", queued_ns="start_ns"
    )
    dequeues = marks.filter(~is_enqueue, pl.col("end_ns") >= pl.col("start_ns"))
    return dequeues.join(enqueues, "connection").with_columns(
        duration_ns=pl.col("end_ns") - pl.col("start_ns")
    )
