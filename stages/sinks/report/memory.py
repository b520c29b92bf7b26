"""The section on memory over time."""

from typing import Any

import polars as pl

from stages.sinks.report.blocks import Chart, Section
from stages.sinks.report.devices import DEVICE, Devices
from stages.sinks.report.digest import CURVE_BINS
from stages.sinks.report.series import STREAMING, byte_unit, scaled, time_unit
from stages.sinks.report.words import Words

DEVICES_SHOWN = 8


def section(curves: pl.LazyFrame, devices: Devices, words: Words) -> Section:
    peaks = curves.select(*DEVICE, "peak_bytes").unique().collect(engine=STREAMING)
    if peaks.is_empty():
        return Section("memory", words("section.memory"), [])
    order = -pl.col("peak_bytes"), "rank", pl.col("profile").cast(pl.String), "device"
    fullest = peaks.sort(order).head(DEVICES_SHOWN)
    theirs = pl.col("profile").is_in(fullest["profile"].to_list())
    rows = curves.filter(theirs).collect(engine=STREAMING)
    views: list[dict[str, Any]] = []
    for one in fullest.iter_rows(named=True):
        own = rows.filter(pl.col("device").eq_missing(one["device"]), profile=one["profile"])
        label = words("memory.view", device=devices.name(one), peak=one["peak_bytes"])
        views.append({"label": label, **_view(own, words)})
    notes = [words("memory.note", bins=CURVE_BINS)]
    if peaks.height > fullest.height:
        notes.append(words("memory.fullest", shown=fullest.height, total=peaks.height))
    first = fullest.row(0, named=True)
    measure = views[0]["series"][0]["name"]
    lead = words(
        "memory.peak", measure=measure, peak=first["peak_bytes"], device=devices.name(first)
    )
    chart = Chart(words("memory.title"), "lines", views, words.join(notes))
    return Section("memory", words("section.memory"), [chart], lead)


def _view(curves: pl.DataFrame, words: Words) -> dict[str, Any]:
    levels = curves.filter(pl.col("measure") != "step")
    time, size = time_unit(levels["times_ns"].list.max()), byte_unit(levels["values"].list.max())
    series = [
        {
            "name": words(f"memory.{measure}"),
            "color": measure,
            "x": scaled(times, time),
            "y": scaled(values, size),
        }
        for measure, times, values in zip(*levels["measure", "times_ns", "values"], strict=True)
    ]
    steps = curves.filter(measure="step")
    marks = [
        {"x": x, "label": words.numbered("step", [step])}
        for times, numbers in zip(*steps["times_ns", "values"], strict=True)
        for x, step in zip(scaled(times, time), numbers, strict=True)
    ]
    return {"xUnit": time[0], "unit": size[0], "series": series, "marks": marks}
