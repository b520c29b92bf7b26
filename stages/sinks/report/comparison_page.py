"""The page of a comparison."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

import polars as pl

from pipeline.config.model import SIDES
from pipeline.context import RunContext
from pipeline.problems import PROBLEMS, printable
from pipeline.table import Scans
from stages.model.compared_step import STATE_OF_METRIC, account_view, with_cause_names
from stages.model.messages.number_text import shortened, time_text
from stages.model.tables import comparison
from stages.sinks.report import changes_section, inputs_section, phases_section
from stages.sinks.report.chart_values import time_unit
from stages.sinks.report.page_model import (
    Banner,
    Bar,
    BarPart,
    Card,
    Chart,
    Overview,
    Page,
    Section,
    Text,
)
from stages.sinks.report.page_tables import Field, page_table, signed
from stages.sinks.report.wording import Row, Wording

CAUSES_DRAWN = 14
CAUSE_CARDS = 3
_UNSURE = "idle_unknown"
"""The pale grey of a change that cannot be told from noise."""


def comparison_page(scans: Scans, context: RunContext, words: Wording) -> Page:
    sides = scans[comparison.COMPARE_SIDES].collect()
    notes = scans[comparison.COMPARE_NOTES].collect()
    overall = account_view(scans[comparison.COMPARE_OVERALL].collect(), words.language)
    causes, problems = scans[comparison.COMPARE_WATERFALL].collect(), scans[PROBLEMS].collect()
    parts = {row["metric"]: row for row in overall.iter_rows(named=True)}
    causes = with_cause_names(causes.filter(pl.col("diff_ns") != 0), words.language)
    causes = causes.with_columns(pl.col("cause").fill_null("?"))
    banners = inputs_section.banners(problems, context.profiles, words)
    failed = (notice for notice in context.notices if notice.fails_gate)
    banners += [Banner("overall", Text(one.lines, "bad", words.compared("gate"))) for one in failed]
    if warnings := notes.filter(kind="kernels_slower")["text"].to_list():
        banners.append(Banner("sides", Text(warnings, "warn")))
    if notes.height:
        caveat = words.compared("caveats", count=notes.height)
        banners.append(Banner("sides", Text([caveat], "warn")))
    overview = _overview(parts, sides, words)
    if cards := [_card(row, words) for row in causes.head(CAUSE_CARDS).iter_rows(named=True)]:
        title, note = (words.compared(f"causes.{key}") for key in ("title", "note"))
        overview = replace(overview, cards_title=title, cards=cards, cards_note=note)
    sections = [
        Section("waterfall", words.compared("section.waterfall"), [_waterfall(causes, words)]),
        _overall(overall, words),
        phases_section.comparison_section(scans[comparison.COMPARE_PHASES].collect(), words),
        *changes_section.sections(scans, words),
        _sides(sides, notes, words),
        inputs_section.section(problems, context.profiles, words),
    ]
    facts = [_side_fact(row, words) for row in sides.iter_rows(named=True)]
    given = [printable(path) for path in context.inputs]
    title = _title(given if len(given) == len(SIDES) else sides["path"].fill_null("").to_list())
    return Page(title, facts, replace(overview, banners=banners), sections)


def _title(paths: list[str]) -> str:
    """`base → other`, each path cut to the fewest last parts that tell the two apart."""
    base, other = (PurePath(path).parts for path in paths)
    kept = 1
    while base[-kept:] == other[-kept:] and kept < max(len(base), len(other)) and base != other:
        kept += 1
    return " → ".join(str(PurePath(*parts[-kept:])) for parts in (base, other))


def _side_fact(side: Row, words: Wording) -> str:
    steps = words.count("step", len(side["steps"])) if side["steps"] else words("no_steps")
    devices = f"{side['device_count']:,} × {side['platform'].upper()}"
    return words.compared(
        "side", side=words(f"column.{side['side']}"), devices=devices, steps=steps
    )


def _overview(parts: Mapping[str, Row], sides: pl.DataFrame, words: Wording) -> Overview:
    say, step = words.compared, parts.get("step")
    if step is None or step["diff_ns"] is None:
        return Overview(say("question"), say("answer.unknown"), say("lead.unknown"))
    base, other, diff = step["base_ns"], step["other_ns"], step["diff_ns"]
    direction = "noise" if step["verdict"] == "noise" else "slower" if diff > 0 else "faster"
    if not diff or not base:
        direction = "plain" if diff else "same"
    answer = say(f"answer.{direction}", base=base, other=other, share=abs(diff) / max(base, 1))
    lead = [say("lead.mean")]
    if step["verdict"] == "untested":
        lead.append(say("lead.untested"))
    elif step["verdict"] in ("noise", "slower", "faster"):
        lead.append(say("lead.within" if step["verdict"] == "noise" else "lead.beyond", **step))
    for side, text in sides.select("side", "bound_text").drop_nulls().iter_rows():
        lead.append(say("lead.bound", side=words(f"column.{side}"), text=text))
    areas = [parts[metric] for metric in STATE_OF_METRIC if metric in parts]
    lengths = {side: sum(area[f"{side}_ns"] or 0 for area in areas) for side in SIDES}

    def piece(area: Row, value: str, share: float) -> BarPart:
        return BarPart(area["label"], STATE_OF_METRIC[area["metric"]], value, share)

    def known(area: Row) -> dict[str, int]:
        return {side: area[f"{side}_ns"] for side in SIDES if area[f"{side}_ns"] is not None}

    bars = [
        Bar(
            words(f"column.{side}"),
            time_text(step[f"{side}_ns"]),
            length / max(lengths.values()),
            [
                piece(a, time_text(a[f"{side}_ns"]), a[f"{side}_ns"] / length)
                for a in areas
                if side in known(a)
            ],
        )
        for side, length in lengths.items()
        if length
    ]
    legend = [
        replace(
            piece(area, "" if area["diff_ns"] is None else signed(time_text)(area["diff_ns"]), 0),
            share=None,
            parts=[
                BarPart(words(f"column.{s}"), "", time_text(ns), None)
                for s, ns in known(area).items()
            ],
        )
        for area in areas
        if known(area)
    ]
    return Overview(say("question"), answer, words.join(lead), bars, legend)


def _card(cause: Row, words: Wording) -> Card:
    key = f"only_in_{cause['only_in']}" if cause["only_in"] else "from_to"
    area = words.compared(f"area.{cause['area']}") if cause["area"] else ""
    is_unsure = cause["verdict"] in ("noise", "untested")
    verdict = words.compared(f"verdict.{cause['verdict']}") if is_unsure else ""
    return Card(
        "waterfall",
        shortened(cause["cause"], 90),
        signed(time_text)(cause["diff_ns"]),
        words.compared(f"causes.{key}", **cause),
        "",
        changes_section.tone(cause),
        " · ".join(filter(None, [area, verdict])),
    )


def _waterfall(causes: pl.DataFrame, words: Wording) -> Chart | None:
    if causes.is_empty():
        return None
    drawn, rest = causes.head(CAUSES_DRAWN), causes[CAUSES_DRAWN:]
    labels, diffs = drawn["cause"].to_list(), drawn["diff_ns"].to_list()
    colors = [one if one in ("slower", "faster") else _UNSURE for one in drawn["verdict"]]
    if rest.height:
        colors.append(_UNSURE)
        labels.append(words.compared("smaller", count=rest.height))
        diffs.append(rest["diff_ns"].sum())
    base = causes["running_ns"][0] - diffs[0]
    ends = base, base + sum(diffs)
    unit = time_unit(pl.Series(ends))
    names = [shortened(one, 120) for one in labels]
    view = {
        "labels": [words("column.base"), *names, words("column.other")],
        "values": [value / unit[1] for value in (ends[0], *diffs, ends[1])],
        "texts": [time_text(ends[0]), *map(signed(time_text), diffs), time_text(ends[1])],
        "colors": ["idle", *colors, "idle"],
        "unit": unit[0],
    }
    title, note = (words.compared(f"waterfall.{key}") for key in ("title", "note"))
    return Chart(title, "waterfall", [view], note)


def _overall(overall: pl.DataFrame, words: Wording) -> Section:
    rows = changes_section.with_remarks(overall, words)
    label = Field("label", "word", "part", depth="depth")
    fields = [label, *changes_section.figures("ns"), changes_section.REMARK]
    title, note = (words.compared(f"overall.{key}") for key in ("title", "note"))
    block = page_table(words, title, rows, fields, note, sortable=False)
    return Section("overall", words.compared("section.overall"), [block])


def _sides(sides: pl.DataFrame, notes: pl.DataFrame, words: Wording) -> Section:
    rows = sides.with_columns(
        side=words.each("report.column", sides["side"]),
        platform=pl.col("platform").cast(pl.String).str.to_uppercase(),
        steps=pl.Series(
            [words.numbered("step", one) if one else None for one in sides["steps"].to_list()],
            dtype=pl.String,
        ),
    )
    fields = [
        *(Field("side", "word"), Field("path", "name"), Field("platform", "word")),
        *(Field("profile_count", "count", "profiles"), Field("device_count", "count", "devices")),
        Field("steps", "word"),
    ]
    caveats = Text(notes["text"].to_list(), "warn") if notes.height else None
    blocks = [caveats, page_table(words, words.compared("sides"), rows, fields, sortable=False)]
    return Section("sides", words.compared("section.notes"), blocks)
