"""Gathers the timed sub-tasks of each collective into runs."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import (
    Array,
    Ints,
    filtered,
    find,
    frame_of,
    nullable,
    order_by,
    repeated,
    run_starts,
    sorted_by,
    taken,
    with_values,
)
from stages.assemble.aicpu_collectives import with_aicpu_collectives
from stages.assemble.run_names import named_runs
from stages.assemble.task_columns import with_exact_durations_cut, with_origins
from stages.model.collective_names import collective_kind, payload_bytes
from stages.model.collective_peers import with_peers
from stages.model.dump_metadata import device_info
from stages.model.overlong_kernels import with_collective_overruns_cut
from stages.model.tables import raw
from stages.model.tables.aicpu import AICPU_TASKS
from stages.model.tables.communication import COLLECTIVES, GROUPS, TRANSFERS
from stages.model.tables.host import STEPS

_NEVER = np.iinfo(np.int64).max
ORIGINS = ("model_id", "step", "op_id", "launch_ns")
SUBTASK_COLUMNS = (
    *("is_subtask", "launch", "run", "hccl_row", "stream", "replayed"),
    *("start_ns", "duration_ns", "exact_start", "exact_duration"),
)
"""The columns of `matched_tasks` that runs are made from."""


def gather_collectives(tables: Tables, options: Options, context: Context) -> Tables:
    return with_aicpu_collectives(_sent_by_host(tables, context), tables, context)


def _sent_by_host(tables: Tables, context: Context) -> Tables:
    matched, launches = tables[raw.MATCHED_TASKS], tables[raw.LAUNCHES]
    if not matched["is_subtask"].any():
        return {table: table.empty() for table in (raw.COLLECTIVE_RUNS, raw.SUBTASKS)}
    subtasks = filtered(matched[list(SUBTASK_COLUMNS)], matched["is_subtask"])
    own = {raw.MATCHED_TASKS: subtasks, raw.LAUNCHES: launches}
    runs = merged_runs(subtasks_as_runs(own, device_info(tables, context.device).begin_ns))
    calls = tables[raw.HOST_COLLECTIVES][runs["collective"]]
    kept, ids = timed_runs(
        runs,
        calls.hstack(launches[list(ORIGINS)][calls["launch"]]),
        tables[raw.HCCL_TASKS]["group"][nullable(runs["hccl_row"].to_numpy())],
        tables,
        context,
    )
    given = {raw.COLLECTIVE_RUNS: kept}
    if context.wants(raw.SUBTASKS):
        own[raw.MATCHED_TASKS] = subtasks.with_columns(row=matched["is_subtask"].arg_true())
        numbered = runs.with_columns(collective_id=ids, keeps_masters=True)
        given[raw.SUBTASKS] = listed_subtasks(own, numbered, context.device)
    return given


def subtasks_as_runs(tables: Tables, begin_ns: int) -> pl.DataFrame:
    """Each row of `matched_tasks`, which must be a sub-task, as if it were all of its run.

    A run lasts from the first start to the last end of its master sub-tasks in the capture.
    """
    subtasks = tables[raw.MATCHED_TASKS]
    starts, durations, exact_starts, exact_durations = (
        subtasks[name].to_numpy()
        for name in ("start_ns", "duration_ns", "exact_start", "exact_duration")
    )
    sets_time = _of_launches(tables, "is_master") & (starts >= begin_ns)
    return with_values(
        subtasks[["run", "hccl_row", "stream", "replayed"]],
        collective=_of_launches(tables, "collective"),
        last_start_ns=starts,
        start_ns=np.where(sets_time, starts, _NEVER),
        end_ns=np.where(sets_time, starts + durations, 0),
        exact_start=np.where(sets_time, exact_starts, np.inf),
        exact_end=np.where(sets_time, exact_starts + exact_durations, -np.inf),
    )


def _of_launches(tables: Tables, name: str) -> Array:
    rows = tables[raw.MATCHED_TASKS]["launch"].to_numpy()
    return np.asarray(tables[raw.LAUNCHES][name].to_numpy()[rows])


def merged_runs(parts: pl.DataFrame) -> pl.DataFrame:
    """One row for each collective and run, in that order, from parts of runs in start order."""
    if parts.is_empty():
        return parts
    ids = [parts[name].to_numpy() for name in ("collective", "run")]
    order = order_by(*ids)
    first = np.flatnonzero(run_starts(*(one[order] for one in ids)))
    merged = {
        name: merge.reduceat(parts[name].to_numpy()[order], first)
        for merge, names in (
            (np.minimum, ("start_ns", "exact_start")),
            (np.maximum, ("end_ns", "exact_end", "last_start_ns", "hccl_row")),
        )
        for name in names
    }
    # The first part that sets a time names the run's stream. A run with no such part is left out.
    is_timed = parts["start_ns"].to_numpy()[order] != _NEVER
    lead = np.minimum.reduceat(np.where(is_timed, order, len(order) - 1), first)
    return with_values(
        taken(parts, lead), **merged, collective=ids[0][order[first]], run=ids[1][order[first]]
    )


def timed_runs(
    merged: pl.DataFrame, calls: pl.DataFrame, groups: pl.Series, tables: Tables, context: Context
) -> tuple[pl.DataFrame, Ints]:
    """`collective_runs`, and the `collective_id` of each of the `merged` runs, or -1.

    For each of those, `calls` has its call with its `ORIGINS`, and `groups` its sub-tasks' group.
    """
    device = device_info(tables, context.device)
    runs = with_values(
        calls.hstack(merged),
        task_group=groups,
        counted=merged["last_start_ns"] > device.begin_ns,
        exact_duration=merged["exact_end"] - merged["exact_start"],
        row=np.arange(merged.height),
    )
    kept = sorted_by(filtered(named_runs(runs), runs["end_ns"] >= device.begin_ns), "start_ns")
    untimed = runs.height - kept.height
    detail = "skipped: collectives with no task on their main stream within the capture."
    context.problems.note(device.folder, "collectives_without_time", untimed, detail)
    kept = with_values(
        with_origins(kept, tables[STEPS]),
        device=repeated(context.device, kept.height, pl.Int32),
        collective_id=np.arange(kept.height),
        duration_ns=kept["end_ns"] - kept["start_ns"],
    )
    cut = with_collective_overruns_cut(kept, device.folder, context.problems)
    kept = with_exact_durations_cut(kept, cut)
    ids = np.full(runs.height, -1)
    ids[kept["row"].to_numpy()] = np.arange(kept.height)
    return raw.COLLECTIVE_RUNS.conform(kept), ids


def listed_subtasks(tables: Tables, runs: pl.DataFrame, device: int | None) -> pl.DataFrame:
    """`subtasks`, from sub-tasks with their `row`, and merged `runs` with their `collective_id`.

    A run that `keeps_masters` is one whose master sub-tasks stay so.
    """

    def keys(collectives: Array, numbers: pl.Series) -> Ints:
        return np.asarray((collectives.astype(np.int64) << 32) + numbers.to_numpy())

    subtasks = tables[raw.MATCHED_TASKS]
    rows = find(
        keys(runs["collective"].to_numpy(), runs["run"]),
        keys(_of_launches(tables, "collective"), subtasks["run"]),
    )
    columns = {
        "collective_id": runs["collective_id"].to_numpy()[rows],
        "is_master": _of_launches(tables, "is_master") & runs["keeps_masters"].to_numpy()[rows],
    }
    return frame_of(raw.SUBTASKS, {**subtasks.to_dict(), **columns}, device=device)


def list_collectives(tables: Tables, options: Options, context: Context) -> Tables:
    kernels = tables[raw.JOINED_KERNELS]
    collectives = tables[raw.COLLECTIVE_RUNS].with_columns(
        kernels["kernel_id"].filter(kernels["role"] == "collective"),
        kind=collective_kind(pl.col("name")),
        size_bytes=payload_bytes(pl.col("count"), pl.col("dtype")),
    )
    collectives = with_peers(collectives, tables[TRANSFERS], tables[GROUPS], context.rank)
    return {COLLECTIVES: COLLECTIVES.conform(collectives)}


def list_transfers(tables: Tables, options: Options, context: Context) -> Tables:
    subtasks = tables[raw.SUBTASKS]
    ids = subtasks["collective_id"].to_numpy()
    order = order_by(ids)
    subtasks = subtasks[order[ids[order] >= 0]]
    details = tables[raw.HCCL_DETAILS].gather(nullable(subtasks["hccl_row"].to_numpy()))
    transfers = TRANSFERS.conform(subtasks.hstack(details))
    if tables[AICPU_TASKS].height:
        issued = TRANSFERS.conform(tables[AICPU_TASKS].drop_nulls("collective_id"))
        transfers = sorted_by(pl.concat([transfers, issued]), "collective_id")
    steps = tables[raw.COLLECTIVE_RUNS]["step"][transfers["collective_id"]]
    return {TRANSFERS: transfers.with_columns(steps)}
