"""The heat maps of ranks by step, layer and range, and the link matrix.

Past their limits a cell stands for several ranks and shows the worst of them, never a mean, so
that one slow rank in thousands keeps its colour.
"""

from collections.abc import Mapping
from typing import Any

import polars as pl

from stages.model.mean_step import comparable_steps
from stages.model.messages.number_text import Unit, shortened
from stages.model.tables.account import STATES
from stages.sinks.report.chart_values import binned, in_unit, time_unit
from stages.sinks.report.device_labels import DEVICE, in_rank_order
from stages.sinks.report.page_model import Chart
from stages.sinks.report.wording import Wording

RANK_CELLS = 256
STEP_CELLS = 32
LAYER_CELLS = 64
LINK_CELLS = 64

# The colours span at least this share of a step, so that jitter does not look like a fault.
_LEAST_SPAN = 0.2


def rank_step_map(step_time: pl.DataFrame, delays: pl.DataFrame, words: Wording) -> Chart | None:
    """A job's `step_time` as a heat map. `delays` are its rows of `rank_steps`."""
    keys = [*DEVICE, "step"]
    rank_steps = comparable_steps(step_time).join(
        delays.select(*keys, "delay_caused_ns"), keys, "left", nulls_equal=True
    )
    measures = {
        "delay_caused_ns": words("heat.delay_caused_ns"),
        **{f"{state}_ns": words.state(state) for state in STATES},
        "step_ns": words("column.total"),
    }
    cells, columns, ranks_wide = _binned_ranks(rank_steps, words)
    steps = rank_steps.select("step").unique().sort("step")
    step = pl.col("step").cast(pl.String).fill_null(words("heat.whole"))
    steps, lines, steps_high = binned(steps.with_columns(label=step), STEP_CELLS)
    cells = cells.join(steps.lazy().select("step", y="bin"), on="step", nulls_equal=True)
    axes = _axes(columns, lines, words("column.rank"), words("column.step"))
    least_span_ns = rank_steps.select(pl.col("step_ns").median().fill_null(0)).item() * _LEAST_SPAN
    views = []
    for measure, name in measures.items():
        if rank_steps[measure].sum() > 0:
            worst = _worst(cells, pl.col(measure), pl.col(measure).max())
            unit = time_unit(worst["value"])
            view = _view(worst, unit, words("named.rank", label=""))
            scale = {"span": least_span_ns / unit[1]}
            views.append({"label": name, **axes, **view, **scale})
    note = words("heat.note")
    if ranks_wide > 1 or steps_high > 1:
        sizes = {"ranks": words.count("rank", ranks_wide), "steps": words.count("step", steps_high)}
        note = words.join([note, words("heat.binned", **sizes)])
    return Chart(words("heat.title"), "heat", views, note) if views else None


def expert_map(loads: pl.DataFrame, words: Wording) -> Chart | None:
    """A job's rows of `rank_loads` as a heat map."""
    cells, columns, _ = _binned_ranks(loads, words)
    layers = loads.select("layer").unique().sort("layer")
    layers, lines, _ = binned(
        layers.with_columns(label=pl.col("layer").cast(pl.String)), LAYER_CELLS
    )
    cells = cells.join(layers.lazy().select("layer", y="bin"), on="layer")
    axes = _axes(columns, lines, words("column.rank"), words.say("experts.column.layer"))
    views = []
    for name, value in (("time", pl.col("expert_ns")), ("tokens", pl.col("tokens"))):
        if (worst := _worst(cells, value, value.max())).height:
            unit = time_unit(worst["value"]) if name == "time" else ("", 1)
            span = worst.select(pl.col("value").median()).item() * _LEAST_SPAN / unit[1]
            view = _view(worst, unit, words("named.rank", label=""))
            views.append({"label": words.say(f"experts.map.{name}"), **axes, **view, "span": span})
    title, note = (words.say(f"experts.map.{key}") for key in ("title", "note"))
    return Chart(title, "heat", views, note) if views else None


def range_map(
    beyond: pl.DataFrame, ranges: pl.DataFrame, sides: Mapping[str, str], words: Wording
) -> Chart | None:
    """Rows of `beyond_median` as a heat map, with a line for each row of `across_ranks` in
    `ranges`, and a view for each column in `sides`."""

    def say(key: str, **values: object) -> str:
        return words.say(f"report_samples.ranges.{key}", **values)

    beyond = beyond.with_columns(device=pl.lit(0))
    cells, columns, width = _binned_ranks(beyond, words)
    cells = cells.join(ranges.lazy().select("name").with_row_index("y"), on="name")
    lines = [shortened(name, 90) for name in ranges["name"]]
    axes = _axes(columns, lines, words("column.rank"), say("name"))
    views = []
    for side, label in sides.items():
        if (worst := _worst(cells, pl.col(side), pl.col(side).max())).height:
            unit = time_unit(worst["value"])
            scale = {"bottom": 0, "span": max(ranges[side].drop_nulls()) * _LEAST_SPAN / unit[1]}
            view = _view(worst, unit, words("named.rank", label=""))
            views.append({"label": label, **axes, **view, **scale})
    binned_note = say("map_binned", ranks=words.count("rank", width)) if width > 1 else ""
    note = words.join([say("map_note"), binned_note])
    return Chart(say("map"), "heat", views, note) if views else None


def _binned_ranks(rows: pl.DataFrame, words: Wording) -> tuple[pl.LazyFrame, list[str], int]:
    """The rows with their device's `label` and column `x`; each column's label; and how many
    devices a column stands for."""
    whose, device = words.rank_or_profile, pl.col("device").cast(pl.String)
    label = pl.when(whose.is_duplicated()).then(whose + ":" + device).otherwise(whose)
    devices = in_rank_order(rows.select(DEVICE).unique()).with_columns(label=label)
    devices, columns, width = binned(devices, RANK_CELLS)
    cells = rows.lazy().join(devices.lazy().rename({"bin": "x"}), on=DEVICE, nulls_equal=True)
    return cells, columns, width


def link_map(links: pl.DataFrame, words: Wording) -> Chart | None:
    ends = pl.concat([links["source"], links["target"]]).drop_nulls().unique().sort()
    ranks, labels, width = binned(
        pl.DataFrame({"end": ends, "label": ends.cast(pl.String)}), LINK_CELLS
    )
    cells = (
        links.lazy()
        .join(ranks.lazy().select(target="end", x="bin"), on="target")
        .join(ranks.lazy().select(source="end", y="bin"), on="source")
        .with_columns(
            label=pl.format("{} → {} ({})", "source", "target", pl.col("link").fill_null("?"))
        )
    )
    axes = _axes(labels, labels, words("column.target"), words("column.source"))
    # The colours say how slow a link is, so only those that the cluster has judged get one.
    rate, size = pl.when(pl.col("typical_gb_s").is_not_null()).then("gb_s"), pl.col("size_bytes")
    relative, speed_scale = 100 * rate / pl.col("typical_gb_s"), {"lowIsBad": True, "bottom": 0}
    measures: dict[str, tuple[pl.Expr, pl.Expr, Unit, dict[str, Any]]] = {
        "relative": (relative, relative.min(), ("%", 1), speed_scale | {"top": 100}),
        "gb_s": (rate, rate.min(), ("GB/s", 1), speed_scale),
        "size_bytes": (size, size.max(), ("MiB", 2**20), {"bottom": 0}),
    }
    views = []
    for name, (value, extreme, unit, scale) in measures.items():
        if (worst := _worst(cells, value, extreme)).height:
            view = _view(worst, unit, "")
            views.append({"label": words(f"links.{name}"), "square": True, **axes, **view, **scale})
    note = words.join(
        [words("links.note"), words("links.binned", width=width) if width > 1 else ""]
    )
    return Chart(words("links.title"), "heat", views, note, half=True) if views else None


def _axes(columns: list[str], lines: list[str], x_title: str, y_title: str) -> dict[str, Any]:
    return {"columns": columns, "lines": lines, "xTitle": x_title, "yTitle": y_title}


def _worst(cells: pl.LazyFrame, value: pl.Expr, extreme: pl.Expr) -> pl.DataFrame:
    """For each cell (x, y), the `extreme` of its rows' values and the label of that row."""
    return (
        cells.filter(value.is_finite())
        .filter(value == extreme.over("x", "y"))
        .group_by("x", "y")
        .agg(value=value.first(), label=pl.col("label").min())
        .sort("y", "x")
        .collect()
    )


def _view(cells: pl.DataFrame, unit: Unit, prefix: str) -> dict[str, Any]:
    return {
        "x": cells["x"].to_list(),
        "y": cells["y"].to_list(),
        "values": in_unit(cells["value"], unit),
        "names": cells["label"].to_list(),
        "prefix": prefix,
        "unit": unit[0],
    }
