"""Gathers the ranges of every source, and gives each its device side."""

from collections.abc import Callable, Iterable
from functools import cache

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Tables, engine_for
from pipeline.windows import Large, Windowed, Windows
from stages.analyze.ranges.launched_inside import (
    KERNEL_COLUMNS,
    Launches,
    launched_inside,
    launches_of,
)
from stages.analyze.ranges.user_ranges import user_ranges
from stages.model.marked_ranges import IS_MARK
from stages.model.steps import step_at
from stages.model.tables.device import KERNELS
from stages.model.tables.host import STEPS
from stages.model.tables.ranges import MARKED_RANGES, OP_SPANS, RANGES

_ON_HOST = ("range_id", "thread", "name", "source", "domain", "is_mark", "start_ns", "duration_ns")
_RECORDED = ("range_id", "device", "stream", "device_start_ns", "device_duration_ns")


def ranges(tables: Tables, options: Options, context: Context) -> Tables:
    """List the mstx, NVTX and `record_function` ranges, with their time on the devices."""
    return _ranges(tables, cache(lambda: [launches_of(tables[KERNELS], tables[OP_SPANS])]))


def _on_spilled(large: Large, small: Tables, options: Options, windows: Windows) -> Tables:
    runs, ops = list(large[KERNELS].in_runs_of(windows.rows)), small[OP_SPANS]
    return _ranges(small, lambda: (launches_of(run.read(*KERNEL_COLUMNS), ops) for run in runs))


def _ranges(tables: Tables, batches: Callable[[], Iterable[Launches]]) -> Tables:
    """The table `ranges`, from the mstx and NVTX messages and the framework's ops.

    While it is built, `range_id` is a message's id, or a negative number for an op.
    """
    marked, ops = tables[MARKED_RANGES], tables[OP_SPANS]
    parts = []
    if len(marked):
        marked = marked.with_columns(range_id="message_id", is_mark=IS_MARK)
        parts.append(marked.filter(pl.col("range_id").is_first_distinct())[_ON_HOST])
    if len(ops) and len(own := user_ranges(ops)):
        labels = {"source": pl.lit("record_function", TEXT), "domain": pl.lit(None, TEXT)}
        own = own.with_columns(range_id=-1 - pl.col("op_id"), is_mark=False, **labels)
        parts.append(own[_ON_HOST])
    if not parts:
        return {RANGES: RANGES.empty()}
    rows = pl.concat(parts).sort(
        "start_ns", "duration_ns", descending=[False, True], maintain_order=True
    )
    sides = launched_inside(rows, ops, batches).with_columns(
        stream=pl.lit(None, pl.Int64), device_source=pl.lit("kernels", TEXT)
    )
    if marked["device_start_ns"].count():
        sides = _with_recorded(sides, marked[_RECORDED].drop_nulls("device_start_ns"))
    runs = (
        rows.hstack([step_at(rows["start_ns"], tables[STEPS])])
        .lazy()
        .join(
            sides.lazy().sort("device", "device_start_ns"),
            "range_id",
            "left",
            maintain_order="left_right",
        )
        .with_columns(pl.col("range_id").rle_id().cast(pl.Int64))
    )
    return {RANGES: RANGES.conform(runs.collect(engine=engine_for(rows)))}


def _with_recorded(launched: pl.DataFrame, recorded: pl.DataFrame) -> pl.DataFrame:
    """Each range's time on the device, from the best source that it has.

    Best are the runs that the device recorded with both ends, then the kernels that the range
    `launched`, and last a recorded run whose end is lost.
    """
    run, sums = ("range_id", "device"), ("kernel_count", "kernel_ns")
    recorded = recorded.with_columns(device_source=pl.lit("recorded", TEXT))
    whole = recorded.drop_nulls("device_duration_ns").join(
        launched.select(*run, *sums), run, "left"
    )
    sides = whole.with_columns(pl.when(pl.len().over(run) == 1).then(pl.col(sums)).name.keep())
    for others in (launched, recorded):
        sides = pl.concat([sides, others.join(sides, "range_id", "anti")], how="diagonal")
    return sides


RANGES_STAGE = Stage(
    ranges,
    [MARKED_RANGES, OP_SPANS, KERNELS, STEPS],
    [RANGES],
    all_steps=True,
    in_outline=True,
    windowed=Windowed(_on_spilled, [KERNELS]),
)
