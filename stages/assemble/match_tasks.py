"""Finds the host task of each device task."""

from pathlib import Path

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.problems import Problems
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import (
    Array,
    Flags,
    Ints,
    count,
    find,
    occurrence,
    order_by,
    pick,
    run_starts,
)
from stages.assemble import match_checks
from stages.model.dump_metadata import device_info, dump_info
from stages.model.implausible_times import with_overruns_cut
from stages.model.lost_records import report_missing_file
from stages.model.steps import step_at
from stages.model.tables import raw
from stages.model.task_keys import task_keys

_NO_STREAM = 0xFFFF


def match_tasks(tables: Tables, options: Options, context: Context) -> Tables:
    dump, device = dump_info(tables), device_info(tables, context.device)
    host, tasks = tables[raw.HOST_TASKS], tables[raw.BATCHED_DEVICE]
    # V6 chips log no stream, so the host's is left out of the key, and given to the task after.
    ignored = ["stream"] if dump.chip.is_v6 else [] if dump.all_export else ["batch"]
    host_ids, ids = _ids(host, ignored), _ids(tasks, ignored)
    row, shared = _host_rows(
        host_ids, host["launch"].to_numpy(), task_keys(*ids), in_turn=not dump.all_export
    )
    runs = np.bincount(row + 1, minlength=host.height + 1)
    repeats = np.flatnonzero((runs[row + 1] > 1) & (row >= 0))
    run, replayed = np.zeros(len(row), np.int32), np.zeros(len(row), bool)
    run[repeats], replayed[repeats] = occurrence(row[repeats]), True
    # When the profiler joins late, a key's first run was launched before the host's record.
    stale = replayed & (run == 0) & device.attached

    matched = tasks.with_columns(
        **{name: pick(host[name].to_numpy(), row, False) for name in ("is_op", "is_subtask")},
        **{name: pick(host[name].to_numpy(), row, -1) for name in ("launch", "hccl_row")},
        run=run - (replayed & device.attached),
        replayed=replayed,
        logged_stream="stream",
    )
    if dump.chip.is_v6:
        matched = matched.with_columns(stream=pick(host["stream"].to_numpy(), row, _NO_STREAM))
    if (shared | stale).any():
        matched = matched.filter(~(shared | stale))
    matched = _with_overruns_cut(matched, device.folder, context.problems)

    ops = host["is_op"].to_numpy() | host["is_subtask"].to_numpy()
    if tasks.is_empty() and ops.any():
        detail = "the host sent tasks to this device, whose task log is missing or empty."
        context.problems.damage(device.folder, "missing_device", ops.sum(), detail)
    lacks_flips = dump.all_export and not device.has_ts_track
    reused = count(ops & (host["batch"].to_numpy() > 0)) if lacks_flips else 0
    detail = "ops with a reused task id are lost or misnamed: there is no ts_track. Copy it again."
    damage = report_missing_file(context.problems, device.folder, reused, detail)
    device_only = (row < 0) & ~shared
    device_only[_outer_records(ids, device_only, row >= 0)] = False
    match_checks.check_task_log(tables, ops, runs[1:] > 0, context)
    match_checks.check_task_track(tables, row >= 0, device_only, context)
    match_checks.check_contexts(tables, ops, host_ids, ids, device_only, context)
    damage = pl.concat([damage, match_checks.check_clock(tables, matched, context)])
    for kind, rows, detail in (
        ("shared_task_keys", shared, "skipped: device tasks whose key several host tasks have."),
        ("before_capture", stale, "skipped: tasks from before the capture began."),
        ("device_only_tasks", device_only, "tasks that the host has no record of."),
        ("host_only_tasks", ops & (runs[1:] == 0), "ops and sub-tasks with no task on the device."),
    ):
        context.problems.note(device.folder, kind, count(rows), detail)
    counts = {"device_tasks": tasks.height, "host_ops": count(ops)}
    for name, number in {**counts, "with_host_task": count(row >= 0)}.items():
        context.count(name, number)
    return {
        raw.MATCHED_TASKS: raw.MATCHED_TASKS.conform(matched),
        raw.MATCH_COUNTS: pl.DataFrame([counts], raw.MATCH_COUNTS.schema),
        raw.MATCH_DAMAGE: damage,
    }


def _outer_records(ids: list[Array], device_only: Flags, matched: Flags) -> Ints:
    """Rows that the device logs for a mix kernel as a whole. The host has only its context 0."""
    stream, task, context, batch = ids
    outer = np.flatnonzero(device_only & (context < 0))
    if not len(outer):
        return outer
    inner = np.flatnonzero(matched & (context == 0))
    outer_keys, inner_keys = (
        task_keys(stream[rows], task[rows], np.zeros_like(context[rows]), batch[rows])
        for rows in (outer, inner)
    )
    return outer[np.isin(outer_keys, inner_keys)]


def _with_overruns_cut(tasks: pl.DataFrame, folder: Path, problems: Problems) -> pl.DataFrame:
    is_kernel = pl.col("is_op") & ~pl.col("is_subtask")
    cut = with_overruns_cut(tasks, folder, problems, runs_in_turn=is_kernel, task="task")
    if cut is tasks:
        return tasks
    is_whole = cut["duration_ns"] == tasks["duration_ns"]
    return cut.with_columns(
        exact_duration=pl.when(is_whole).then("exact_duration").otherwise("duration_ns")
    )


def _ids(tasks: pl.DataFrame, ignored: list[str]) -> list[Array]:
    return [
        np.zeros(tasks.height, np.uint16) if name in ignored else tasks[name].to_numpy()
        for name in ("stream", "task", "context", "batch")
    ]


def _host_rows(
    host_ids: list[Array], launches: Array, keys: Ints, in_turn: bool
) -> tuple[Ints, Flags]:
    """For each device key: its host row or -1, and whether it is -1 because several rows have it.

    With `in_turn`, for dumps with no batch ids, a key's n-th device task takes its n-th host row.
    """
    stream, task, context, batch = host_ids
    order = order_by(stream, batch, task, context, *([launches] if in_turn else []))
    host_keys = task_keys(*host_ids)[order]
    at = find(host_keys, keys)
    shared = pick(~np.roll(run_starts(host_keys), -1), at, False)
    if in_turn:
        turns = at[shared] + occurrence(keys[shared])
        at[shared] = np.where(host_keys.take(turns, mode="clip") == keys[shared], turns, -1)
        at[at >= len(order)] = -1
        shared[:] = False
    at[shared] = -1
    return pick(order, at, -1), shared


def with_keys(tasks: pl.DataFrame) -> pl.DataFrame:
    """Add the `key` under which the device logged each of these matched tasks."""
    ids = (tasks[name].to_numpy() for name in ("logged_stream", "task", "context", "batch"))
    return tasks.with_columns(key=task_keys(*ids))


def with_origins(rows: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Correct the `step`, `op_id` and `launch_ns` that tasks took from their launches.

    A replayed task has no launch of its own. A task with no launch belongs to the step that it
    starts in, and so does every task if the steps were marked on the device.
    """
    if rows["replayed"].any():
        rows = rows.with_columns(
            pl.when(~pl.col("replayed")).then(pl.col("step", "op_id", "launch_ns"))
        )
    if steps.is_empty():
        return rows
    by_start = pl.col("launch_ns").is_null() | (steps["marked_on"][0] == "device")
    return rows.with_columns(
        step=pl.when(by_start).then(step_at(rows["start_ns"], steps)).otherwise("step")
    )
