"""Gathers the ranges of every source, and gives each its device side."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Tables
from pipeline.windows import Large, Windowed, Windows
from stages.analyze.ranges.launched_inside import COUNTS, KERNEL_COLUMNS, Batches, launched_inside
from stages.analyze.ranges.user_ranges import user_ranges
from stages.model.marked_ranges import IS_MARK
from stages.model.steps import step_at
from stages.model.tables.device import KERNELS
from stages.model.tables.host import STEPS
from stages.model.tables.ranges import MARKED_RANGES, OP_SPANS, RANGES

_ID = pl.col("range_id")


def ranges(tables: Tables, options: Options, context: Context) -> Tables:
    """List the mstx, NVTX and `record_function` ranges, with their time on the devices."""
    return _ranges(tables, lambda: [tables[KERNELS][KERNEL_COLUMNS].filter(COUNTS)])


def _on_spilled(large: Large, small: Tables, options: Options, windows: Windows) -> Tables:
    runs = list(large[KERNELS].in_runs_of(windows.rows))
    return _ranges(small, lambda: (run.read(*KERNEL_COLUMNS).filter(COUNTS) for run in runs))


def _ranges(tables: Tables, kernels: Batches) -> Tables:
    marked, ops = tables[MARKED_RANGES], tables[OP_SPANS]
    parts = []
    if len(marked):
        parts.append(marked.with_columns(range_id="message_id", is_mark=IS_MARK))
    if len(ops) and len(own := user_ranges(ops)):
        source = pl.lit("record_function", TEXT)
        parts.append(own.with_columns(range_id=-1 - pl.col("op_id"), source=source, is_mark=False))
    if not parts:
        return {RANGES: RANGES.empty()}
    rows = pl.concat(map(RANGES.conform, parts)).sort(
        "start_ns", "duration_ns", "range_id", descending=[False, True, False], maintain_order=True
    )
    rows = rows.with_columns(_ID.rle_id().cast(pl.Int64), step_at(rows["start_ns"], tables[STEPS]))
    launched = launched_inside(
        rows.filter(_ID.is_first_distinct(), ~pl.col("is_mark")), ops, kernels
    )
    return {RANGES: _with_device_sides(rows, launched)}


def _with_device_sides(rows: pl.DataFrame, launched: pl.DataFrame) -> pl.DataFrame:
    """A range keeps the device side that was recorded whole. Any other takes its kernels'."""
    sums = ("kernel_count", "kernel_ns")
    is_recorded = pl.col("device_duration_ns").is_not_null()
    rows = rows.filter(is_recorded | ~is_recorded.any().over("range_id"))
    others = rows.filter(~is_recorded)
    derived = others.unique("range_id").drop(launched.columns[1:]).join(launched, "range_id")
    parts = [
        derived.with_columns(device_source=pl.lit("kernels"), stream=None),
        others.join(launched, "range_id", "anti").with_columns(
            device_source=pl.when(pl.col("device_start_ns").is_not_null()).then(pl.lit("recorded"))
        ),
    ]
    if len(recorded := rows.filter(is_recorded)):
        run = ("range_id", "device")
        recorded = recorded.drop(sums).join(launched.select(*run, *sums), run, "left")
        ran_once = pl.when(pl.len().over(run) == 1).then(pl.col(sums)).name.keep()
        parts.append(recorded.with_columns(ran_once, device_source=pl.lit("recorded")))
    return pl.concat(map(RANGES.conform, parts)).sort("range_id", "device", "device_start_ns")


RANGES_STAGE = Stage(
    ranges,
    [MARKED_RANGES, OP_SPANS, KERNELS, STEPS],
    [RANGES],
    all_steps=True,
    windowed=Windowed(_on_spilled, [KERNELS]),
)
