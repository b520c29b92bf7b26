"""The kernels and the tasks in windows of the device's time."""

from functools import partial

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from pipeline.stage import Options
from pipeline.table import Table, Tables
from pipeline.windows import Given, Large, Windowed, Windows, joined
from stages.assemble.aicpu_ops import list_aicpu_ops
from stages.assemble.in_windows.references import with_launches
from stages.assemble.kernels_and_tasks import (
    LAUNCH_COLUMNS_OF_TASKS,
    list_kernels,
    list_tasks,
    require_kernels,
)
from stages.model.tables import raw
from stages.model.tables.aicpu import OP_RUNS
from stages.model.tables.device import TASKS

_TASKS = (raw.MATCHED_TASKS, raw.LAUNCHES)


def _list_kernels(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    start = pl.col("start_ns")
    found = windows.by_key((large[raw.MATCHED_TASKS], start), (large[raw.COLLECTIVE_RUNS], start))
    results = windows.each(partial(_kernels_in, large[raw.LAUNCHES], small, options), found)
    firsts = np.cumsum([0, *(one[raw.JOINED_KERNELS].height for one in results)]).tolist()
    return joined(windows.each(_renumbered, zip(results, firsts, strict=False)))


def _kernels_in(
    launches: Spilled,
    small: Tables,
    options: Options,
    window: tuple[Spilled, ...],
    windows: Windows,
) -> Tables:
    tasks, runs = (rows.read() for rows in window)
    # Tasks that are no op count only if they are from before the capture, and need no launch.
    tasks = tasks.with_columns(pl.when("is_op").then("launch").otherwise(-1))
    tables = {**small, **with_launches(tasks, launches), raw.COLLECTIVE_RUNS: runs}
    return list_kernels(tables, options, windows.context)


def _renumbered(window: tuple[Large, int], windows: Windows) -> dict[Table, Spilled]:
    tables, first = window
    kernels, ops = tables[raw.JOINED_KERNELS], tables[raw.OP_TASKS]
    ids = ops.read("kernel_id").select(pl.col("kernel_id") + first)
    return {
        **tables,
        raw.JOINED_KERNELS: kernels.with_row_numbers("kernel_id", first),
        raw.OP_TASKS: ops.with_columns(windows.spill(ids)),
    }


def _list_tasks(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    launches = large[raw.LAUNCHES].select(*LAUNCH_COLUMNS_OF_TASKS)
    parts = large[raw.MATCHED_TASKS].in_runs_of(windows.rows)
    return {TASKS: windows.concat(partial(_tasks_in, launches, small, options), parts)}


def _tasks_in(
    launches: Spilled, small: Tables, options: Options, part: Spilled, windows: Windows
) -> Spilled:
    tasks = part.read()
    listed = list_tasks({**small, **with_launches(tasks, launches)}, options, windows.context)
    return windows.revise(part, tasks, listed[TASKS])


def _list_aicpu_ops(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    """Only the tasks that have the ids of the AI CPU's ops, and their kernels, are loaded."""
    if small[OP_RUNS].is_empty():
        return list_aicpu_ops(small, options, windows.context)
    ids = small[OP_RUNS]["task"].unique().to_list()
    tasks = windows.filter(large[raw.OP_TASKS], (pl.col("task") % (1 << 16)).is_in(ids)).read()
    is_theirs = pl.col("kernel_id").is_in(tasks["kernel_id"].drop_nulls().to_list())
    kernels = windows.filter(large[raw.JOINED_KERNELS], is_theirs).read()
    tables = {**small, raw.OP_TASKS: tasks, raw.JOINED_KERNELS: kernels}
    return list_aicpu_ops(tables, options, windows.context)


def _require_kernels(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    kernels = large[raw.JOINED_KERNELS]
    first = {raw.JOINED_KERNELS: kernels.between(0, 1).read()}
    require_kernels({**small, **first}, options, windows.context)
    return {raw.CHECKED_KERNELS: kernels}


LIST_KERNELS = Windowed(_list_kernels, (*_TASKS, raw.COLLECTIVE_RUNS))
LIST_TASKS = Windowed(_list_tasks, _TASKS)
LIST_AICPU_OPS = Windowed(_list_aicpu_ops, (raw.OP_TASKS, raw.JOINED_KERNELS))
REQUIRE_KERNELS = Windowed(_require_kernels, (raw.JOINED_KERNELS,))
