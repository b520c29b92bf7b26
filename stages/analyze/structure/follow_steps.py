"""Carries the steps that were found into every other table that has a `step`."""

from collections.abc import Callable
from functools import partial

import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.analyze.row_lookup import matching_rows
from stages.model.steps import step_at
from stages.model.tables.analysis import IDLE_GAPS
from stages.model.tables.communication import COLLECTIVES, REPORTED_TIMES, TRANSFERS
from stages.model.tables.device import COUNTERS, KERNELS, TASKS
from stages.model.tables.host import API, HOST_OPS, MEMORY
from stages.model.tables.ranges import RANGES
from stages.model.tables.structure import STEP_SPANS

StepsOf = Callable[[pl.DataFrame, Tables], pl.Series]

_TELLING_COLUMNS = ("device", "kernel_id", "collective_id", "launch_ns", "start_ns", "time_ns")
"""A row's step follows from those of these that its table has."""
_OWNER_COLUMNS = {
    KERNELS: ("device", "kernel_id", "step"),
    COLLECTIVES: ("device", "collective_id", "step"),
}


def _follower(table: Table, steps_of: StepsOf, *needs: Table) -> Stage:
    def follow(tables: Tables, options: Options, context: Context) -> Tables:
        rows = tables[table]
        is_as_recorded = tables[STEP_SPANS].is_empty()
        return {table: rows if is_as_recorded else rows.with_columns(step=steps_of(rows, tables))}

    return Stage(
        follow,
        [table, STEP_SPANS, *needs],
        [table],
        all_steps=True,
        in_outline=True,
        columns={owner: _OWNER_COLUMNS[owner] for owner in needs},
        windowed=Windowed(partial(_in_windows, steps_of), [table]),
    )


def _in_windows(
    steps_of: StepsOf, large: Large, small: Tables, options: Options, windows: Windows
) -> Given:
    ((table, rows),) = large.items()
    if small[STEP_SPANS].is_empty() or not rows.height:
        return large
    runs = rows.select(*(one for one in _TELLING_COLUMNS if one in rows)).in_runs_of(windows.rows)
    return {table: rows.with_columns(windows.concat(partial(_steps_in, steps_of, small), runs))}


def _steps_in(steps_of: StepsOf, tables: Tables, rows: Spilled, windows: Windows) -> pl.DataFrame:
    return steps_of(rows.read(), tables).to_frame("step")


def _at(column: str, clock: str = "host") -> StepsOf:
    return partial(_steps_at, column, clock)


def _steps_at(column: str, clock: str, rows: pl.DataFrame, tables: Tables) -> pl.Series:
    return step_at(rows[column], tables[STEP_SPANS].filter(marked_on=clock))


def _as_in(owner: Table, key: str) -> StepsOf:
    return partial(_steps_as_in, owner, key)


def _steps_as_in(owner: Table, key: str, rows: pl.DataFrame, tables: Tables) -> pl.Series:
    return tables[owner]["step"].gather(matching_rows(rows, tables[owner], key))


def _of_collectives(rows: pl.DataFrame, tables: Tables) -> pl.Series:
    by_kernel = _as_in(KERNELS, "kernel_id")(rows, tables)
    return by_kernel.zip_with(rows["kernel_id"].is_not_null(), _of_tasks(rows, tables))


def _of_tasks(rows: pl.DataFrame, tables: Tables) -> pl.Series:
    by_launch, has_launch = _at("launch_ns")(rows, tables), rows["launch_ns"].is_not_null()
    if has_launch.all():
        return by_launch
    return by_launch.zip_with(has_launch, _at("start_ns", "device")(rows, tables))


FOLLOWERS = (
    _follower(COLLECTIVES, _of_collectives, KERNELS),
    *(_follower(t, _as_in(KERNELS, "kernel_id"), KERNELS) for t in (COUNTERS, IDLE_GAPS)),
    *(
        _follower(table, _as_in(COLLECTIVES, "collective_id"), COLLECTIVES)
        for table in (TRANSFERS, REPORTED_TIMES)
    ),
    _follower(TASKS, _of_tasks),
    *(_follower(table, _at("start_ns")) for table in (API, HOST_OPS, RANGES)),
    _follower(MEMORY, _at("time_ns")),
)
