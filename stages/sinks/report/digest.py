"""Boils a profile down for the report, so that the run never reads its kernels or allocations."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import TEXT, Column, Table, Tables
from stages.collective_names import collective_kind
from stages.tables.analysis import IDLE_GAPS
from stages.tables.device import KERNELS
from stages.tables.host import MEMORY, OPS

SHAPES_KEPT = 30
CURVE_BINS = 300
GAP_LIMITS_NS = (10_000, 100_000, 1_000_000, 10_000_000)
_STEP_MARKS = 40

TOTALS = Table(
    "report_totals",
    "Events of one name on one device, within its steps if it has any.",
    [
        Column("device", pl.Int32, "Null for the host."),
        Column(
            "subject",
            TEXT,
            "`kernel` (by op type), `shape` (the longest by name and shapes), `collective`, "
            "`gap` (by the kernel that ended it), `gap_length` or `op` (by self time).",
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
    parts = [
        rows
        for (device,), kernels in _by_device(tables[KERNELS].select(_KERNEL_COLUMNS))
        for rows in _device_totals(device, kernels, tables[IDLE_GAPS])
    ]
    if OPS in tables and not tables[OPS].is_empty():
        parts.append(_host_totals(tables[OPS]))
    curves = [
        curve for (device,), rows in _by_device(tables[MEMORY]) for curve in _curves(device, rows)
    ]
    return {
        TOTALS: pl.concat([TOTALS.empty(), *map(TOTALS.conform, pl.collect_all(parts))]),
        MEMORY_CURVES: pl.DataFrame(curves, schema=MEMORY_CURVES.schema, orient="row"),
    }


_KERNEL_COLUMNS = (
    *("device", "kernel_id", "step", "role", "duration_ns"),
    *("name", "op_type", "task_type", "input_shapes"),
)


def _by_device(rows: pl.DataFrame) -> list[tuple[tuple[int], pl.DataFrame]]:
    devices = rows["device"].unique().sort()
    if len(devices) == 1:
        return [((devices[0],), rows)]
    return [((one,), rows.filter(rows["device"].eq_missing(one))) for one in devices]


def _totals(
    rows: pl.LazyFrame, subject: str, device: int | None, steps: int, **keys: pl.Expr | str
) -> pl.LazyFrame:
    duration = pl.col("duration_ns")
    within = pl.col("step").is_not_null() if steps else pl.lit(True)
    return (
        rows.filter(within, duration >= 0)
        .with_columns(**keys)
        .group_by(*keys)
        .agg(count=pl.len(), total_ns=duration.sum(), max_ns=duration.max())
        .with_columns(
            pl.col(*keys).cast(pl.String),
            subject=pl.lit(subject),
            device=pl.lit(device, pl.Int32),
            steps=steps,
        )
        .sort(-pl.col("total_ns"), *keys)
    )


def _device_totals(device: int, kernels: pl.DataFrame, gaps: pl.DataFrame) -> list[pl.LazyFrame]:
    where = device, kernels["step"].drop_nulls().n_unique()
    compute, collectives = (kernels.lazy().filter(role=role) for role in ("compute", "collective"))
    kind = pl.coalesce("op_type", "name")
    idle = gaps.lazy().filter(pl.col("device").eq_missing(device))
    ended = idle.join(kernels.lazy().select("kernel_id", "name"), on="kernel_id", how="left")
    length = pl.sum_horizontal(pl.col("duration_ns") >= limit for limit in GAP_LIMITS_NS)
    shapes = _totals(compute, "shape", *where, name="name", shapes="input_shapes")
    return [
        _totals(compute, "kernel", *where, name=kind, core="task_type"),
        shapes.head(SHAPES_KEPT),
        _totals(collectives, "collective", *where, name=collective_kind(pl.col("name"))),
        _totals(ended, "gap", *where, name="name"),
        _totals(idle, "gap_length", *where, name=length),
    ]


def _host_totals(ops: pl.DataFrame) -> pl.LazyFrame:
    calls = (
        ops.lazy()
        .filter(pl.col("kind").is_in(["op", "annotation"]))
        .select("step", "name", duration_ns="self_ns")
    )
    return _totals(calls, "op", None, ops["step"].drop_nulls().n_unique(), name="name")


def _curves(device: int, memory: pl.DataFrame) -> Iterator[tuple[object, ...]]:
    timed = memory.select(
        "kind", "component", "step", "time_ns", "allocated_bytes", "reserved_bytes"
    )
    timed = timed.drop_nulls("time_ns")
    framework = timed.filter(component="framework")
    # Samples see the frees too.
    samples = framework.filter(kind="sample")
    framework = framework if samples.is_empty() else samples
    measures = {
        "allocated": (framework, "allocated_bytes"),
        "reserved": (framework, "reserved_bytes"),
        "process": (timed.filter(component="process"), "reserved_bytes"),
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


_Numbers = np.typing.NDArray[np.int64]


def _thinned(times: _Numbers, values: _Numbers) -> tuple[_Numbers, _Numbers]:
    """The first reading, and the highest and the last of each bin of time."""
    order = np.argsort(times, kind="stable")
    times, values = times[order], values[order]
    bins = (times - times[0]) // ((times[-1] - times[0]) // CURVE_BINS + 1)
    starts = np.flatnonzero(np.diff(bins, prepend=-1))
    sizes = np.diff(starts, append=len(times))
    highest = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, starts), sizes))
    kept = np.unique([0, *highest[np.searchsorted(highest, starts)], *(starts + sizes - 1)])
    return times[kept], values[kept]
