"""TASK and COMPUTE_TASK_INFO, as `tasks` and the compute rows of `kernels`."""

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import occurrence
from stages.algorithms.text_columns import each_distinct
from stages.load.database import lost_rows
from stages.load.database.schema_checks import with_valid_times
from stages.load.database.table_reader import Database, string_id
from stages.load.repeated_rows import without_repeats
from stages.load.vendor_spellings import (
    known_ids,
    known_int32,
    plain_formats,
    plain_shapes,
    with_kernel_roles,
)
from stages.model.row_ids_and_steps import finish_tasks
from stages.model.task_roles import copy_or_wait, core_by_type

_ON_CORE = r"^(KERNEL_|AI_CORE$|AI_VECTOR_CORE$|MIX_AI)"
_TENSORS = {
    f"{side}_{ours}": string_id(f"{side}{theirs}")
    for side in ("input", "output")
    for ours, theirs in (("shapes", "Shapes"), ("dtypes", "DataTypes"), ("formats", "Formats"))
}


def read_tasks(database: Database, launches: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Every task, with its `globalTaskId` as `key`. `run` counts a key's graph replays from 0."""
    tasks = database.read(
        "TASK",
        3,
        start_ns="startNs",
        end_ns="endNs",
        key="globalTaskId",
        device="deviceId",
        connection="connectionId",
        runtime_type=string_id("taskType"),
        stream="streamId",
        task_id="taskId",
        context_id="contextId",
        model_id="modelId",
    )
    tasks = with_valid_times(tasks, database, may_be_under_way=True).sort(
        "start_ns", maintain_order=True
    )
    tasks = tasks.with_columns(
        known_ids("stream", "task_id", "context_id", "model_id"),
        known_int32("device").fill_null(0),
        run=_runs(tasks),
    )
    if tasks["run"].max():
        tasks = without_repeats(tasks, database.path, database.problems)
        tasks = tasks.with_columns(run=_runs(tasks))
    replayed = tasks.filter(pl.col("run") == 1)["key"].implode()
    # The call that a replayed task names is the one that built its graph, long before.
    tasks = tasks.with_columns(pl.when(~pl.col("key").is_in(replayed)).then("connection"))
    return finish_tasks(tasks.join(launches, "connection", "left", maintain_order="left"), steps)


def _runs(tasks: pl.DataFrame) -> pl.Series:
    return pl.Series(occurrence(tasks["key"].fill_null(-1).to_numpy()))


def compute_kernels(database: Database, tasks: pl.DataFrame) -> pl.DataFrame:
    """The tasks that have a row of op information, with its name, types and shapes added."""
    described = pl.concat(
        _descriptions(database, table).with_columns(schedules=table != "COMPUTE_TASK_INFO")
        for table in ("COMPUTE_TASK_INFO", "COMMUNICATION_SCHEDULE_TASK_INFO")
    ).unique("key", keep="last")
    kernels = tasks.join(described, "key", maintain_order="left")
    if untimed := described.height - kernels["key"].n_unique():
        detail = (
            "Kernels that were launched but have no time on the device, which are left out. "
            "They did not run within the capture, or else table TASK has lost rows."
        )
        database.problems.note(database.path, "kernels_without_task", untimed, detail)
        lost_rows.check_tasks(database, described["key"], tasks)
    if not database.has("COMPUTE_TASK_INFO") and not database.has("TASK_PMU_INFO"):
        types = tasks["runtime_type"].drop_nulls().unique().cast(pl.String)
        if kernels.is_empty() and types.str.starts_with("KERNEL_").any():
            database.report_missing("COMPUTE_TASK_INFO")
    kernels = kernels.with_columns(
        *(plain_shapes(kernels[c]).alias(c) for c in ("input_shapes", "output_shapes")),
        *(plain_formats(kernels[c]).alias(c) for c in ("input_formats", "output_formats")),
        pl.when(pl.col("block_num") > 0).then(pl.col("block_num", "mix_block_num")),  # 0 at level 0
        hf32=pl.col("hf32") == "YES",
        core=core_by_type(kernels["runtime_type"]),
    )
    kernels = with_kernel_roles(kernels)
    role = pl.when("schedules").then(pl.lit("in_collective", TEXT)).otherwise("role")
    return kernels.with_columns(role=role)


def check_kernels(
    database: Database, tasks: pl.DataFrame, kernels: pl.DataFrame, sub_tasks: pl.DataFrame
) -> None:
    """Count the tasks on a core that nothing describes, and the kernels whose call is missing."""
    if database.has("CANN_API"):
        unlaunched = kernels.filter(pl.col("launch_ns").is_null())
        database.unresolved.add("CANN_API", "TASK.connectionId", unlaunched["connection"])
    if database.has("COMPUTE_TASK_INFO"):
        on_core = each_distinct(tasks["runtime_type"], lambda types: types.str.contains(_ON_CORE))
        explained = pl.col("key").is_in(pl.concat([kernels["key"], sub_tasks["key"]]).implode())
        # A mix kernel's outer record has the task id of the inner one, which has the description.
        same_task = ["device", "stream", "task_id"]
        unexplained = tasks.filter(on_core, ~explained).join(
            tasks.filter(explained).select(same_task), same_task, "anti"
        )
        database.unresolved.add("COMPUTE_TASK_INFO", "TASK.globalTaskId", unexplained["key"])
        lost_rows.check_descriptions(database, unexplained, len(kernels))


def _descriptions(database: Database, table: str) -> pl.DataFrame:
    return database.read(
        table,
        2,
        key="globalTaskId",
        name=string_id("name"),
        op_type=string_id("opType"),
        task_type=string_id("taskType"),
        op_state=string_id("opState"),
        hf32=string_id("hf32Eligible"),
        block_num="blockNum|blockDim",
        mix_block_num="mixBlockNum|mixBlockDim",
        **_TENSORS,
    )


def task_rows(tasks: pl.DataFrame, kernels: pl.DataFrame, transfers: pl.DataFrame) -> pl.DataFrame:
    """Rows of `tasks`. A database lacks a kernel's own name, so a task takes that of its op."""
    ops = kernels.select("key", "name", "task_type", "role").unique("key", keep="first")
    rows = tasks.join(ops, "key", "left", maintain_order="left")
    communicates = pl.col("key").is_in(transfers["key"].implode()) | (
        pl.col("role") == "in_collective"
    )
    return rows.with_columns(
        task_type=pl.coalesce("task_type", "runtime_type"),
        role=pl.when(communicates)
        .then(pl.lit("communication", TEXT))
        .otherwise(pl.coalesce("role", copy_or_wait(rows["runtime_type"])))
        .fill_null(pl.lit("other", TEXT)),
    )
