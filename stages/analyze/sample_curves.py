"""System samples as one curve for each device and metric, short enough to draw."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.model.tables.account import OWN_STEP_TIME
from stages.model.tables.report import MOST_STEP_MARKS, SAMPLE_CURVES
from stages.model.tables.samples import SAMPLES

POINTS = 200
COLUMNS = ("device", "time_ns", "metric", "part", "value")
STEP_COLUMNS = ("device", "step", "start_ns", "step_ns")

_VALUE = pl.col("value")
_NO_CURVE = ("netdev_", "module_")
"""Running totals, and the memory of dozens of modules."""


def sample_curves(tables: Tables, options: Options, context: Context) -> Tables:
    """Join each metric's parts, thin it out, and give it the starts of the steps."""
    samples = tables.get(SAMPLES)
    if samples is None or samples.is_empty():
        return {SAMPLE_CURVES: SAMPLE_CURVES.empty()}
    steps = tables[OWN_STEP_TIME].drop_nulls(["step", "start_ns"]).sort("device", "start_ns")
    times = pl.concat([samples["time_ns"], steps["start_ns"], steps["start_ns"] + steps["step_ns"]])
    origin, end = int(times.to_numpy().min()), int(times.to_numpy().max())
    rows = []
    for (device, metric), own in samples.group_by("device", "metric", maintain_order=True):
        if str(metric).startswith(_NO_CURVE):
            continue
        curve = _curve(own, str(metric), is_host=device is None)
        # The host's counters are drawn against the steps of its first device.
        owner = pl.col("device").first() if device is None else device
        marks = steps.filter(pl.col("device") == owner)
        marks = marks.gather_every(max(-(-marks.height // MOST_STEP_MARKS), 1))
        rows.append(
            {
                "device": device,
                "metric": metric,
                "mean": curve["value"].mean(),
                "span_ns": end - origin,
                "times_ns": (curve["time_ns"] - origin).to_list(),
                "values": curve["value"].to_list(),
                "steps": marks["step"].to_list(),
                "step_times_ns": (marks["start_ns"] - origin).to_list(),
            }
        )
    return {SAMPLE_CURVES: pl.DataFrame(rows, schema=SAMPLE_CURVES.schema)}


def _curve(rows: pl.DataFrame, metric: str, is_host: bool) -> pl.DataFrame:
    """At most `POINTS` means, each of neighbouring readings."""
    if metric == "host_cpu_usage":
        # Threads move between CPUs, so the busiest is chosen anew at each reading.
        rows = rows.group_by("time_ns").agg(_VALUE.max()).with_columns(part=None)
    # The parts are read a moment apart, so each reading joins the nearest one of the longest part.
    longest = max(rows.partition_by("part"), key=len)
    stamps = np.unique(longest["time_ns"].to_numpy())
    nearest = np.searchsorted(stamps[:-1] + np.diff(stamps) // 2, rows["time_ns"].to_numpy())
    # A device's rate is of the period before its time, and the host's of the period after.
    time = pl.col("time_ns").min() if is_host else pl.col("time_ns").max()
    return (
        rows.lazy()
        .with_columns(point=pl.Series(nearest * min(POINTS, len(stamps)) // len(stamps)))
        .group_by("point", "part", maintain_order=True)
        .agg(_VALUE.mean(), time)
        .with_columns(parts=pl.col("part").n_unique())
        .group_by("point", maintain_order=True)
        .agg(_of_all_parts(metric), time)
        .drop_nulls("value")
        .sort("time_ns")
        .collect()
    )


def _of_all_parts(metric: str) -> pl.Expr:
    if metric.endswith(("_bandwidth", "_packet_rate")):
        # Where a part has no reading, the sum is unknown.
        return pl.when(pl.len() == pl.col("parts").first()).then(_VALUE.sum()).alias("value")
    return _VALUE.max() if metric.startswith(("nic_", "roce_")) else _VALUE.mean()
