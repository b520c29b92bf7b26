"""The page of a leaderboard."""

from dataclasses import replace
from typing import Any

import polars as pl

from pipeline.context import RunContext
from pipeline.problems import PROBLEMS
from pipeline.table import Scans
from stages.model.messages.number_text import fine_time_text, shortened
from stages.model.ratio_text import (
    bases_differ,
    interval_text,
    kernel_text,
    moved_texts,
    ratio_text,
    verdict_text,
    winner_sentence,
)
from stages.model.tables import leaderboard as board
from stages.sinks.report import inputs_section
from stages.sinks.report.chart_values import in_unit, time_unit
from stages.sinks.report.page_model import (
    Banner,
    Bar,
    BarPart,
    Block,
    Chart,
    Overview,
    Page,
    Section,
    Text,
    Tone,
)
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.wording import Row, Wording

BARS = 8
ROWS = 400
HISTOGRAMS = 60
_KEY = ["variant", *board.KERNEL_KEY]
_COLORS = {"base": "computing", "faster": "faster", "slower": "slower"}
_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad"}
_LOGARITHMIC_FROM = 5
"""The axis is logarithmic if the longest p99 is this many times the shortest call."""


def leaderboard_page(scans: Scans, context: RunContext, words: Wording) -> Page:
    variants, kernels, counters, notes, bins, problems = (
        scans[table].collect()
        for table in (
            *(board.LEADERBOARD_VARIANTS, board.LEADERBOARD, board.LEADERBOARD_COUNTERS),
            *(board.LEADERBOARD_NOTES, board.LEADERBOARD_BINS, PROBLEMS),
        )
    )
    base = variants.filter(verdict="base")["variant"][0]
    caveats = notes.drop_nulls("variants")["text"].to_list()
    method = notes.filter(pl.col("variants").is_null())["text"].to_list()
    banners = inputs_section.banners(problems, context.profiles, words)
    if caveats:
        banners.append(Banner("notes", Text([_say(words, "caveats", count=len(caveats))], "warn")))
    each = max(ROWS // variants["place"].count(), 1)
    listed = kernels.filter(pl.int_range(pl.len()).over("variant") < each)
    listed = listed.with_columns(kernel=pl.Series(map(kernel_text, listed.to_dicts())))
    cut = words.cut(listed.height, kernels.height, "leaderboard")
    blocks: dict[str, list[Block | None]] = {
        "distributions": [_distributions(kernels, bins, words)],
        "ranking": [_ranking(variants, base, words)],
        "kernels": [_kernels(listed, counters, cut, words)],
        "counters": [_counters(listed, counters, words)],
    }
    notes_blocks = [Text(caveats, "warn") if caveats else None, Text(method)]
    sections = [
        *(Section(name, _say(words, name), own) for name, own in blocks.items()),
        Section("notes", words.say("leaderboard.notes"), notes_blocks),
        inputs_section.section(problems, context.profiles, words),
    ]
    facts = [_say(words, "variants", count=variants.height), _say(words, "base", base=base)]
    overview = replace(_overview(variants, notes, words), banners=banners)
    return Page(inputs_section.folder_name(context.profiles), facts, overview, sections)


def _say(words: Wording, key: str, **values: object) -> str:
    return words.say(f"leaderboard.page.{key}", **values)


def _color(row: Row) -> str:
    return _COLORS.get(row["verdict"], "idle")


def _overview(variants: pl.DataFrame, notes: pl.DataFrame, words: Wording) -> Overview:
    ranked = variants.drop_nulls("place")
    shown = ranked.filter((pl.col("place") <= BARS) | (pl.col("verdict") == "base")).to_dicts()
    longest = max(row["ratio"] for row in shown)
    bars = []
    for row in shown:
        verdict = verdict_text(row, words.language)
        time = [] if bases_differ(variants) else [fine_time_text(row["time_ns"])]
        caption = " · ".join([ratio_text(row), *time, verdict])
        filling = BarPart(verdict, _color(row), ratio_text(row), 1, is_labelled=False)
        bars.append(Bar("", "", row["ratio"] / longest, [filling], (row["variant"], caption)))
    cut = _say(words, "first_only", shown=BARS) if ranked.height > len(shown) else ""
    answer = winner_sentence(variants, notes, words.language)
    return Overview(_say(words, "question"), answer, words.join([_say(words, "lead"), cut]), bars)


def _field(words: Wording, column: str, style: str, heading: str = "", **more: Any) -> Field:
    return Field(column, style, title=words.say(f"leaderboard.column.{heading or column}"), **more)


def _with_verdicts(rows: pl.DataFrame, words: Wording) -> tuple[pl.DataFrame, list[Field]]:
    """Add the interval and the verdict as text. Returns the fields that show a ratio too."""
    each = rows.to_dicts()
    rows = rows.with_columns(
        interval=pl.Series([interval_text(row, words.language) for row in each]),
        remark=pl.Series([verdict_text(row, words.language) for row in each]),
    )
    return rows, [
        _field(words, "ratio", "ratio"),
        _field(words, "interval", "word"),
        _field(words, "remark", "word", "verdict", tone=lambda row: _TONES.get(row["verdict"], "")),
    ]


def _ranking(variants: pl.DataFrame, base: str, words: Wording) -> Block | None:
    rows, judged = _with_verdicts(variants.head(ROWS), words)
    rows = rows.with_columns(
        words.each("leaderboard.basis", rows["basis"]),
        missing=pl.col("missing_kernels").list.join(", ").replace("", None),
    )
    fields = [
        *(_field(words, "place", "id"), _field(words, "variant", "name")),
        _field(words, "time_ns", "fine_time", "time"),
        *[_field(words, "base_time_ns", "fine_time", "base_time")] * bases_differ(variants),
        _field(words, "basis", "word"),
        *judged,
        *(Field("profile_count", "count", "profiles"), Field("kernel_count", "count", "kernels")),
        _field(words, "missing", "name"),
    ]
    note = words.cut(rows.height, variants.height, "leaderboard_variants")
    return page_table(words, words.say("leaderboard.ranking", base=base), rows, fields, note)


def _kernels(
    kernels: pl.DataFrame, counters: pl.DataFrame, note: str, words: Wording
) -> Block | None:
    rows, judged = _with_verdicts(kernels, words)
    rows = rows.with_columns(moved=pl.Series(moved_texts(kernels, counters, words.language)))
    has_several = kernels.height > kernels["variant"].n_unique()
    fields = [
        *(_field(words, "variant", "word"), _field(words, "kernel", "name")),
        *[_field(words, "share", "share", bar=True)] * has_several,
        *(_field(words, name, "count") for name in ("calls", "warmup_calls")),
        *(_field(words, name, "fine_time") for name in ("median_ns", "p99_ns", "iqr_ns")),
        *judged,
        *[_field(words, "moved", "text")] * (counters.height > 0),
    ]
    return page_table(words, _say(words, "kernels_title"), rows, fields, note)


def _counters(kernels: pl.DataFrame, counters: pl.DataFrame, words: Wording) -> Block | None:
    if counters.is_empty():
        return Text([_say(words, "no_counters")])
    values = counters.pivot("counter", index=_KEY, values="value")
    rows = kernels.join(values, _KEY, nulls_equal=True, maintain_order="left")

    def field(name: str) -> Field:
        def tone(row: Row) -> Tone:
            return "warn" if name in (row["moved_counters"] or ()) else ""

        return Field(name, "share", title=name.removesuffix("_ratio"), tone=tone)

    fields = [_field(words, "variant", "word"), _field(words, "kernel", "name")]
    fields += [field(name) for name in board.SHARE_COUNTERS if name in rows]
    title, note = _say(words, "counters_title"), _say(words, "counters_note")
    return page_table(words, title, rows, fields, note)


def _distributions(kernels: pl.DataFrame, bins: pl.DataFrame, words: Wording) -> Chart:
    views = [_view(kernels, own, words) for own in bins.partition_by("group")]
    title, note = _say(words, "distributions_title"), _say(words, "distributions_note")
    return Chart(title, "histograms", views, note)


def _view(kernels: pl.DataFrame, bins: pl.DataFrame, words: Wording) -> dict[str, Any]:
    """The histograms of one group of paired kernels."""
    parts = bins.partition_by("row")
    rows = kernels[[own["row"][0] for own in parts]]
    unit, base = time_unit(rows["median_ns"]), rows.filter(verdict="base")
    series = [
        {
            "name": shortened(row["variant"], 60),
            "color": _color(row),
            "marks": in_unit(pl.Series([row["min_ns"], row["median_ns"], row["p99_ns"]]), unit),
            "starts": (own["from_ns"] / unit[1]).to_list(),
            "width": own["width_ns"][0] / unit[1],
            "calls": own["calls"].to_list(),
            "hover": [
                kernel_text(row),
                *(
                    f"{words.say(f'leaderboard.column.{name}')} {fine_time_text(row[name])}"
                    for name in ("median_ns", "p99_ns")
                ),
            ],
        }
        for row, own in zip(rows.head(HISTOGRAMS).to_dicts(), parts, strict=False)
    ]
    shortest, longest = rows.select(pl.min("min_ns"), pl.max("p99_ns")).row(0)
    return {
        "label": kernel_text((base if base.height else rows).row(0, named=True)),
        "unit": unit[0],
        "logarithmic": 0 < _LOGARITHMIC_FROM * shortest <= longest,
        "base": in_unit(base["median_ns"], unit),
        "series": series,
    }
