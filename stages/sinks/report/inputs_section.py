"""The section on what was read, and on what could not be."""

from collections.abc import Sequence

import polars as pl

from pipeline.profile import Summary, common_path
from stages.algorithms.text_columns import each_distinct
from stages.model.messages import messages
from stages.sinks.report.page_model import Banner, Block, Section, Text
from stages.sinks.report.page_tables import Field, grid
from stages.sinks.report.wording import Words

ROWS = 50


def folder_name(profiles: Sequence[Summary]) -> str:
    """The name of the one profile, or of the folder that holds all of them."""
    path = common_path(profiles)
    return (path.name or "/") if path else ""


def banners(problems: pl.DataFrame, profiles: Sequence[Summary], words: Words) -> list[Banner]:
    if problems.filter(severity="damage").is_empty():
        return []
    failed = sum(one.status == "failed" for one in profiles)
    line = (
        words("input.failed", count=failed, total=len(profiles))
        if failed
        else words("input.damaged")
    )
    return [Banner("input", Text([line], "bad"))]


def section(problems: pl.DataFrame, profiles: Sequence[Summary], words: Words) -> Section:
    problems = problems.with_columns(problem=_in_words(problems["kind"], words))
    damage = problems.filter(severity="damage").sort("path", pl.col("kind").cast(pl.String))
    notes = (
        problems.filter(severity="note")
        .group_by(pl.col("kind").cast(pl.String))
        .agg(
            pl.col("count").sum(),
            pl.col("problem", "detail").min(),
            files=pl.col("path").n_unique(),
        )
        .sort("kind")
    )
    kind, count, detail = Field("kind", "word"), Field("count", "count"), Field("detail", "text")

    def listed(name: str, rows: pl.DataFrame, table: str, *fields: Field) -> Block | None:
        note = words.join([words(f"input.{name}.note"), words.cut(ROWS, rows.height, table)])
        title = words(f"input.{name}.title", count=rows.height)
        return grid(words, title, rows.head(ROWS), fields, note, folded=name == "profiles")

    bad = Field("problem", "text", tone=lambda _: "bad")
    blocks = [
        listed("damage", damage, "problems", bad, kind, count, Field("path", "name"), detail)
        or Text([words("input.sound")], "good"),
        listed(
            "notes",
            notes,
            "problems",
            Field("problem", "text"),
            kind,
            count,
            Field("files", "count"),
            detail,
        ),
        listed(
            "profiles",
            _profiles(profiles, words),
            "manifest.json",
            *(Field("profile", "name"), Field("side", "word"), Field("rank", "id")),
            Field("form", "word"),
            Field("status", "word", tone=lambda row: "bad" if row["failed"] else ""),
            Field("kernels", "count"),
        ),
    ]
    return Section("input", words("section.input"), blocks)


def _in_words(kinds: pl.Series, words: Words) -> pl.Series:
    """A kind that the catalogue lacks, as a user's stage may add, is spelled out."""
    known = messages("report_problems", words.language)

    def title(kind: str) -> str:
        return known.get(kind.partition(":")[0]) or kind.replace("_", " ").capitalize()

    return each_distinct(kinds, lambda each: pl.Series(list(map(title, each)), dtype=pl.String))


def _profiles(profiles: Sequence[Summary], words: Words) -> pl.DataFrame:
    rows = [
        (
            one.id,
            one.side and words(f"column.{one.side}"),
            one.rank,
            one.kind,
            words(f"input.status.{one.status}"),
            one.status == "failed",
            one.rows.get("kernels"),
        )
        for one in sorted(profiles, key=lambda one: (one.status != "failed", one.rank or 0, one.id))
    ]
    names = ["profile", "side", "rank", "form", "status", "failed", "kernels"]
    return pl.DataFrame(rows, schema=names, orient="row", infer_schema_length=None)
