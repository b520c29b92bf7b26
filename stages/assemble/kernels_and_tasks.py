"""Makes the kernels, which are the rows of the op summary, and the table `tasks`."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.stage import Options
from pipeline.table import TEXT, Tables
from stages.algorithms.arrays import (
    Flags,
    Ints,
    count,
    filled,
    filtered,
    find,
    first_known,
    frame_of,
    is_known,
    is_one_of,
    nullable,
    nulls,
    order_by,
    repeated,
    taken,
    with_values,
)
from stages.algorithms.text_columns import either
from stages.assemble.task_columns import with_keys, with_origins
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


def _ids(tasks: pl.DataFrame) -> dict[str, pl.Series]:
    """The ids of matched tasks as the public tables have them."""
    columns = tasks[["stream", "task", "context"]]
    stream, task, context = (pl.Series(one.to_numpy().astype(np.int64)) for one in columns)
    return {"stream": stream, "task_id": task, "context_id": context.set(context < 0, None)}


def in_capture(tasks: pl.DataFrame, begin_ns: int) -> Flags:
    ends = tasks["start_ns"].to_numpy() + tasks["duration_ns"].to_numpy()
    return np.asarray(ends >= begin_ns)


def _for_collective(tasks: pl.DataFrame, tables: Tables) -> Flags:
    """Whether the AI CPU ran or issued each task for a collective."""
    by_launch = filled(tasks["serves_collective"], False)
    if tables[AICPU_TASKS].is_empty():
        return by_launch
    by_key = with_keys(tasks)["key"].is_in(tables[AICPU_TASKS]["key"].implode())
    return np.asarray(by_launch | by_key.to_numpy())


def list_kernels(tables: Tables, options: Options, context: Context) -> Tables:
    device = device_info(tables, context.device)
    runs, matched = tables[raw.COLLECTIVE_RUNS], tables[raw.MATCHED_TASKS]
    is_op, inside = matched["is_op"].to_numpy(), in_capture(matched, device.begin_ns)
    ops = filtered(matched, is_op & inside)
    ops = with_origins(ops.hstack(tables[raw.LAUNCHES][ops["launch"]]), tables[STEPS])
    ops = with_blocks(ops, tables[raw.BATCHED_BLOCKS])
    if ops["task_type"].has_nulls():  # level 0
        cores = (core_by_type(ops[name]) for name in ("device_type", "runtime_type"))
        ops = ops.with_columns(core=pl.coalesce(cores))

    hidden = hidden_in_summary(ops)
    in_collective = (ops["collective"].to_numpy() >= 0) | _for_collective(ops, tables)
    in_collective |= is_one_of(ops["task_type"], "COMMUNICATION")
    shown = with_values(ops, **_ids(ops), role=either(in_collective, "in_collective", "compute"))
    whole = with_values(
        runs,
        stream=nulls(runs.height, pl.Int64),
        task_type=repeated("COMMUNICATION", runs.height, TEXT),
        role=repeated("collective", runs.height, TEXT),
    )
    rows = np.flatnonzero(np.append(~hidden.to_numpy(), np.ones(runs.height, bool)))
    rows = rows[order_by(np.append(ops["start_ns"].to_numpy(), runs["start_ns"].to_numpy())[rows])]
    kernel_ids = np.full(ops.height + runs.height, -1)
    kernel_ids[rows] = np.arange(len(rows))
    kernels = _merged(shown, whole, rows)

    detail = "skipped: tasks from before the capture began."
    context.problems.note(device.folder, "before_capture", count(~inside), detail)
    context.count("with_op", ops.height)
    context.count(
        "with_shapes", count(is_known(ops["input_shapes"]) | is_known(ops["output_shapes"]))
    )
    listed = filtered(whole, ~is_known(whole["unlisted"]))
    durations = (_durations(ops, False, device.begin_ns), _durations(listed, True, device.begin_ns))
    op_tasks = with_values(ops, kernel_id=nullable(kernel_ids[: ops.height]).cast(pl.Int64))
    return {
        raw.JOINED_KERNELS: with_values(kernels, kernel_id=np.arange(len(rows))),
        raw.OP_TASKS: raw.OP_TASKS.conform(op_tasks),
        raw.OP_DURATIONS: pl.concat(durations),
    }


def _durations(rows: pl.DataFrame, is_collective: bool, begin_ns: int) -> pl.DataFrame:
    """`op_durations` for those of these ops or collectives that start within the capture."""
    flags = np.full(rows.height, is_collective)
    timed = with_values(rows, exact_ns=rows["exact_duration"], is_collective=flags)
    return filtered(raw.OP_DURATIONS.conform(timed), rows["start_ns"] >= begin_ns)


def _merged(ops: pl.DataFrame, runs: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """`joined_kernels`: these `rows` of the ops followed by the collectives."""
    parts = [raw.JOINED_KERNELS.conform(one) for one in (ops, runs)]
    order = nullable(rows)

    # A column at a time, so that no second copy of the whole table is held.
    def column(name: str) -> pl.Series:
        both = parts[0][name].append(parts[1][name])
        is_null = both.null_count() == len(both)
        return nulls(len(rows), both.dtype) if is_null else both.rechunk()[order]

    return frame_of(raw.JOINED_KERNELS, {name: column(name) for name in parts[0].columns})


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
    launches = taken(
        tables[raw.LAUNCHES][list(LAUNCH_COLUMNS_OF_TASKS)], matched["launch"].to_numpy()
    )
    tasks = with_origins(matched.hstack(launches), tables[STEPS])
    is_op, runtime_type = tasks["is_op"], tasks["runtime_type"]
    is_telling = pl.Series(filled(runtime_type != "FFTS_PLUS", False))
    task_type = runtime_type.zip_with(is_telling, tasks["device_type"])
    task_type = first_known(tasks["task_type"].zip_with(is_op, task_type), task_type)

    is_communication = tasks["is_subtask"].to_numpy() | _for_collective(tasks, tables)
    role = either(is_communication, "communication", "compute").zip_with(
        is_op | pl.Series(is_communication), copy_or_wait(task_type)
    )
    tasks = with_values(
        tasks,
        **_ids(tasks),
        name=tasks["kernel"],
        batch_id=tasks["batch"].cast(pl.Int64),
        task_type=task_type,
        role=first_known(role, repeated("other", tasks.height, TEXT)),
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
