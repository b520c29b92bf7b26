"""`match_tasks` in windows of task keys, since a task may run any time after it was sent."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from pipeline.stage import Options
from pipeline.table import Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import Ints, order_by
from stages.assemble import match_checks
from stages.assemble.match_tasks import (
    IS_KERNEL,
    match_keys,
    report_counts,
    with_kernel_overruns_cut,
)
from stages.model.dump_metadata import device_info, dump_info
from stages.model.lost_records import if_many
from stages.model.overlong_kernels import MIN_OVERRUN_NS
from stages.model.tables import raw
from stages.model.task_keys import window_key

_IDS = ("stream", "task", "context", "batch")
_DURATIONS = ("duration_ns", "exact_duration")
_RAN = pl.col("ran")


@dataclass(frozen=True)
class _Matched:
    tasks: Spilled
    """What was found for each device task, with its `place` in the device's order."""
    ops: Spilled
    """The `launch` of each of the host's ops and sub-tasks, and whether it `ran`."""
    counts: Counter[str]


def _match_tasks(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    context, tasks, launches = windows.context, large[raw.BATCHED_DEVICE], large[raw.LAUNCHES]
    ignored = dump_info(small).ids_not_logged
    key = window_key(*(None if name in ignored else name for name in ("stream", "batch")))
    by_key = windows.by_key(
        (large[raw.HOST_TASKS], key), (tasks.select(*_IDS).with_row_numbers("place"), key)
    )
    results = list(windows.map(partial(_match_window, small), by_key))
    counts = sum((one.counts for one in results), Counter[str]())

    found = Spilled.concat(one.tasks for one in results)
    cuts = np.arange(windows.rows, tasks.height, windows.rows)
    in_order = windows.split(found, pl.col("place"), cuts)
    every = windows.concat(
        _with_matches, zip(tasks.in_runs_of(windows.rows), in_order, strict=True)
    )
    matched = windows.filter(every.select(*raw.MATCHED_TASKS.schema, "skipped"), ~pl.col("skipped"))
    matched = _with_overruns_cut(matched.select(*raw.MATCHED_TASKS.schema), small, windows)

    # These checks find nothing unless many rows have no match. Only then are their columns loaded.
    if counts["host_only"]:
        ops = windows.concat(partial(_launched_ops, launches), (one.ops for one in results))
        timed = pl.col("launch_ns") > 0
        if if_many(ops.count(timed & ~_RAN), ops.count(timed & _RAN)):
            launch_ns, ran = (column.to_numpy() for column in ops.read())
            match_checks.check_task_log(small, launch_ns, ~ran, ran, context)
    if if_many(counts["device_only"], counts["with_host_task"]):
        own = every.with_columns(tasks).read("stream", "context", "tick", "launch", "device_only")
        has_host, device_only = own["launch"].to_numpy() >= 0, own["device_only"].to_numpy()
        match_checks.check_task_track(small, own, has_host, device_only, context)
    hosts = (host.read("launch", "context") for host, _ in by_key)
    match_checks.report_lost_contexts(small, counts["lost_contexts"], hosts, context)
    sample = matched.select(*match_checks.CLOCK_COLUMNS).take(
        np.arange(0, matched.height, match_checks.sample_stride(matched.height))
    )
    sample = sample.hstack(launches.select("launch_ns").take(sample["launch"].to_numpy()))
    bad_clock = match_checks.check_clock(small, sample, context)
    return {raw.MATCHED_TASKS: matched, **report_counts(counts, bad_clock, small, context)}


def _match_window(small: Tables, window: tuple[Spilled, ...], windows: Windows) -> _Matched:
    host, tasks = (rows.read() for rows in window)
    match = match_keys(host, tasks, small, windows.context)
    found = tasks.select("place").with_columns(
        **match.columns, skipped=match.skipped, device_only=match.device_only
    )
    ops = pl.DataFrame({"launch": host["launch"], "ran": match.ran}).filter(match.ops)
    return _Matched(windows.spill(found), windows.spill(ops), match.counts)


def _with_matches(window: tuple[Spilled, Spilled], windows: Windows) -> Spilled:
    tasks, found = window[0], window[1].read()
    found = found.drop("place")[order_by(found["place"].to_numpy())]
    found = found.with_columns(logged_stream=tasks.read("stream").to_series())
    return tasks.with_columns(windows.spill(found))


def _launched_ops(launches: Spilled, ops: Spilled, windows: Windows) -> pl.DataFrame:
    own = ops.read()
    launch_ns = launches.select("launch_ns").take(own["launch"].to_numpy()).fill_null(0)
    return launch_ns.with_columns(own["ran"])


def _with_overruns_cut(matched: Spilled, small: Tables, windows: Windows) -> Spilled:
    """Only a stream in which a kernel runs far into the next is loaded and looked at."""
    kernels = matched.select(
        "device", "stream", "task", "start_ns", *_DURATIONS, "is_op", "is_subtask"
    )
    near = pl.concat(windows.map(_long_and_next, kernels.in_runs_of(windows.rows)))
    until_next = pl.col("start_ns").shift(-1).over("stream") - pl.col("start_ns")
    streams = near.filter(pl.col("duration_ns") - MIN_OVERRUN_NS > until_next)["stream"].unique()
    if streams.is_empty():
        return matched
    suspect = IS_KERNEL & pl.col("stream").is_in(streams.to_list())
    before = windows.filter(kernels.with_row_numbers("row"), suspect).read()
    folder = device_info(small, windows.context.device).folder
    after = with_kernel_overruns_cut(before, folder, windows.context.problems)
    changed = after.filter(after["duration_ns"] != before["duration_ns"])
    runs = matched.with_row_numbers("row").in_runs_of(windows.rows)
    return windows.concat(partial(_with_durations, changed), runs).select(*matched.columns)


def _long_and_next(tasks: Spilled, windows: Windows) -> pl.DataFrame:
    """The long kernels, the one after each on its stream, and each stream's first."""
    own = tasks.read("stream", "start_ns", "duration_ns", "is_op", "is_subtask").filter(IS_KERNEL)
    is_long = pl.col("duration_ns") > MIN_OVERRUN_NS
    return own.filter(is_long | is_long.shift(fill_value=True).over("stream"))


def _with_durations(changed: pl.DataFrame, tasks: Spilled, windows: Windows) -> Spilled:
    before = tasks.read("row", *_DURATIONS)
    own = changed.filter(pl.col("row").is_between(before["row"][0], before["row"][-1]))
    rows: Ints = own["row"].to_numpy() - before["row"][0]
    after = pl.DataFrame([before[name].clone().scatter(rows, own[name]) for name in _DURATIONS])
    return tasks.with_columns(windows.revise(tasks, before, after))


MATCH_TASKS = Windowed(_match_tasks, (raw.HOST_TASKS, raw.BATCHED_DEVICE, raw.LAUNCHES))
