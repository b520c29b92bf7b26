"""The sections on kernels, idle time and the host, from the totals of all profiles."""

from dataclasses import dataclass, replace

import polars as pl

from pipeline.table import STREAMING
from stages.sinks.report.breakdown_section import IDLE_CAUSES, StepTimes, stacked_bars
from stages.sinks.report.device_labels import DeviceLabels
from stages.sinks.report.page_model import Block, PageTable, Section
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.profile_totals import SHAPES_KEPT
from stages.sinks.report.wording import Wording

ROWS = 30

_STEPS = pl.col("steps").clip(1)
# Integers add up to the same in any order, which doubles do not.
_PARTS_OF_A_CALL = 1_000_000
_TIME = Field("time", "time", bar=True)
_SHARE = Field("share", "share")
_CALLS = (Field("calls", "count"), Field("mean_ns", "time"), Field("max_ns", "time"))
_GAPS = (_TIME, _SHARE, Field("calls", "count", "gaps"))


@dataclass(frozen=True)
class RunTotals:
    by_name: pl.DataFrame
    """The names with the most time in each subject, as means for one step on one device."""
    shapes: pl.DataFrame
    """The kernels and shapes with the most time, each from the device where it takes longest."""

    @classmethod
    def of(cls, totals: pl.LazyFrame, times: StepTimes) -> "RunTotals":
        if not times.steps.is_empty():
            totals = totals.filter(pl.col("steps") > 0)
        is_shape, time = pl.col("subject") == "shape", pl.col("time")
        order = -time, "name", "core"
        by_name, shapes = pl.collect_all(
            [
                totals.filter(~is_shape)
                .group_by("subject", "name", "core")
                .agg(
                    pl.col("count", "total_ns").sum(),
                    pl.col("max_ns").max(),
                    pl.len(),
                    time=(pl.col("total_ns") // _STEPS).sum(),
                    calls=(pl.col("count") * _PARTS_OF_A_CALL // _STEPS).sum(),
                ),
                totals.filter(is_shape).with_columns(
                    time=pl.col("total_ns") / _STEPS, calls=pl.col("count") / _STEPS
                ),
            ],
            engine=STREAMING,
        )
        hosts, devices = (by_name.filter(subject=one)["len"].sum() for one in ("host", "device"))
        sources = pl.when(subject="op").then(hosts).otherwise(devices)
        mean = (pl.col("total_ns") / pl.col("count")).alias("mean_ns")
        by_name = (
            by_name.sort(order)
            .with_columns(
                mean,
                time / sources,
                pl.col("calls") / _PARTS_OF_A_CALL / sources,
                share=(time / time.sum().over("subject")).fill_nan(None),
                names=pl.len().over("subject"),
            )
            .filter(pl.int_range(pl.len()).over("subject") < ROWS)
        )
        shapes = (
            shapes.sort(*order, "shapes", "profile", "device")
            .unique(["name", "shapes"], keep="first", maintain_order=True)
            .head(SHAPES_KEPT)
        )
        return cls(by_name, shapes.with_columns(mean))

    @property
    def chips(self) -> list[str]:
        return sorted(self.by_name.filter(subject="device")["name"].drop_nulls())

    def table(self, words: Wording, subject: str, table: str, *fields: Field) -> PageTable | None:
        rows = self.by_name.filter(subject=subject)
        cut = words.cut(rows.height, rows["names"][0], table) if rows.height else ""
        note = words.join([words(f"totals.{subject}.note"), cut])
        return page_table(words, words(f"totals.{subject}.title"), rows, fields, note)


def kernel_section(
    totals: RunTotals, times: StepTimes, devices: DeviceLabels, words: Wording
) -> Section:
    shapes = devices.labelled(totals.shapes)
    fields = [Field("name", "name", "kernel"), Field("shapes", "name"), _TIME, *_CALLS]
    note = words("totals.shape.note", shown=SHAPES_KEPT)
    if times.devices.height > 1:
        fields.append(Field("label", "word", devices.noun))
        note = words.join([note, words("totals.shape.worst")])
    by_shape = page_table(words, words("totals.shape.title"), shapes, fields, note, folded=True)
    op_type, collective = Field("name", "name", "op_type"), Field("name", "name", "collective")
    figures = _TIME, _SHARE, *_CALLS
    blocks = [
        totals.table(words, "kernel", "kernels", op_type, Field("core", "word"), *figures),
        by_shape if shapes["shapes"].count() else None,
        totals.table(words, "collective", "collectives", collective, *figures),
    ]
    return Section("kernels", words("section.kernels"), blocks)


def idle_section(
    totals: RunTotals, times: StepTimes, devices: DeviceLabels, words: Wording
) -> Section:
    blocks: list[Block | None] = []
    if times.devices.height and (mean := times.mean)["idle"] > 0:
        listed = [
            (words(f"step_part.{name}"), time, time / mean["idle"], words(f"idle.{name}"))
            for name in sorted(IDLE_CAUSES, key=lambda name: -mean[name])
            if (time := mean[name]) > 0
        ]
        causes = pl.DataFrame(listed, schema=["cause", "time", "share", "meaning"], orient="row")
        fields = [Field("cause", "word"), _TIME, _SHARE, Field("meaning", "text")]
        blocks.append(page_table(words, words("idle.causes"), causes, fields))
        lengths = _gap_lengths(totals, words)
        if times.devices.height > 1:
            rows = devices.labelled(times.devices)
            blocks.append(stacked_bars(rows, devices.noun, IDLE_CAUSES, words, half=bool(lengths)))
            lengths = lengths and replace(lengths, half=True)
        ended = totals.table(
            words, "gap", "idle_gaps", Field("name", "name", "kernel"), *_GAPS, _CALLS[2]
        )
        blocks += [lengths, ended and replace(ended, folded=True)]
    return Section("idle", words("section.idle"), blocks)


def _gap_lengths(totals: RunTotals, words: Wording) -> PageTable | None:
    rows = totals.by_name.filter(subject="gap_length").sort("name")
    names = words.each("report.idle.length", rows["name"])
    fields = [Field("length", "word"), *_GAPS]
    title, note = words("idle.lengths"), words("idle.lengths_note")
    return page_table(words, title, rows.with_columns(length=names), fields, note, sortable=False)


def host_section(totals: RunTotals, words: Wording) -> Section:
    ops = totals.table(words, "op", "ops", Field("name", "name", "op"), _TIME, _SHARE, *_CALLS)
    return Section("host", words("section.host"), [ops])
