"""COMMUNICATION_OP and COMMUNICATION_TASK_INFO, as `collectives` and `transfers`."""

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import occurrence
from stages.algorithms.text_columns import each_distinct
from stages.load.ai_cpu_collectives import unlisted
from stages.load.database import lost_rows
from stages.load.database.schema_checks import with_valid_times
from stages.load.database.table_reader import Database, Source, string_id
from stages.load.repeated_rows import without_repeats
from stages.load.vendor_spellings import collective_kernel, known_int32
from stages.model.collective_names import (
    collective_kind,
    collective_sequence,
    group_hash,
    payload_bytes,
)
from stages.model.overlong_kernels import with_collective_overruns_cut
from stages.model.row_ids_and_steps import finish_collectives

_ENUMS = {
    "transport": ("ENUM_HCCL_TRANSPORT_TYPE", "transportType"),
    "link": ("ENUM_HCCL_LINK_TYPE", "linkType"),
    "rdma_type": ("ENUM_HCCL_RDMA_TYPE", "rdmaType"),
}


def read_sub_tasks(database: Database, in_full: bool) -> pl.DataFrame:
    """Each link-level task's `key` and its collective's `op` id. With `in_full`, what it moved."""
    columns: dict[str, Source] = {"key": "globalTaskId", "op": "opId"}
    if in_full:
        columns |= {ours: theirs for ours, (_, theirs) in _ENUMS.items()}
        columns |= {"name": string_id("taskType"), "plane": "planeId", "is_master": "isMaster"}
        columns |= {"source": "srcRank", "target": "dstRank", "size_bytes": "size"}
    return database.read("COMMUNICATION_TASK_INFO", 2, **columns).drop_nulls("key")


def read_collectives(
    database: Database,
    sub_tasks: pl.DataFrame,
    tasks: pl.DataFrame,
    launches: pl.DataFrame,
    steps: pl.DataFrame,
) -> pl.DataFrame:
    """Rows of `collectives`, with the database's id of each as `op`, and no `kernel_id` yet."""
    rows = database.read(
        "COMMUNICATION_OP",
        3,
        start_ns="startNs",
        end_ns="endNs",
        name=string_id("opName"),
        op="opId",
        device="deviceId",
        connection="connectionId",
        group=string_id("groupName"),
        op_type=string_id("opType"),
        dtype="dataType",
        count="count",
        algorithm=string_id("algType"),
        retried="retry",
    )
    if database.has("COMMUNICATION_OP", "opId"):
        database.unresolved.check(
            "COMMUNICATION_OP", "COMMUNICATION_TASK_INFO.opId", sub_tasks["op"], rows["op"]
        )
        lost_rows.check_collectives(database, sub_tasks, tasks, rows["op"])
    rows = without_repeats(with_valid_times(rows, database), database.path, database.problems)
    # Older versions name no device: it is that of the collective's tasks.
    own = sub_tasks.select("op", "key").unique("op", keep="first")
    own = own.join(tasks.filter(run=0).select("key", "model_id", task_device="device"), "key")
    rows = rows.join(own.drop("key"), "op", "left", maintain_order="left")
    name, count = pl.col("name"), pl.col("count")
    rows = rows.with_columns(
        pl.coalesce(
            known_int32("device"), "task_device", pl.lit(tasks["device"].min() or 0, pl.Int32)
        ),
        pl.when(pl.len().over("connection") == 1).then("connection"),
        pl.when(count.is_between(0, 1 << 56)).then(count),
        group=each_distinct(rows["group"], _hashes),
        dtype=database.enum("ENUM_HCCL_DATA_TYPE", rows["dtype"], "COMMUNICATION_OP.dataType"),
        kind=collective_kind(name),
        sequence=collective_sequence(name),
        retried=pl.col("retried") != 0,
    )
    rows = rows.with_columns(size_bytes=payload_bytes(count, pl.col("dtype")))
    rows = with_collective_overruns_cut(rows, database.path, database.problems)
    rows = rows.join(launches, "connection", "left", maintain_order="left")
    return finish_collectives(rows, steps)


def _hashes(names: pl.Series) -> pl.Series:
    """The hash of each group name. Digits are a hash already: the exporter knew no name."""
    return pl.Series([name if name.isdigit() else group_hash(name) for name in names], dtype=TEXT)


def as_kernels(collectives: pl.DataFrame) -> pl.DataFrame:
    shared = ("device", "step", "name", "op_type", "start_ns", "duration_ns", "launch_ns", "op_id")
    return collectives.select(
        *shared, "model_id", "collective_id", unlisted(collectives), **collective_kernel()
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
        known_int32("plane", "source", "target"),
        is_master=pl.col("is_master") != 0,
        size_bytes=pl.when(pl.col("size_bytes") >= 0).then("size_bytes"),
    )
