"""The Breakdown section: the account of time by step and by device."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from stages.model.mean_step import mean_steps
from stages.model.tables.account import STATE_COLUMNS, STATES
from stages.sinks.report.chart_values import binned, in_unit, time_unit
from stages.sinks.report.device_labels import DEVICE, DeviceLabels, in_rank_order
from stages.sinks.report.page_model import Block, Chart, Section
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.run_jobs import RunJobs, ShownJob
from stages.sinks.report.wording import Wording

BARS = 128
ROWS = 100


class Layer(NamedTuple):
    """One colour of a chart of stacked bars."""

    column: str
    name: str
    color: str


def section(jobs: RunJobs, devices: DeviceLabels, words: Wording) -> Section:
    blocks = jobs.blocks_apart(_blocks(job, devices, words) for job in jobs.in_detail)
    lead = words.join([words("breakdown.lead"), jobs.detail_note(words)])
    return Section("breakdown", words("section.breakdown"), blocks, lead)


def device_means(job: ShownJob, devices: DeviceLabels) -> pl.DataFrame:
    """The mean step of each device of a job, with its `label`."""
    return devices.labelled(in_rank_order(mean_steps(job.steps, *DEVICE)))


def state_fields(means: pl.DataFrame, words: Wording) -> list[Field]:
    """The columns of a table that shows rows of `mean_steps`: the step, and each state it has."""
    states = [
        Field(f"{state}_ns", "time", bar=True, title=words.state(state))
        for state in STATES
        if means[f"{state}_ns"].sum()
    ]
    return [Field("step_ns", "time", "total"), *states]


def stacked_bars(
    rows: pl.DataFrame, noun: str, layers: Sequence[Layer], words: Wording, half: bool
) -> Chart:
    """A chart with one bar for each row or bin of rows."""
    layers = [one for one in layers if rows[one.column].sum()] or layers
    columns = [one.column for one in layers]
    rows, labels, width = binned(rows.with_columns(pl.col(columns).fill_null(0)), BARS)
    # A mean would hide one slow rank among its neighbours.
    rows = rows.with_columns(unusual=_unusual(columns))
    bins = rows.filter(pl.col("unusual").rank("ordinal", descending=True).over("bin") == 1)
    unit = time_unit(bins.select(pl.sum_horizontal(columns)).to_series())
    series = [
        {"name": one.name, "color": one.color, "values": in_unit(bins[one.column], unit)}
        for one in layers
    ]
    view = {
        "labels": labels,
        "names": bins["label"].to_list(),
        "axis": words(f"column.{noun}"),
        "unit": unit[0],
        "series": series,
    }
    note = words("breakdown.binned", width=width) if width > 1 else ""
    return Chart(words(f"breakdown.by.{noun}"), "stack", [view], note, half)


def _blocks(job: ShownJob, devices: DeviceLabels, words: Wording) -> list[Block | None]:
    steps = mean_steps(job.steps, "step").with_columns(label=pl.col("step").cast(pl.String))
    axes = {"step": steps, devices.noun: device_means(job, devices)}
    axes = {noun: rows for noun, rows in axes.items() if rows.height > 1}
    layers = [Layer(f"{state}_ns", words.state(state), state) for state in STATES]
    return [
        *(stacked_bars(rows, noun, layers, words, len(axes) > 1) for noun, rows in axes.items()),
        *(_figures(rows, noun, words) for noun, rows in axes.items()),
    ]


def _unusual(columns: Sequence[str]) -> pl.Expr:
    return pl.max_horizontal((pl.col(name) - pl.col(name).median()).abs() for name in columns)


def _figures(rows: pl.DataFrame, noun: str, words: Wording) -> Block | None:
    shown = rows.filter(_unusual(STATE_COLUMNS).rank("ordinal", descending=True) <= ROWS)
    note = words("breakdown.unusual", shown=ROWS, total=rows.height) if rows.height > ROWS else ""
    fields = [Field("label", "word", noun), *state_fields(rows, words)]
    return page_table(words, words(f"breakdown.figures.{noun}"), shown, fields, note, folded=True)
