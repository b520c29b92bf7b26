"""Where the step went: the first screen's bar, and the Breakdown section by step and device."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pipeline.table import STREAMING
from stages.model.kernel_kinds import KERNEL_KINDS
from stages.model.messages.number_text import time_text
from stages.sinks.report.chart_values import binned, in_unit, time_unit
from stages.sinks.report.device_labels import DEVICE, DeviceLabels, in_rank_order
from stages.sinks.report.page_model import Bar, BarPart, Block, Chart, Overview, Section
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.wording import Row, Wording

BARS = 128
ROWS = 100

IDLE_CAUSES = ("idle_host", "idle_wait", "idle_other", "idle_unsplit", "edges")
_AREAS = {
    "computing": (*KERNEL_KINDS, "computing_unsplit"),
    "communication": (),
    "idle": IDLE_CAUSES,
}


def _ns(name: str) -> pl.Expr:
    return pl.col(f"{name}_ns").fill_null(0)


# Without launch times the host may have caused any gap, so none is called `other`.
_OTHER = pl.when(pl.col("idle_host_ns").is_not_null()).then(_ns("idle_other")).otherwise(0)
_PARTS = {
    **{name: _ns(name) for name in (*KERNEL_KINDS, "computing", "overlapped", "free", "span")},
    **{name: _ns(name) for name in ("idle_host", "idle_wait")},
    "computing_unsplit": _ns("computing") - pl.sum_horizontal(map(_ns, KERNEL_KINDS)),
    "communication": _ns("not_overlapped"),
    "idle_other": _OTHER,
    "idle_unsplit": _ns("free") - _ns("idle_host") - _ns("idle_wait") - _OTHER,
    "marked": pl.coalesce("step_ns", "span_ns", 0),
}


@dataclass(frozen=True)
class StepTimes:
    """Means for one step on one device, in nanoseconds. `computing`, `communication` (what
    computing does not hide) and `idle` add up to `total`."""

    devices: pl.DataFrame
    steps: pl.DataFrame
    stepless: int
    """How many devices are left out because they mark no steps while others do."""
    outside_ns: int
    """Kernel time in no step, on the devices that mark steps."""

    @classmethod
    def of(cls, breakdown: pl.LazyFrame) -> "StepTimes":
        rows = breakdown.select(*DEVICE, "step", **_PARTS)
        sums = pl.col(*_PARTS).sum(), pl.len()
        devices, steps = pl.collect_all(
            [
                rows.group_by(*DEVICE, stepped=pl.col("step").is_not_null()).agg(sums),
                rows.drop_nulls("step").group_by("step").agg(sums).sort("step"),
            ],
            engine=STREAMING,
        )
        kept = devices.filter(stepped=not steps.is_empty())
        rest = devices.filter(stepped=steps.is_empty())
        stepless = rest.join(kept, on=DEVICE, how="anti", nulls_equal=True)
        outside = rest.join(kept, on=DEVICE, how="semi", nulls_equal=True)
        outside_ns = int((outside["computing"] + outside["communication"]).sum())
        return cls(in_rank_order(_means(kept)), _means(steps), stepless.height, outside_ns)

    @property
    def mean(self) -> Row:
        return self.devices.select(pl.col(pl.Float64).mean()).row(0, named=True)


def _means(sums: pl.DataFrame) -> pl.DataFrame:
    edges = (pl.col("marked") - pl.col("span")).clip(0)
    return sums.with_columns(pl.col(*_PARTS) / pl.col("len")).with_columns(
        edges=edges, idle=pl.col("free") + edges, total=pl.col("span") + edges
    )


def overview(times: StepTimes, words: Wording) -> Overview:
    question = words("step.question")
    if times.devices.is_empty() or not (total := (mean := times.mean)["total"]):
        return Overview(question, words("step.no_kernels"), words("step.no_kernels_lead"))

    def part(name: str, parts: Sequence[BarPart] = ()) -> BarPart:
        return BarPart(
            words(f"step_part.{name}"), name, time_text(mean[name]), mean[name] / total, parts
        )

    def parts_of(area: str) -> list[BarPart]:
        if area == "communication":
            return [part("overlapped")] if mean["overlapped"] else []
        names = sorted((name for name in _AREAS[area] if mean[name] > 0), key=lambda n: -mean[n])
        return [part(name) for name in names]

    areas = [part(area, parts_of(area)) for area in _AREAS]
    largest = max(_AREAS, key=lambda area: mean[area])
    whole = "capture" if times.steps.is_empty() else "step"
    answer = words(f"step.{whole}.{largest}", total=total, share=mean[largest] / total)
    return Overview(question, answer, _lead(times, words), [Bar("", "", 1, areas)], areas)


def _lead(times: StepTimes, words: Wording) -> str:
    devices, mean = words.count("device", times.devices.height), times.mean
    if times.steps.is_empty():
        return words("step.lead.no_steps", devices=devices)
    steps = words.count("step", times.steps.height)
    alone = times.steps.height == times.devices.height == 1
    lines = [words("step.lead.alone" if alone else "step.lead.mean", steps=steps, devices=devices)]
    if mean["total"] > 1.01 * mean["marked"]:
        lines.append(words("step.lead.behind", marked=mean["marked"]))
    if times.stepless:
        lines.append(words("step.lead.stepless", devices=words.count("device", times.stepless)))
    if times.outside_ns:
        lines.append(words("step.lead.outside", time=times.outside_ns / times.devices.height))
    return words.join(lines)


def section(times: StepTimes, devices: DeviceLabels, words: Wording) -> Section:
    steps = times.steps.with_columns(label=pl.col("step").cast(pl.String))
    ranks = devices.labelled(times.devices)
    axes = {"step": steps, devices.noun: ranks}
    axes = {noun: rows for noun, rows in axes.items() if rows.height > 1}
    blocks: list[Block | None] = [
        stacked_bars(rows, noun, list(_AREAS), words, half=len(axes) > 1)
        for noun, rows in axes.items()
    ]
    blocks += [_figures(rows, noun, words) for noun, rows in axes.items()]
    return Section("breakdown", words("section.breakdown"), blocks, words("breakdown.lead"))


def stacked_bars(
    rows: pl.DataFrame, noun: str, parts: Sequence[str], words: Wording, half: bool
) -> Chart:
    """A chart with one bar for each row or bin of rows. `parts` are the columns to stack."""
    rows, labels, width = binned(rows, BARS)
    # A mean would hide one slow rank among its neighbours.
    rows = rows.with_columns(unusual=_unusual(parts))
    bins = rows.filter(pl.col("unusual").rank("ordinal", descending=True).over("bin") == 1)
    unit = time_unit(bins.select(pl.sum_horizontal(parts)).to_series())
    series = [
        {"name": words(f"step_part.{part}"), "color": part, "values": in_unit(bins[part], unit)}
        for part in parts
        if bins[part].sum() > 0
    ]
    names = bins["label"].to_list()
    view = {
        "labels": labels,
        "names": names,
        "axis": words(f"column.{noun}"),
        "unit": unit[0],
        "series": series,
    }
    note = words("breakdown.binned", width=width) if width > 1 else ""
    return Chart(words(f"breakdown.by.{noun}"), "stack", [view], note, half)


def _unusual(parts: Sequence[str]) -> pl.Expr:
    return pl.max_horizontal((pl.col(part) - pl.col(part).median()).abs() for part in parts)


def _figures(rows: pl.DataFrame, noun: str, words: Wording) -> Block | None:
    shown = rows.filter(_unusual(list(_AREAS)).rank("ordinal", descending=True) <= ROWS)
    note = words("breakdown.unusual", shown=ROWS, total=rows.height) if rows.height > ROWS else ""
    times = [Field(name, "time", bar=name in _AREAS) for name in ("total", *_AREAS, "overlapped")]
    fields = [Field("label", "word", noun), *times]
    return page_table(words, words(f"breakdown.figures.{noun}"), shown, fields, note, folded=True)
