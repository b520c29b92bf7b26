"""Makes the kernels, which are the rows of the op summary, and the table `tasks`."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.stage import Options
from pipeline.table import TEXT, Tables
from stages.algorithms.arrays import Flags, Ints, count, find, nullable, order_by
from stages.assemble.match_tasks import with_keys, with_origins
from stages.model.dump_metadata import device_info, dump_info
from stages.model.tables import raw
from stages.model.tables.aicpu import AICPU_TASKS
from stages.model.tables.device import TASKS
from stages.model.tables.host import STEPS
from stages.model.task_keys import task_keys
from stages.model.task_roles import copy_or_wait, core_by_type, hidden_in_summary

_DAMAGE = (raw.DECODE_DAMAGE, raw.LAUNCH_DAMAGE, raw.MATCH_DAMAGE)
CHECK_NEEDS = (raw.JOINED_KERNELS, raw.MATCH_COUNTS, raw.DUMP_INFO, *_DAMAGE)
LAUNCH_COLUMNS_OF_TASKS = (
    *("kernel", "task_type", "runtime_type", "serves_collective"),
    *("model_id", "step", "op_id", "launch_ns"),
)
_IDS = {"task_id": pl.col("task"), "context_id": pl.when(pl.col("context") >= 0).then("context")}


def _text(value: str) -> pl.Expr:
    return pl.lit(value, TEXT)


def in_capture(tasks: pl.DataFrame, begin_ns: int) -> Flags:
    ends = tasks["start_ns"].to_numpy() + tasks["duration_ns"].to_numpy()
    return np.asarray(ends >= begin_ns)


def _for_collective(tasks: pl.DataFrame, tables: Tables) -> pl.Series:
    """Whether the AI CPU ran or issued each task for a collective."""
    by_launch = tasks["serves_collective"].fill_null(False)
    if tables[AICPU_TASKS].is_empty():
        return by_launch
    return by_launch | with_keys(tasks)["key"].is_in(tables[AICPU_TASKS]["key"].implode())


def list_kernels(tables: Tables, options: Options, context: Context) -> Tables:
    device = device_info(tables, context.device)
    runs, matched = tables[raw.COLLECTIVE_RUNS], tables[raw.MATCHED_TASKS]
    is_op, inside = matched["is_op"].to_numpy(), in_capture(matched, device.begin_ns)
    ops = matched.filter(is_op & inside)
    ops = with_origins(ops.hstack(tables[raw.LAUNCHES][ops["launch"]]), tables[STEPS])
    ops = with_blocks(ops, tables[raw.BATCHED_BLOCKS])
    if ops["task_type"].has_nulls():  # level 0
        cores = (core_by_type(ops[name]) for name in ("device_type", "runtime_type"))
        ops = ops.with_columns(core=pl.coalesce(cores))

    is_communication = (ops["task_type"] == "COMMUNICATION").fill_null(False)
    hidden = hidden_in_summary(ops)
    in_collective = (pl.col("collective") >= 0) | is_communication | _for_collective(ops, tables)
    role = pl.when(in_collective).then(_text("in_collective")).otherwise(_text("compute"))
    shown = raw.JOINED_KERNELS.conform(ops.with_columns(**_IDS, role=role))
    whole = runs.drop("stream").with_columns(
        task_type=_text("COMMUNICATION"), role=_text("collective")
    )
    rows = np.flatnonzero(np.append(~hidden.to_numpy(), np.ones(runs.height, bool)))
    rows = rows[order_by(np.append(ops["start_ns"].to_numpy(), runs["start_ns"].to_numpy())[rows])]
    kernel_ids = np.full(ops.height + runs.height, -1)
    kernel_ids[rows] = np.arange(len(rows))
    kernels = _merged(shown, raw.JOINED_KERNELS.conform(whole), rows)

    detail = "skipped: tasks from before the capture began."
    context.problems.note(device.folder, "before_capture", count(~inside), detail)
    context.count("with_op", ops.height)
    has_shapes = ops["input_shapes"].is_not_null() | ops["output_shapes"].is_not_null()
    context.count("with_shapes", int(has_shapes.sum()))
    common = ("device", "step", "start_ns", "op_type", "task_type")
    timed = [
        ops.select(*common, exact_ns="exact_duration", is_collective=False),
        whole.filter(pl.col("unlisted").is_null()).select(
            *common, exact_ns="exact_duration", is_collective=True
        ),
    ]
    return {
        raw.JOINED_KERNELS: kernels.with_columns(kernel_id=np.arange(len(rows))),
        raw.OP_TASKS: raw.OP_TASKS.conform(
            ops.with_columns(kernel_id=nullable(kernel_ids[: ops.height]))
        ),
        raw.OP_DURATIONS: raw.OP_DURATIONS.conform(
            pl.concat(timed).filter(pl.col("start_ns") >= device.begin_ns)
        ),
    }


def _merged(many: pl.DataFrame, few: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """The same as `pl.concat([many, few])[rows]`, but it copies each column once and not twice.

    `rows` must keep the rows of `many` in their order.
    """
    places = np.flatnonzero(rows >= many.height)
    if not len(places) and len(rows) == many.height:
        return many
    own, few = nullable(np.where(rows < many.height, rows, -1)), few[rows[places] - many.height]

    def column(name: str) -> pl.Series:
        if many[name].null_count() == many.height and few[name].null_count() == few.height:
            return many[name].clear(len(rows))
        return many[name][own].scatter(places, few[name])

    return pl.DataFrame([column(name) for name in many.columns])


def with_blocks(ops: pl.DataFrame, chosen: pl.DataFrame) -> pl.DataFrame:
    """Block counts that the device chose override the host's. A count of 0 becomes null."""
    names = ("block_num", "mix_block_num")
    if chosen.height:
        stream, task, batch = (ops[name].to_numpy() for name in ("logged_stream", "task", "batch"))
        rows = nullable(find(chosen["key"].to_numpy(), task_keys(stream, task, -1, batch)))
        ops = ops.with_columns(chosen[name].gather(rows).fill_null(ops[name]) for name in names)
    if (ops["block_num"] == 0).any():
        ops = ops.with_columns(block_num=pl.when(pl.col("block_num") > 0).then("block_num"))
    return ops


def list_tasks(tables: Tables, options: Options, context: Context) -> Tables:
    matched, device = tables[raw.MATCHED_TASKS], device_info(tables, context.device)
    if not (inside := in_capture(matched, device.begin_ns)).all():
        matched = matched.filter(inside)
    launches = tables[raw.LAUNCHES][list(LAUNCH_COLUMNS_OF_TASKS)].rename({"kernel": "name"})
    tasks = with_origins(
        matched.hstack(launches.gather(nullable(matched["launch"].to_numpy()))), tables[STEPS]
    )
    runtime_type, task_type = pl.col("runtime_type"), pl.col("task_type")
    tasks = tasks.with_columns(
        **_IDS,
        batch_id="batch",
        task_type=pl.coalesce(
            pl.when("is_op").then(task_type),
            pl.when(runtime_type != "FFTS_PLUS").then(runtime_type),
            "device_type",
        ),
    )
    tasks = tasks.with_columns(
        role=pl.when(tasks["is_subtask"] | _for_collective(tasks, tables))
        .then(_text("communication"))
        .when("is_op")
        .then(_text("compute"))
        .otherwise(copy_or_wait(tasks["task_type"]))
        .fill_null(_text("other"))
    )
    return {TASKS: TASKS.conform(tasks)}


def require_kernels(tables: Tables, options: Options, context: Context) -> Tables:
    """A profile with no row at all is an error that says which side was empty."""
    if tables[raw.JOINED_KERNELS].height:
        return {raw.CHECKED_KERNELS: tables[raw.JOINED_KERNELS]}
    logged, ops = tables[raw.MATCH_COUNTS].select("device_tasks", "host_ops").sum().row(0)
    damage = pl.concat(tables[table] for table in _DAMAGE).sort("path", "kind")
    if not logged:
        cause = "the device side is empty: no device folder has a task log with a whole task"
    elif not ops:
        cause = f"the host side is empty: it describes none of the {logged:,} device tasks as an op"
    elif "bad_clock" in damage["kind"]:
        cause = "by the device's clock, its tasks ran before the capture began"
    else:
        cause = f"none of the {logged:,} device tasks is one of the host's {ops:,} ops"
    headline = f"{dump_info(tables).folder}: no op or collective was found: {cause}."
    remedy = "Check that the dump was copied whole, and that an op ran while it was captured."
    raise ProfileError(" ".join([headline, *damage["detail"], remedy]))
