"""Merges the findings of all ranks into `advice`, and lists the best fixes in the terminal."""

import polars as pl

from pipeline.context import Notice, RunContext
from pipeline.table import Scans, Tables
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.rule import PRIORITIES
from stages.model.messages import say
from stages.model.messages.number_text import percent, ranges_text, time_text
from stages.model.tables.advice import ADVICE, CHECKS, FINDINGS

_KEY = ("rule", "cause")
_NAMES = [pl.col(name).cast(pl.String) for name in (*_KEY, "profile")]


def merge_findings(scans: Scans, options: AdvisorOptions, context: RunContext) -> Tables:
    advice = _advice(scans[FINDINGS].collect())
    checks = scans[CHECKS].select("rule", "status").unique().collect()
    context.notices.append(_notice(advice, checks, options.shown, context.language))
    return {ADVICE: advice}


def _advice(findings: pl.DataFrame) -> pl.DataFrame:
    """One row for each rule and cause, from the `findings` of all profiles."""
    urgency = pl.col("priority").cast(pl.String).cast(pl.Enum(PRIORITIES))
    worst = ("profile", "rank", "device", "cost_ns", "own_cost_ns", "share")

    def by(*costs: str) -> tuple[pl.Expr, ...]:
        return (*(-pl.col(cost).fill_null(0) for cost in costs), urgency, *_NAMES)

    return ADVICE.conform(
        _less_explained_waiting(findings.lazy())
        .sort(*by("cost_ns", "own_cost_ns"), "device")
        .group_by(_KEY)
        .agg(
            pl.col(*worst, "title", "detail", "advice", "estimate").first(),
            priority=urgency.min().cast(pl.String),
            mean_cost_ns=pl.col("cost_ns").mean().round(),
            profile_count=pl.col("profile").n_unique(),
            ranks=pl.col("rank").drop_nulls().unique().sort(),
            steps=pl.col("steps").list.explode().drop_nulls().unique().sort(),
        )
        .sort(by("own_cost_ns"))
        .with_row_index("fix_order", 1)
        .sort(by("cost_ns", "own_cost_ns"))
        .with_row_index("place", 1)
        .collect()
    )


def _less_explained_waiting(findings: pl.LazyFrame) -> pl.LazyFrame:
    """Lower the own cost of waiting in collectives by the part that other devices explain. If
    another device loses 30 ms more to other causes, 30 ms of this one's wait is for that."""
    own = pl.col("own_cost_ns")
    waits = (pl.col("rule") == "exposed_communication") & (pl.col("cause") != "transfer")
    otherwise_lost = own.filter(~waits).sum().over("profile", "device")
    explained = otherwise_lost.max() - otherwise_lost
    return findings.with_columns(pl.when(~waits).then(own).otherwise((own - explained).clip(0)))


def _notice(advice: pl.DataFrame, checks: pl.DataFrame, shown: int, language: str) -> Notice:
    def words(key: str, **values: object) -> str:
        return say(f"advisor.{key}", language, **values)

    top = advice.sort("fix_order").head(shown).to_dicts()
    rows = [
        [
            words(f"priority.{one['priority']}"),
            "" if one["cost_ns"] is None else time_text(one["cost_ns"]),
            "" if one["share"] is None else percent(one["share"]),
            "" if one["own_cost_ns"] is None else time_text(one["own_cost_ns"]),
            ranges_text(one["ranks"], limit=4),
            one["rule"],
            one["title"],
        ]
        for one in top
    ]
    lines = (
        [words("terminal.costs"), words("terminal.first", advice=top[0]["advice"])] if top else []
    )
    if advice.height > len(top):
        lines.append(words("terminal.more", count=advice.height - len(top)))
    for status in ("not_checked", "failed"):
        if rules := sorted(checks.filter(pl.col("status") == status)["rule"]):
            lines.append(words(f"terminal.{status}", count=len(rules), rules=", ".join(rules)))
    headings = ("priority", "cost", "share", "own_cost", "ranks", "rule", "finding")
    columns = [words(f"terminal.{one}") for one in headings]
    return Notice(
        words("terminal.title" if advice.height else "terminal.none"), lines, columns, rows
    )
