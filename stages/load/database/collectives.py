"""Collectives and their link-level tasks."""

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import occurrence
from stages.algorithms.text_columns import each_distinct
from stages.load.database.checks import small, timed
from stages.load.database.reader import Database, named
from stages.model.collective_names import (
    collective_kind,
    collective_sequence,
    group_hash,
    payload_bytes,
)
from stages.model.finish_rows import finish_collectives

_ENUMS = {
    "transport": ("ENUM_HCCL_TRANSPORT_TYPE", "transportType"),
    "link": ("ENUM_HCCL_LINK_TYPE", "linkType"),
    "rdma_type": ("ENUM_HCCL_RDMA_TYPE", "rdmaType"),
}


def read_sub_tasks(database: Database, in_full: bool) -> pl.DataFrame:
    """Which task is part of which collective, and `in_full` what it did."""
    more = {
        "name": named("taskType"),
        "plane": "planeId",
        "is_master": "isMaster",
        "source": "srcRank",
        "target": "dstRank",
        "transport": "transportType",
        "link": "linkType",
        "rdma_type": "rdmaType",
        "size_bytes": "size",
    }
    columns = {"key": "globalTaskId", "op": "opId", **(more if in_full else {})}
    return database.read("COMMUNICATION_TASK_INFO", 2, **columns).drop_nulls("key")


def read_collectives(
    database: Database,
    sub_tasks: pl.DataFrame,
    tasks: pl.DataFrame,
    launches: pl.DataFrame,
    steps: pl.DataFrame,
) -> pl.DataFrame:
    """`collectives` with each one's `op`, and with no `kernel_id` yet."""
    rows = database.read(
        "COMMUNICATION_OP",
        3,
        start_ns="startNs",
        end_ns="endNs",
        name=named("opName"),
        op="opId",
        device="deviceId",
        connection="connectionId",
        group=named("groupName"),
        op_type=named("opType"),
        dtype="dataType",
        count="count",
        algorithm=named("algType"),
        retried="retry",
    )
    if database.has("COMMUNICATION_OP", "opId"):
        database.unresolved.check(
            "COMMUNICATION_OP", "COMMUNICATION_TASK_INFO.opId", sub_tasks["op"], rows["op"]
        )
    rows = timed(rows, database)
    # Older versions name no device: it is that of the collective's tasks.
    own = sub_tasks.select("op", "key").unique("op", keep="first")
    own = own.join(tasks.filter(run=0).select("key", "model_id", task_device="device"), "key")
    rows = rows.join(own.drop("key"), "op", "left", maintain_order="left")
    name, count = pl.col("name"), pl.col("count")
    rows = rows.with_columns(
        pl.coalesce(small("device"), "task_device", pl.lit(tasks["device"].min() or 0, pl.Int32)),
        pl.when(pl.len().over("connection") == 1).then("connection"),
        pl.when(count.is_between(0, 1 << 56)).then(count),
        group=each_distinct(rows["group"], _hashes),
        dtype=database.enum("ENUM_HCCL_DATA_TYPE", rows["dtype"], "COMMUNICATION_OP.dataType"),
        kind=collective_kind(name),
        sequence=collective_sequence(name),
        retried=pl.col("retried") != 0,
    )
    rows = rows.with_columns(size_bytes=payload_bytes(count, pl.col("dtype")))
    rows = rows.join(launches, "connection", "left", maintain_order="left")
    return finish_collectives(rows, steps)


def _hashes(names: pl.Series) -> pl.Series:
    """Where the vendor did not know a group's name, it wrote the hash."""
    return pl.Series([name if name.isdigit() else group_hash(name) for name in names], dtype=TEXT)


def as_kernels(collectives: pl.DataFrame) -> pl.DataFrame:
    shared = ("device", "step", "name", "op_type", "start_ns", "duration_ns", "launch_ns", "op_id")
    return collectives.select(*shared, "model_id", "collective_id").with_columns(
        task_type=pl.lit("COMMUNICATION", TEXT), role=pl.lit("collective", TEXT)
    )


def transfer_rows(
    database: Database, sub_tasks: pl.DataFrame, tasks: pl.DataFrame, collectives: pl.DataFrame
) -> pl.DataFrame:
    owners = collectives.select("op", "collective_id", "step", began_ns="start_ns")
    rows = sub_tasks.join(owners.unique("op", keep="first"), "op", "left", maintain_order="left")
    # Each replay of a graph has its own row for a task, and its own collective.
    rows = rows.sort("began_ns", maintain_order=True)
    rows = rows.with_columns(run=occurrence(rows["key"].to_numpy()))
    times = tasks.select("key", "run", "device", "start_ns", "duration_ns")
    found = times.join(rows, ["key", "run"], maintain_order="left")
    detail = "Tasks of collectives that have no time on the device, which are left out."
    database.problems.note(database.path, "transfers_without_task", len(rows) - len(found), detail)
    return found.with_columns(
        *(
            database.enum(table, found[ours], f"COMMUNICATION_TASK_INFO.{theirs}")
            for ours, (table, theirs) in _ENUMS.items()
        ),
        small("plane", "source", "target"),
        is_master=pl.col("is_master") != 0,
        size_bytes=pl.when(pl.col("size_bytes") >= 0).then("size_bytes"),
    )
