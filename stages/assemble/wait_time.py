"""The last stage of a raw dump's kernels: the gap before each, and its kind."""

from functools import partial
from itertools import accumulate

import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import with_values
from stages.model.kernel_kinds import CUBE_COUNTERS, classified, sorts_of_kernels
from stages.model.profile_kinds import RAW
from stages.model.row_ids_and_steps import with_waits
from stages.model.tables.device import COUNTERS, KERNELS
from stages.model.tables.raw import CHECKED_KERNELS

_TIMES = ["device", "kernel_id", "start_ns", "duration_ns"]
_LISTED = pl.col("unlisted").is_null()


def wait_time(tables: Tables, options: Options, context: Context) -> Tables:
    """Measure each kernel's gap from the row before it on its device, and set its kind."""
    kernels = classified(tables[CHECKED_KERNELS], lambda: tables[COUNTERS])
    return {KERNELS: _with_listed_waits(kernels, None)}


def _with_listed_waits(kernels: pl.DataFrame, before: pl.DataFrame | None) -> pl.DataFrame:
    """`before` has the last listed kernel before these, if there is one. Others have no wait."""
    all_listed = kernels["unlisted"].null_count() == kernels.height
    times = (kernels if all_listed else kernels.filter(_LISTED))[_TIMES]
    waits = with_waits(times if before is None else pl.concat([before, times])).tail(times.height)
    if not all_listed:
        waits = kernels.select("kernel_id").join(waits, "kernel_id", "left", maintain_order="left")
    return KERNELS.conform(with_values(kernels, wait_ns=waits["wait_ns"]))


def _in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    key = pl.col("kernel_id")
    found = windows.by_key((large[CHECKED_KERNELS], key), (large[COUNTERS], key))
    sorts, lasts = zip(*windows.map(_sorts_and_last, found), strict=True)
    before = accumulate(
        lasts, lambda old, new: new if new.height else old, initial=lasts[0].clear()
    )
    finish = partial(_finished, pl.concat(sorts).unique())
    return {KERNELS: windows.concat(finish, zip(found, before, strict=False))}


def _sorts_and_last(
    window: tuple[Spilled, ...], windows: Windows
) -> tuple[pl.DataFrame, pl.DataFrame]:
    kernels = window[0].read(
        *_TIMES, "unlisted", "name", "op_type", "task_type", "core", "context_id"
    )
    return sorts_of_kernels(kernels), kernels.filter(
        _LISTED & (_LISTED.cum_sum() == _LISTED.sum())
    )[_TIMES]


def _finished(
    sorts: pl.DataFrame, window: tuple[tuple[Spilled, ...], pl.DataFrame], windows: Windows
) -> Spilled:
    (rows, counters), before = window
    kernels = rows.read()
    finished = _with_listed_waits(classified(kernels, counters.read, sorts), before)
    return windows.revise(rows, kernels, finished)


WAIT_TIME = Stage(
    wait_time,
    [CHECKED_KERNELS, COUNTERS],
    [KERNELS],
    "device",
    kinds=[RAW],
    all_steps=True,
    in_outline=True,
    columns={COUNTERS: ["device", "kernel_id", *CUBE_COUNTERS]},
    windowed=Windowed(_in_windows),
)
