"""Boils a profile down for the report, so that the run never reads its kernels or allocations."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import TEXT, Column, Table, Tables
from stages.algorithms.arrays import Ints
from stages.analyze.allocator_totals import allocator_readings
from stages.model.tables.analysis import IDLE_GAPS
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.device import DEVICES, KERNELS
from stages.model.tables.host import MEMORY, OPS

SHAPES_KEPT = 30
CURVE_BINS = 300
GAP_LIMITS_NS = (10_000, 100_000, 1_000_000, 10_000_000)
MEASURES = ("allocated", "reserved", "process", "step")
_STEP_MARKS = 40

_KERNEL_COLUMNS = [
    *("device", "kernel_id", "step", "role", "duration_ns"),
    *("name", "op_type", "task_type", "input_shapes"),
]
_MEMORY_COLUMNS = [
    *("device", "kind", "component", "step", "time_ns"),
    *("allocated_bytes", "reserved_bytes"),
]
_NAME, _CORE = pl.col("name"), pl.col("task_type").alias("core")

_Events = tuple[pl.LazyFrame, list[pl.Expr]]
"""Rows with a step and a duration, and what they are grouped by."""

TOTALS = Table(
    "report_totals",
    "Events of one name on one device, within its steps if it has any.",
    [
        Column("device", pl.Int32, "Null for the host."),
        Column(
            "subject",
            TEXT,
            "`kernel` (by op type), `shape` (the longest by name and shapes), `collective`, "
            "`gap` (by the kernel that ended it), `gap_length` or `op` (by self time). One row "
            "with no figures stands for each `device`, named by its chip, and one for the `host`.",
        ),
        Column("name", TEXT, "For `gap_length`, how many of the limits it reaches."),
        Column("core", TEXT),
        Column("shapes", TEXT),
        Column("count", pl.Int64),
        Column("total_ns", pl.Int64),
        Column("max_ns", pl.Int64),
        Column("steps", pl.Int64, "How many steps the device has; 0 if it marks none."),
    ],
    made_by=("report",),
    public=False,
)

MEMORY_CURVES = Table(
    "report_memory",
    "One measure of a device's memory over time, thinned so that every peak stays.",
    [
        Column("device", pl.Int32),
        Column("peak_bytes", pl.Int64, "Of the device's first measure."),
        Column("measure", TEXT, "`allocated`, `reserved` or `process`; `step` marks steps."),
        Column("times_ns", pl.List(pl.Int64), "From the device's first reading."),
        Column("values", pl.List(pl.Int64), "Bytes, or step numbers."),
    ],
    made_by=("report",),
    public=False,
)


def digest(tables: Tables, options: Options, context: Context) -> Tables:
    kernels = _by_device(tables[KERNELS][_KERNEL_COLUMNS])
    parts = [_device_totals(device, rows, tables) for device, rows in kernels]
    if OPS in tables and not tables[OPS].is_empty():
        parts.append(_host_totals(tables[OPS]))
    memory = _by_device(tables[MEMORY][_MEMORY_COLUMNS])
    curves = [curve for device, rows in memory for curve in _curves(device, rows)]
    return {
        TOTALS: pl.concat([TOTALS.empty(), *parts]),
        MEMORY_CURVES: pl.DataFrame(curves, schema=MEMORY_CURVES.schema, orient="row"),
    }


def _by_device(rows: pl.DataFrame) -> list[tuple[int, pl.DataFrame]]:
    devices = rows["device"].unique().sort()
    return [(one, _on(one, rows) if len(devices) > 1 else rows) for one in devices]


def _on(device: int, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(rows["device"].eq_missing(device))


def _device_totals(device: int, kernels: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    compute = kernels.lazy().filter(role="compute")
    gaps = _on(device, tables[IDLE_GAPS]["device", "step", "duration_ns", "kernel_id"]).lazy()
    collectives = _on(device, tables[COLLECTIVES]["device", "step", "duration_ns", "kind"]).lazy()
    length = pl.sum_horizontal(pl.col("duration_ns") >= limit for limit in GAP_LIMITS_NS)
    names = kernels.lazy().select("kernel_id", "name")
    events: dict[str, _Events] = {
        "kernel": (compute, [pl.coalesce("op_type", "name").alias("name"), _CORE]),
        "shape": (compute, [_NAME, pl.col("input_shapes").alias("shapes")]),
        "collective": (collectives, [pl.col("kind").alias("name")]),
        "gap": (gaps.join(names, on="kernel_id", how="left"), [_NAME]),
        "gap_length": (gaps, [length.alias("name")]),
    }
    chip = next(iter(_on(device, tables[DEVICES])["chip"]), None)
    return _totals(events, kernels["step"], device, chip)


def _host_totals(ops: pl.DataFrame) -> pl.DataFrame:
    calls = ops.lazy().filter(pl.col("kind").is_in(["op", "annotation"]))
    calls = calls.select("step", "name", duration_ns="self_ns")
    return _totals({"op": (calls, [_NAME])}, ops["step"], None, None)


def _totals(
    events: dict[str, _Events], step: pl.Series, device: int | None, chip: str | None
) -> pl.DataFrame:
    steps, duration = step.unique().count(), pl.col("duration_ns")
    counted = (duration >= 0) & (pl.col("step").is_not_null() | (steps == 0))
    sums = pl.collect_all(
        rows.filter(counted)
        .group_by(keys)
        .agg(count=pl.len(), total_ns=duration.sum(), max_ns=duration.max())
        for rows, keys in events.values()
    )
    parts = [pl.DataFrame({"subject": "host" if device is None else "device", "name": [chip]})]
    for subject, rows in zip(events, sums, strict=True):
        if subject == "shape" and rows.height > SHAPES_KEPT:
            rows = rows.sort(-pl.col("total_ns"), "name", "shapes").head(SHAPES_KEPT)
        parts.append(rows.with_columns(_NAME.cast(pl.String), subject=pl.lit(subject)))
    whole = pl.concat(parts, how="diagonal_relaxed").with_columns(device=device, steps=steps)
    return TOTALS.conform(whole).sort("subject", "name", "core", "shapes")


def _curves(device: int, memory: pl.DataFrame) -> Iterator[tuple[object, ...]]:
    framework = allocator_readings(memory)
    measures = {
        "allocated": (framework, "allocated_bytes"),
        "reserved": (framework, "reserved_bytes"),
        "process": (memory.filter(component="process").drop_nulls("time_ns"), "reserved_bytes"),
    }
    curves = {
        measure: _thinned(known["time_ns"].to_numpy(), known[column].to_numpy())
        for measure, (rows, column) in measures.items()
        if (known := rows.drop_nulls(column)).height
    }
    if not curves:
        return
    origin = min(times[0] for times, _ in curves.values())
    peak = int(next(iter(curves.values()))[1].max())
    steps = framework.drop_nulls("step").group_by("step").agg(pl.col("time_ns").min()).sort("step")
    if 0 < steps.height <= _STEP_MARKS:
        curves["step"] = steps["time_ns"].to_numpy(), steps["step"].to_numpy()
    for measure, (times, values) in curves.items():
        yield device, peak, measure, (times - origin).tolist(), values.tolist()


def _thinned(times: Ints, values: Ints) -> tuple[Ints, Ints]:
    """The first reading, and the highest and the last of each bin of time."""
    if (times[1:] < times[:-1]).any():
        order = np.argsort(times, kind="stable")
        times, values = times[order], values[order]
    edges = times[0] + (times[-1] - times[0]) // CURVE_BINS * np.arange(CURVE_BINS)
    starts = np.unique(np.searchsorted(times, edges))
    sizes = np.diff(starts, append=len(times))
    highest = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, starts), sizes))
    kept = np.unique(np.r_[0, highest[np.searchsorted(highest, starts)], starts + sizes - 1])
    return times[kept], values[kept]
