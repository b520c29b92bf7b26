"""Finds the host task of each device task."""

from collections import Counter
from dataclasses import dataclass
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
    filled,
    find,
    occurrence,
    order_by,
    pick,
    run_starts,
    taken,
    with_values,
)
from stages.assemble import match_checks
from stages.assemble.task_columns import with_exact_durations_cut
from stages.model.dump_metadata import device_info, dump_info
from stages.model.lost_records import report_missing_file
from stages.model.overlong_kernels import with_overruns_cut
from stages.model.tables import raw
from stages.model.task_keys import task_keys

_NO_STREAM = 0xFFFF
IS_KERNEL = pl.col("is_op") & ~pl.col("is_subtask")


@dataclass(frozen=True)
class KeyMatch:
    """The match of the host's and the device's tasks with some keys, which no other affects."""

    columns: dict[str, Array]
    """What `matched_tasks` adds to each device task."""
    skipped: Flags
    device_only: Flags
    ops: Flags
    """For each host task, whether it is an op or a sub-task; and below, whether it ran."""
    ran: Flags
    counts: Counter[str]


def match_tasks(tables: Tables, options: Options, context: Context) -> Tables:
    host, tasks = tables[raw.HOST_TASKS], tables[raw.BATCHED_DEVICE]
    match, launches = match_keys(host, tasks, tables, context), tables[raw.LAUNCHES]["launch_ns"]
    matched = with_values(tasks, **match.columns, logged_stream=tasks["stream"])
    if match.skipped.any():
        matched = matched.filter(~match.skipped)
    folder = device_info(tables, context.device).folder
    matched = with_kernel_overruns_cut(matched, folder, context.problems)

    if match.counts["host_only"]:
        launch_ns = filled(launches, 0)[host["launch"].to_numpy()]
        lost, found = match.ops & ~match.ran, match.ops & match.ran
        match_checks.check_task_log(tables, launch_ns, lost, found, context)
    if match.counts["device_only"]:
        has_host = match.columns["launch"] >= 0
        match_checks.check_task_track(tables, tasks, has_host, match.device_only, context)
    match_checks.report_lost_contexts(tables, match.counts["lost_contexts"], [host], context)
    sampled = np.arange(0, matched.height, match_checks.sample_stride(matched.height))
    sample = taken(matched[list(match_checks.CLOCK_COLUMNS)], sampled)
    sample = with_values(sample, launch_ns=taken(launches, sample["launch"].to_numpy()))
    bad_clock = match_checks.check_clock(tables, sample, context)
    given = report_counts(match.counts, bad_clock, tables, context)
    return {raw.MATCHED_TASKS: raw.MATCHED_TASKS.conform(matched), **given}


def match_keys(
    host: pl.DataFrame, tasks: pl.DataFrame, tables: Tables, context: Context
) -> KeyMatch:
    dump, device = dump_info(tables), device_info(tables, context.device)
    host_ids, ids = _ids(host, dump.ids_not_logged), _ids(tasks, dump.ids_not_logged)
    row, shared = _host_rows(
        host_ids, host["launch"].to_numpy(), task_keys(*ids), in_turn=not dump.all_export
    )
    runs = np.bincount(row + 1, minlength=host.height + 1)
    repeats = np.flatnonzero((runs[row + 1] > 1) & (row >= 0))
    run, replayed = np.zeros(len(row), np.int32), np.zeros(len(row), bool)
    run[repeats], replayed[repeats] = occurrence(row[repeats]), True
    # When the profiler joins late, a key's first run was launched before the host's record.
    stale = replayed & (run == 0) & device.attached

    columns = {
        **{name: pick(host[name].to_numpy(), row, False) for name in ("is_op", "is_subtask")},
        **{name: pick(host[name].to_numpy(), row, -1) for name in ("launch", "hccl_row")},
        "run": run - (replayed & device.attached),
        "replayed": replayed,
    }
    if dump.chip.is_v6:
        columns["stream"] = pick(host["stream"].to_numpy(), row, _NO_STREAM)

    ops, ran = host["is_op"].to_numpy() | host["is_subtask"].to_numpy(), runs[1:] > 0
    lacks_flips = dump.all_export and not device.has_ts_track
    device_only = (row < 0) & ~shared
    device_only[_outer_records(ids, device_only, row >= 0)] = False
    counts = Counter(
        device_tasks=tasks.height,
        host_ops=count(ops),
        with_host_task=count(row >= 0),
        shared=count(shared),
        stale=count(stale),
        device_only=count(device_only),
        host_only=count(ops & ~ran),
        reused=count(ops & (host["batch"].to_numpy() > 0)) if lacks_flips else 0,
        lost_contexts=match_checks.count_lost_contexts(ops, host_ids, ids, device_only),
    )
    return KeyMatch(columns, shared | stale, device_only, ops, ran, counts)


def report_counts(
    counts: Counter[str], bad_clock: pl.DataFrame, tables: Tables, context: Context
) -> Tables:
    """Report what the match of all keys counted. Returns `match_counts` and `match_damage`."""
    folder = device_info(tables, context.device).folder
    if not counts["device_tasks"]:
        detail = "the host sent tasks to this device, whose task log is missing or empty."
        context.problems.damage(folder, "missing_device", counts["host_ops"], detail)
    detail = "ops with a reused task id are lost or misnamed: there is no ts_track. Copy it again."
    damage = report_missing_file(context.problems, folder, counts["reused"], detail)
    for kind, name, detail in (
        ("shared_task_keys", "shared", "skipped: device tasks whose key several host tasks have."),
        ("before_capture", "stale", "skipped: tasks from before the capture began."),
        ("device_only_tasks", "device_only", "tasks that the host has no record of."),
        ("host_only_tasks", "host_only", "ops and sub-tasks with no task on the device."),
    ):
        context.problems.note(folder, kind, counts[name], detail)
    for name in ("device_tasks", "host_ops", "with_host_task"):
        context.count(name, counts[name])
    totals = {name: counts[name] for name in raw.MATCH_COUNTS.schema}
    return {
        raw.MATCH_COUNTS: pl.DataFrame([totals], raw.MATCH_COUNTS.schema),
        raw.MATCH_DAMAGE: pl.concat([damage, bad_clock]),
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


def with_kernel_overruns_cut(tasks: pl.DataFrame, folder: Path, problems: Problems) -> pl.DataFrame:
    cut = with_overruns_cut(tasks, folder, problems, runs_in_turn=IS_KERNEL, task="task")
    return with_exact_durations_cut(tasks, cut)


def _ids(tasks: pl.DataFrame, ignored: tuple[str, ...]) -> list[Array]:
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
