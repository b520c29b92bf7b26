"""The section on what was read, and on what could not be."""

from collections.abc import Sequence

import polars as pl

from pipeline.profile import Summary, common_path
from stages.model.messages.problem_details import problem_detail, problem_title
from stages.sinks.report.page_model import Banner, Block, Section, Text
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.wording import Wording

ROWS = 50


def folder_name(profiles: Sequence[Summary]) -> str:
    """The name of the one profile, or of the folder that holds all of them."""
    if len(profiles) == 1:
        return profiles[0].name
    path = common_path(profiles)
    return (path.name or "/") if path else ""


def banners(problems: pl.DataFrame, profiles: Sequence[Summary], words: Wording) -> list[Banner]:
    if problems.filter(severity="damage").is_empty():
        return []
    failed = sum(one.status == "failed" for one in profiles)
    line = words("input.failed" if failed else "input.damaged", count=failed, total=len(profiles))
    return [Banner("input", Text([line], "bad"))]


def section(problems: pl.DataFrame, profiles: Sequence[Summary], words: Wording) -> Section:
    damage = problems.filter(severity="damage").sort("path", pl.col("kind").cast(pl.String))
    notes = (
        problems.filter(severity="note")
        .group_by(pl.col("kind").cast(pl.String))
        .agg(
            pl.col("count").sum(),
            pl.col("detail").min(),
            files=pl.col("path").n_unique(),
        )
        .sort("kind")
    )
    kind, count = Field("kind", "word"), Field("count", "count")
    detail = Field("detail", "text", opens="english")

    def listed(name: str, rows: pl.DataFrame, table: str, *fields: Field) -> Block | None:
        note = words.join([words(f"input.{name}.note"), words.cut(ROWS, rows.height, table)])
        title = words(f"input.{name}.title", count=rows.height)
        rows = rows.head(ROWS)
        if table == "problems":
            rows = _in_words(rows, "damage" if name == "damage" else "note", words)
        return page_table(words, title, rows, fields, note, folded=name == "profiles")

    problem, bad = Field("problem", "text"), Field("problem", "text", tone=lambda _: "bad")
    blocks = [
        listed("damage", damage, "problems", bad, kind, count, Field("path", "name"), detail)
        or Text([words("input.sound")], "good"),
        listed("notes", notes, "problems", problem, kind, count, Field("files", "count"), detail),
        listed(
            "profiles",
            _profiles(profiles, words),
            "manifest.json",
            *(Field("profile", "name"), Field("profile_id", "name")),
            *(Field("side", "word"), Field("rank", "id")),
            Field("form", "word"),
            Field("status", "word", tone=lambda row: "bad" if row["failed"] else ""),
            Field("kernels", "count"),
        ),
    ]
    return Section("input", words("section.input"), blocks)


def _in_words(problems: pl.DataFrame, severity: str, words: Wording) -> pl.DataFrame:
    """Add each row's title as `problem`, translate its `detail`, and keep that as `english`."""
    rows = problems.select("kind", "detail").rows()
    titles = [problem_title(kind, words.language) for kind, _ in rows]
    details = [text and problem_detail(kind, severity, text, words.language) for kind, text in rows]
    return problems.with_columns(
        problem=pl.Series(titles, dtype=pl.String),
        detail=pl.Series(details, dtype=pl.String),
        english="detail",
    )


def _profiles(profiles: Sequence[Summary], words: Wording) -> pl.DataFrame:
    rows = [
        (
            one.name,
            one.id if one.id != one.name else None,
            one.side and words(f"column.{one.side}"),
            one.rank,
            one.kind,
            words(f"input.status.{one.status}"),
            one.status == "failed",
            one.rows.get("kernels"),
        )
        for one in sorted(profiles, key=lambda one: (one.status != "failed", one.rank or 0, one.id))
    ]
    names = ["profile", "profile_id", "side", "rank", "form", "status", "failed", "kernels"]
    return pl.DataFrame(rows, schema=names, orient="row", infer_schema_length=None)
