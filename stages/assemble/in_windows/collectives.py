"""The collectives in windows of the device's time. Their runs, one row each, stay whole."""

from functools import partial

import polars as pl

from pipeline.spilled import Spilled
from pipeline.stage import Options
from pipeline.table import Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import pick
from stages.assemble.aicpu_collectives import may_have_aicpu_collectives, with_aicpu_collectives
from stages.assemble.collective_runs import (
    ORIGINS,
    SUBTASK_COLUMNS,
    list_transfers,
    listed_subtasks,
    merged_runs,
    subtasks_as_runs,
    timed_runs,
)
from stages.assemble.in_windows.references import with_launches
from stages.model.dump_metadata import device_info
from stages.model.tables import raw
from stages.model.tables.aicpu import AICPU_TASKS, GROUP_STREAMS
from stages.model.tables.communication import TRANSFERS


def _gather_collectives(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    context, launches = windows.context, large[raw.LAUNCHES]
    parts = large[raw.MATCHED_TASKS].with_row_numbers("row").in_runs_of(windows.rows)
    begin_ns = device_info(small, context.device).begin_ns
    runs = merged_runs(pl.concat(windows.map(partial(_runs_in, launches, begin_ns), parts)))
    calls = small[raw.HOST_COLLECTIVES][runs["collective"]]
    kept, ids = timed_runs(
        runs,
        calls.hstack(launches.select(*ORIGINS).take(calls["launch"].to_numpy())),
        large[raw.HCCL_TASKS].select("group").take(runs["hccl_row"].to_numpy())["group"],
        small,
        context,
    )
    # One row stands for all the sub-tasks of a run, and shows what becomes of them.
    stand_ins = raw.SUBTASKS.conform(pl.DataFrame({"collective_id": ids}))
    of_host = {raw.COLLECTIVE_RUNS: kept, raw.SUBTASKS: stand_ins.with_columns(is_master=True)}
    given = _with_aicpu_collectives(of_host, parts, launches, small, windows)
    if not context.wants(raw.SUBTASKS):
        return given
    numbered = runs.select("collective", "run").hstack(
        given[raw.SUBTASKS].select("collective_id", keeps_masters="is_master")
    )
    subtasks = windows.concat(partial(_subtasks_in, launches, numbered), parts)
    return {**given, raw.SUBTASKS: subtasks}


def _with_aicpu_collectives(
    of_host: Tables, parts: list[Spilled], launches: Spilled, small: Tables, windows: Windows
) -> Tables:
    """The AI CPU's kernels and sub-tasks are loaded whole, without the other tasks."""
    if not may_have_aicpu_collectives(small):
        return with_aicpu_collectives(of_host, small, windows.context)
    tasks = windows.concat(partial(_of_aicpu, launches, small[GROUP_STREAMS]["stream"]), parts)
    own = with_launches(tasks.read(), launches.with_row_numbers("row"))
    given = with_aicpu_collectives(of_host, {**small, **own}, windows.context)
    runs, rows = given[raw.COLLECTIVE_RUNS], own[raw.LAUNCHES]["row"].to_numpy()
    # The runs of fused ops, which are unlisted, refer to the launches that were loaded.
    fused = runs["unlisted"].arg_true()
    launch = runs["launch"].clone().scatter(fused, pick(rows, runs["launch"][fused].to_numpy(), -1))
    return {**given, raw.COLLECTIVE_RUNS: runs.with_columns(launch)}


def _subtasks(launches: Spilled, part: Spilled) -> Tables:
    subtasks = part.read(*SUBTASK_COLUMNS, "row").filter("is_subtask")
    return with_launches(subtasks, launches.select("collective", "is_master"))


def _runs_in(launches: Spilled, begin_ns: int, part: Spilled, windows: Windows) -> pl.DataFrame:
    return merged_runs(subtasks_as_runs(_subtasks(launches, part), begin_ns))


def _subtasks_in(
    launches: Spilled, runs: pl.DataFrame, part: Spilled, windows: Windows
) -> pl.DataFrame:
    return listed_subtasks(_subtasks(launches, part), runs, windows.context.device)


def _of_aicpu(
    launches: Spilled, work_streams: pl.Series, part: Spilled, windows: Windows
) -> pl.DataFrame:
    """The tasks that the host did not send, or sent to the AI CPU or to one of its streams."""
    tasks = part.read().drop("row")
    types = launches.select("runtime_type").take(tasks["launch"].to_numpy()).to_series()
    on_work_stream = tasks["stream"].is_in(work_streams.implode())
    return tasks.filter((tasks["launch"] < 0) | types.eq_missing("KERNEL_AICPU") | on_work_stream)


def _list_transfers(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    key = pl.col("collective_id")
    found = windows.by_key((large[raw.SUBTASKS], key), (large[AICPU_TASKS], key))
    listed = partial(_transfers_in, large[raw.HCCL_DETAILS], small, options)
    return {TRANSFERS: windows.concat(listed, found)}


def _transfers_in(
    details: Spilled, small: Tables, options: Options, window: tuple[Spilled, ...], windows: Windows
) -> pl.DataFrame:
    subtasks, issued = (rows.read() for rows in window)
    own, rows = details.referenced(subtasks["hccl_row"].to_numpy())
    tables = {
        raw.SUBTASKS: subtasks.with_columns(hccl_row=rows),
        raw.HCCL_DETAILS: own,
        AICPU_TASKS: issued,
    }
    return list_transfers({**small, **tables}, options, windows.context)[TRANSFERS]


GATHER_COLLECTIVES = Windowed(
    _gather_collectives, (raw.MATCHED_TASKS, raw.LAUNCHES, raw.HCCL_TASKS)
)
LIST_TRANSFERS = Windowed(_list_transfers, (raw.SUBTASKS, raw.HCCL_DETAILS, AICPU_TASKS))
