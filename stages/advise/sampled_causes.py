"""What system samples say of a finding's cause: a saturated CPU, disk or port, or a host that
was not running."""

import polars as pl

from pipeline.context import Context
from pipeline.table import TEXT, Tables
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.device_view import DeviceView
from stages.advise.evidence import Row
from stages.advise.pricing import finding_id
from stages.algorithms.intervals import Intervals, bounds
from stages.model.sample_metrics import WAYS
from stages.model.tables.samples import LOADS, SAMPLES

COLUMNS = ("device", "time_ns", "metric", "part", "value")

_LOAD_OF_METRIC = {
    "host_cpu_mean_usage": "machine",
    "host_cpu_usage": "cpu",
    "host_disk_io_wait": "disk",
    **{f"roce_{way}_usage": "port" for way in WAYS},
}
_WAITS_FOR_HOST = ("device_idle/host", "device_idle/unexplained", "slow_dispatch")
_WAITS_FOR_WORKERS = ("slow_dataloader",)
_BETWEEN_HOSTS = ("exposed_communication/transfer", "low_bandwidth/rdma")

_LEAST_READINGS = 5
"""CPU time is counted in steps of 10 ms, so a few readings say little."""
_LEAST_OF_PERIOD = 0.25
"""A reading is a mean over its period. It says nothing of a much shorter stretch inside that."""
_LONGEST_PERIOD = 3
"""In usual periods. After a longer one, readings were lost."""


def loads(tables: Tables, options: AdvisorOptions, context: Context) -> Tables:
    """How busy the host's CPUs, its disk and each device's ports were in each sampled period."""
    samples = tables.get(SAMPLES)
    if samples is None or samples.is_empty():
        return {LOADS: LOADS.empty()}
    time, is_host = pl.col("time_ns"), pl.col("device").is_null()
    load = pl.col("metric").replace_strict(_LOAD_OF_METRIC, default=None, return_dtype=TEXT)
    # Threads move between CPUs, so the CPUs are one series: that of the busiest.
    part = pl.when(~is_host).then(pl.concat_str("metric", "part", ignore_nulls=True))
    series = ("device", "load", "part")
    # The host's reading is of the period after it, and a device's of the period before.
    period = pl.when(is_host).then(-time.diff(-1)).otherwise(time.diff()).over(series)
    length = pl.col("duration_ns")
    rows = (
        samples.lazy()
        .with_columns(load=load)
        .drop_nulls("load")
        .group_by("device", "load", part.alias("part"), "time_ns")
        .agg(usage=pl.col("value").max())
        .sort(*series, "time_ns")
        .with_columns(duration_ns=period)
        .filter(length <= _LONGEST_PERIOD * length.median().over(series))
        .with_columns(start_ns=pl.when(is_host).then(time).otherwise(time - length))
        .rename({"device": "port_device"})
    )
    return {LOADS: LOADS.conform(rows.collect())}


def with_samples(
    finding: Row, lost: Intervals | None, view: DeviceView, options: AdvisorOptions
) -> Row:
    """A row of `findings`, with what the samples show of its `lost` time."""
    if LOADS not in view or view[LOADS].is_empty() or not lost or not view.has_timeline:
        return finding
    own = view[LOADS].filter((pl.col("port_device") == pl.lit(view.device)).fill_null(True))
    causes = _causes(own, finding_id(finding["rule"], finding["cause"]), lost, options)
    if not causes:
        return finding
    seen = " ".join(view.say(f"sampled.{one}.detail", usage=causes[one]) for one in causes)
    advice = " ".join([*(view.say(f"sampled.{one}.advice") for one in causes), finding["advice"]])
    return finding | {"detail": f"{finding['detail']} {seen}", "advice": advice, "sampled": seen}


def _causes(
    rows: pl.DataFrame, name: str, lost: Intervals, options: AdvisorOptions
) -> dict[str, float]:
    """The causes that the samples bear out, each with its usage. They are keys of sampled.toml."""
    limits = {}
    if name in _BETWEEN_HOSTS:
        limits = {"port": options.saturated_percent}
    elif name in (*_WAITS_FOR_HOST, *_WAITS_FOR_WORKERS):
        limits = dict.fromkeys(("machine", "cpu"), options.saturated_percent)
        limits["disk"] = options.disk_wait_percent
    usages = {load: _usage_during(rows.filter(load=load), lost) for load in limits}
    known = {load: usage for load, usage in usages.items() if usage is not None}
    found = {load: usage for load, usage in known.items() if usage >= limits[load]}
    if "machine" in found:
        found.pop("cpu", None)
    # A data loader's workers are other processes, so the sampled one is meant to wait for them.
    may_be_blocked = not found and name in _WAITS_FOR_HOST and "cpu" in known
    if may_be_blocked and known["cpu"] < options.blocked_percent:
        return {"blocked": known["cpu"]}
    return found


def _usage_during(rows: pl.DataFrame, lost: Intervals) -> float | None:
    """The mean usage of the busiest part in the lost time. None unless enough readings cover at
    least half of that time."""
    if rows.is_empty():
        return None
    weight, usage = pl.col("lost_ns"), pl.col("usage")
    means = (
        rows.with_columns(lost_ns=lost.covered(*bounds(rows)))
        .filter(weight >= _LEAST_OF_PERIOD * pl.col("duration_ns"))
        .group_by("part")
        .agg(pl.len(), weight.sum(), usage=(usage * weight).sum() / weight.sum())
        .filter(pl.col("len") >= _LEAST_READINGS, 2 * weight >= lost.length)
    )
    return max(means["usage"], default=None)
