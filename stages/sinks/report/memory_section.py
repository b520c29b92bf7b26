"""The section on memory over time."""

from typing import Any

import polars as pl

from pipeline.table import STREAMING
from stages.sinks.report.chart_values import byte_unit, in_unit, step_marks, time_unit
from stages.sinks.report.device_labels import DEVICE, DeviceLabels
from stages.sinks.report.page_model import Chart, Section
from stages.sinks.report.profile_totals import CURVE_BINS, MEASURES
from stages.sinks.report.wording import Wording

DEVICES_SHOWN = 8


def section(curves: pl.LazyFrame, devices: DeviceLabels, words: Wording) -> Section:
    order = -pl.col("peak_bytes"), pl.col("rank").fill_null(0), "profile", "device"
    # One device more than is shown tells whether there are more.
    rows = curves.bottom_k((DEVICES_SHOWN + 1) * len(MEASURES), by=order).collect(engine=STREAMING)
    if rows.is_empty():
        return Section("memory", words("section.memory"), [])
    rows = rows.sort(*order, pl.col("measure").cast(pl.String).cast(pl.Enum(MEASURES)))
    peaks = rows.select(*DEVICE, "peak_bytes").unique(maintain_order=True)
    fullest = peaks.head(DEVICES_SHOWN)
    views: list[dict[str, Any]] = []
    for one in fullest.iter_rows(named=True):
        own = rows.filter(pl.col("device").eq_missing(one["device"]), profile=one["profile"])
        label = words("memory.view", device=devices.name(one), peak=one["peak_bytes"])
        views.append({"label": label, **_view(own, words)})
    notes = [words("memory.note", bins=CURVE_BINS)]
    if peaks.height > fullest.height:
        notes.append(words("memory.fullest", shown=fullest.height))
    first = fullest.row(0, named=True)
    measure = views[0]["series"][0]["name"]
    lead = words(
        "memory.peak", measure=measure, peak=first["peak_bytes"], device=devices.name(first)
    )
    chart = Chart(words("memory.title"), "lines", views, words.join(notes))
    return Section("memory", words("section.memory"), [chart], lead)


def _view(curves: pl.DataFrame, words: Wording) -> dict[str, Any]:
    levels = curves.filter(pl.col("measure") != "step")
    time, size = time_unit(levels["times_ns"].list.max()), byte_unit(levels["values"].list.max())
    series = [
        {
            "name": words(f"memory.{measure}"),
            "color": measure,
            "x": in_unit(times, time),
            "y": in_unit(values, size),
        }
        for measure, times, values in zip(*levels["measure", "times_ns", "values"], strict=True)
    ]
    steps = curves.filter(measure="step")
    marks = [
        mark
        for times, numbers in zip(*steps["times_ns", "values"], strict=True)
        for mark in step_marks(times, numbers, time, words)
    ]
    return {"xUnit": time[0], "unit": size[0], "series": series, "marks": marks}
