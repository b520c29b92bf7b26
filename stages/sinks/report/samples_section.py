"""The section on system samples: each family of counters, drawn against the steps."""

from typing import Any

import polars as pl

from pipeline.table import STREAMING, Scans
from stages.analyze.sample_curves import POINTS
from stages.model.messages.number_text import Unit, unit_for
from stages.model.sample_metrics import PCIE_METRICS, UNITS, WAYS
from stages.model.tables.report import SAMPLE_CURVES
from stages.sinks.report.chart_values import byte_unit, in_unit, step_marks, time_unit
from stages.sinks.report.device_labels import DEVICE, DeviceLabels
from stages.sinks.report.page_model import Chart, Section
from stages.sinks.report.wording import Row, Wording

DEVICES_SHOWN = 4

_ACCESSES = ("read", "write")
CHARTS = {
    "host_cpu": ("host_busiest_thread_usage", "host_cpu_usage", "host_cpu_mean_usage"),
    "cores": ("cube_core_usage", "vector_core_usage"),
    "bandwidth": tuple(f"{of}_{way}_bandwidth" for of in ("hbm", "ddr") for way in _ACCESSES),
    "used": ("process_hbm_used", "device_hbm_used", "process_ddr_used", "device_ddr_used"),
    "hit_rate": ("l2_hit_rate", "l2_victim_rate", "llc_read_hit_rate", "llc_write_hit_rate"),
    "traffic": ("llc_read_bandwidth", "llc_write_bandwidth", "qos_bandwidth"),
    "links": tuple(f"{link}_{way}_bandwidth" for link in ("hccs", "roce", "nic") for way in WAYS),
    "ports": tuple(f"{link}_{way}_usage" for link in ("roce", "nic") for way in WAYS),
    "pcie": tuple(name for name in PCIE_METRICS if name.endswith("bandwidth")),
    "host_load": ("host_memory_usage", "host_disk_io_wait", "host_network_usage"),
    "host_io": ("host_disk_read_bandwidth", "host_disk_write_bandwidth", "host_network_bandwidth"),
}
"""The metrics of each chart. They share a unit."""

_COLORS = ("computing", "transfer", "idle_stream", "waiting", "idle_host", "idle_other")
_RATE_UNITS = (("GB/s", 1e9), ("MB/s", 1e6), ("kB/s", 1e3))
_CHART_OF = {metric: chart for chart, metrics in CHARTS.items() for metric in metrics}


def section(scans: Scans, devices: DeviceLabels, words: Wording) -> Section:
    title = words.say("report_samples.section")
    if SAMPLE_CURVES not in scans or not scans[SAMPLE_CURVES].select(pl.len()).collect().item():
        return Section("samples", title, [])
    curves = _of_busiest_devices(scans[SAMPLE_CURVES])
    charts = [
        _chart(name, own, devices, words)
        for name in CHARTS
        if (own := curves.filter(chart=name)).height
    ]
    return Section("samples", title, charts, words.say("report_samples.lead", points=POINTS))


def _of_busiest_devices(curves: pl.LazyFrame) -> pl.DataFrame:
    """For each `chart`, the curves of the devices with the highest means, and their `place`."""
    chart = pl.col("metric").replace_strict(_CHART_OF, default=None, return_dtype=pl.String)
    curves = curves.with_columns(chart=chart).drop_nulls(["chart", "mean"])
    busiest = (
        curves.group_by("chart", *DEVICE)
        .agg(highest=pl.col("mean").max())
        .sort(-pl.col("highest"), "rank", "profile", "device")
        .with_columns(place=pl.int_range(pl.len()).over("chart"), total=pl.len().over("chart"))
        .filter(pl.col("place") < DEVICES_SHOWN)
        .collect(engine=STREAMING)
    )
    chosen = curves.join(busiest.lazy(), ["chart", *DEVICE], nulls_equal=True)
    return chosen.collect(engine=STREAMING).sort("place")


def _chart(name: str, curves: pl.DataFrame, devices: DeviceLabels, words: Wording) -> Chart:
    def label(row: Row) -> str:
        if row["device"] is not None:
            return devices.name(row)
        if devices.noun == "rank":
            return words("named.rank", label=row["rank"])
        return words.profile(row["profile"])

    unit = _unit(UNITS[CHARTS[name][0]], curves["values"].list.max())
    views = [
        {"label": label(own.row(0, named=True)), **_view(own, CHARTS[name], unit, words)}
        for own in curves.partition_by("place")
    ]
    title, total = words.say(f"report_samples.chart.{name}"), curves["total"][0]
    is_cut = total > len(views)
    note = words.say("report_samples.busiest", shown=len(views), total=total) if is_cut else ""
    if len(views) == 1 and devices.noun != "device":
        # With one view there is no menu to say whose it is.
        title = f"{title} · {views[0]['label']}"
    return Chart(title, "lines", views, note, half=True)


def _unit(stated: str, values: pl.Series) -> Unit:
    if stated == "B/s":
        return unit_for(values.to_numpy().max(), _RATE_UNITS)
    return byte_unit(values) if stated == "B" else (stated, 1)


def _view(
    curves: pl.DataFrame, metrics: tuple[str, ...], unit: Unit, words: Wording
) -> dict[str, Any]:
    first, time = curves.row(0, named=True), time_unit(curves["span_ns"])
    series = [
        {
            "name": words.say(f"report_samples.metric.{metric}"),
            "color": color,
            "shape": "hv" if first["device"] is None or UNITS[metric] == "B" else "vh",
            "x": in_unit(own["times_ns"][0], time),
            "y": in_unit(own["values"][0], unit),
        }
        for metric, color in zip(metrics, _COLORS, strict=False)
        if (own := curves.filter(metric=metric)).height
    ]
    marks = step_marks(curves["step_times_ns"][0], first["steps"], time, words)
    axes = {"xUnit": time[0], "xRange": [0, first["span_ns"] / time[1]], "unit": unit[0]}
    return {**axes, "series": series, "marks": marks}
