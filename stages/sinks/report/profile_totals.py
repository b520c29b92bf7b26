"""Sums each profile for the report, so that the page is made without reading every kernel."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables, engine_for
from stages.algorithms.arrays import Ints, filtered, frame_of, is_known, is_one_of, sorted_by
from stages.analyze.allocator_totals import allocator_readings
from stages.analyze.row_lookup import by_device
from stages.model.steps import in_whole_steps
from stages.model.tables.account import SEGMENTS
from stages.model.tables.communication import COLLECTIVES, IS_FUSED
from stages.model.tables.device import DEVICES, KERNELS
from stages.model.tables.host import MEMORY, OPS
from stages.model.tables.report import DEVICE_TOTALS, MEMORY_CURVES, MOST_STEP_MARKS, TOTALS

SHAPES_KEPT = 30
CURVE_BINS = 300
GAP_LIMITS_NS = (10_000, 100_000, 1_000_000, 10_000_000)
MEASURES = ("allocated", "reserved", "process", "step")

DEVICE_COLUMNS = {
    KERNELS: (
        *("kernel_id", "step", "role", "name", "op_type", "core"),
        *("input_shapes", "duration_ns"),
    ),
    SEGMENTS: ("step", "state", "kernel_id", "duration_ns"),
}
"""What `device_totals` reads of the large tables."""

PROFILE_COLUMNS = {
    OPS: ("step", "kind", "name", "self_ns"),
    MEMORY: ("device", "kind", "component", "step", "time_ns", "allocated_bytes", "reserved_bytes"),
}
"""What `profile_totals` reads of them."""

_NAME, _CORE = pl.col("name"), pl.col("core")

_Events = tuple[pl.LazyFrame, list[pl.Expr]]
"""Rows with a step and a duration, and what they are grouped by."""


def profile_totals(tables: Tables, options: Options, context: Context) -> Tables:
    """Add the host's totals to those of the devices, and thin out the memory readings."""
    tables = in_whole_steps(tables)
    parts = [tables[DEVICE_TOTALS]]
    if OPS in tables and not tables[OPS].is_empty():
        parts.append(_host_totals(tables[OPS]))
    # Device scope would drop the readings whose device is unknown.
    memory = by_device(tables[MEMORY])
    curves = [curve for device, rows in memory.items() for curve in _curves(device, rows)]
    rows = pl.DataFrame(curves, schema=MEMORY_CURVES.schema, orient="row")
    return {TOTALS: pl.concat(parts), MEMORY_CURVES: rows.sort("device", maintain_order=True)}


def device_totals(tables: Tables, options: Options, context: Context) -> Tables:
    """Sum one device's kernels, collectives and idle gaps by name."""
    tables = in_whole_steps(tables)
    kernels, segments = tables[KERNELS], tables[SEGMENTS]
    if kernels.is_empty():
        return {DEVICE_TOTALS: DEVICE_TOTALS.empty()}
    compute = kernels.lazy().filter(role="compute")
    # A gap has one segment for each of its causes, and they all name the kernel that ended it.
    idle = segments.lazy().filter(state="idle")
    gaps = idle.group_by("step", "kernel_id").agg(pl.col("duration_ns").sum())
    gaps = gaps.collect(engine=engine_for(segments)).lazy()
    length = pl.sum_horizontal(pl.col("duration_ns") >= limit for limit in GAP_LIMITS_NS)
    names = kernels.lazy().select("kernel_id", "name")
    events: dict[str, _Events] = {
        "kernel": (compute, [pl.coalesce("op_type", "name").alias("name"), _CORE]),
        "shape": (compute, [_NAME, pl.col("input_shapes").alias("shapes")]),
        "collective": (
            tables[COLLECTIVES].lazy().filter(~IS_FUSED),
            [pl.col("kind").alias("name")],
        ),
        "gap": (gaps.join(names, on="kernel_id", how="left"), [_NAME]),
        "gap_length": (gaps, [length.alias("name")]),
    }
    chip = next(iter(tables[DEVICES]["chip"]), None)
    return {DEVICE_TOTALS: _totals(events, segments["step"], context.device, chip)}


def _host_totals(ops: pl.DataFrame) -> pl.DataFrame:
    calls = ops.lazy().filter(pl.col("kind").is_in(["op", "annotation"]))
    calls = calls.select("step", "name", duration_ns="self_ns")
    return _totals({"op": (calls, [_NAME])}, ops["step"], None, None)


def _totals(
    events: dict[str, _Events], step: pl.Series, device: int | None, chip: str | None
) -> pl.DataFrame:
    steps, duration = step.n_unique() - step.has_nulls(), pl.col("duration_ns")
    counted = (duration >= 0) & (pl.col("step").is_not_null() | (steps == 0))
    queries = (
        rows.filter(counted)
        .group_by(keys)
        .agg(count=pl.len(), total_ns=duration.sum(), max_ns=duration.max())
        for rows, keys in events.values()
    )
    sums = pl.collect_all(queries, engine=engine_for(step.to_frame()))
    unknown = dict.fromkeys(TOTALS.schema)

    def part(subject: str, rows: pl.DataFrame) -> pl.DataFrame:
        columns = rows.to_dict() | {"name": rows["name"].cast(pl.String)}
        known = {"subject": subject, "device": device, "steps": steps}
        return frame_of(TOTALS, columns, **unknown | known)

    parts = [part("host" if device is None else "device", pl.DataFrame({"name": [chip]}))]
    for subject, rows in zip(events, sums, strict=True):
        if subject == "shape" and rows.height > SHAPES_KEPT:
            rows = rows.sort(-pl.col("total_ns"), "name", "shapes").head(SHAPES_KEPT)
        parts.append(part(subject, rows))
    return pl.concat(parts).sort("subject", "name", "core", "shapes")


def _curves(device: object, memory: pl.DataFrame) -> Iterator[tuple[object, ...]]:
    """One device's rows of `MEMORY_CURVES`."""
    framework = allocator_readings(memory)
    is_process = is_one_of(memory["component"], "process") & is_known(memory["time_ns"])
    measures = {
        "allocated": (framework, "allocated_bytes"),
        "reserved": (framework, "reserved_bytes"),
        "process": (filtered(memory, is_process), "reserved_bytes"),
    }
    curves = {
        measure: _thinned(known["time_ns"].to_numpy(), known[column].to_numpy())
        for measure, (rows, column) in measures.items()
        if (known := filtered(rows[["time_ns", column]], is_known(rows[column]))).height
    }
    if not curves:
        return
    origin = min(times[0] for times, _ in curves.values())
    peak = int(next(iter(curves.values()))[1].max())
    in_steps = sorted_by(filtered(framework, is_known(framework["step"])), "time_ns")
    numbers, firsts = np.unique(in_steps["step"].to_numpy(), return_index=True)
    if 0 < len(numbers) <= MOST_STEP_MARKS:
        curves["step"] = in_steps["time_ns"].to_numpy()[firsts], numbers
    for measure, (times, values) in curves.items():
        yield device, peak, measure, (times - origin).tolist(), values.tolist()


def _thinned(times: Ints, values: Ints) -> tuple[Ints, Ints]:
    """The times and values of the first reading, and the highest and last in each bin of time."""
    if (times[1:] < times[:-1]).any():
        order = np.argsort(times, kind="stable")
        times, values = times[order], values[order]
    edges = times[0] + (times[-1] - times[0]) // CURVE_BINS * np.arange(CURVE_BINS)
    starts = np.unique(np.searchsorted(times, edges))
    sizes = np.diff(starts, append=len(times))
    highest = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, starts), sizes))
    kept = np.unique(np.r_[0, highest[np.searchsorted(highest, starts)], starts + sizes - 1])
    return times[kept], values[kept]
