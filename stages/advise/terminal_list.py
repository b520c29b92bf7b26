"""The list of what to fix, as the terminal shows it."""

from collections.abc import Mapping

import polars as pl

from pipeline.context import Notice, RunContext
from pipeline.profile import names_by_id
from stages.model.messages import say
from stages.model.messages.number_text import percent, ranges_text, shortened, time_text

_JOB_WIDTH = 40


def terminal_list(
    advice: pl.DataFrame,
    checks: pl.DataFrame,
    job_names: Mapping[int, str],
    shown: int,
    context: RunContext,
) -> Notice:
    """`checks` has each distinct `rule` and `status` of the run."""

    def words(key: str, **values: object) -> str:
        return say(f"advisor.list.{key}", context.language, **values)

    def rules_with(status: str) -> list[str]:
        return sorted(checks.filter(status=status)["rule"])

    def job_of(job: int | None, profile: str) -> str:
        if job is None:
            return names_by_id(context.profiles).get(profile, profile)
        return shortened(job_names.get(job) or str(job), _JOB_WIDTH)

    listed = advice.filter(pl.col("folded_under").is_null()).sort("fix_order")
    top = listed.head(shown).to_dicts()
    columns = {
        "priority": [say(f"advisor.priority.{one['priority']}", context.language) for one in top],
        "gain": [time_text(one["gain_ns"]) if one["gain_ns"] else "" for one in top],
        "share": [percent(one["gain_share"]) if one["gain_ns"] else "" for one in top],
        "job": [job_of(one["job"], one["profile"]) for one in top],
        "ranks": [ranges_text(one["ranks"], limit=4) for one in top],
        "rule": [one["rule"] for one in top],
        "finding": [one["title"] for one in top],
    }
    if advice["job"].n_unique() < 2:
        del columns["job"]
    columns = {name: cells for name, cells in columns.items() if any(cells)}

    lines = []
    for first in top[:1]:
        lines.append(words("first", detail=first["detail"] or first["title"]))
        if first["advice"]:
            lines.append(words("advice", advice=first["advice"]))
        if folded := advice.filter(folded_under=first["fix_order"])["title"].to_list():
            lines.append(words("explains", titles="; ".join(folded)))
    if listed.height > len(top):
        lines.append(words("more", count=listed.height - len(top)))
    unchecked, failed = rules_with("not_checked"), rules_with("failed")
    if unchecked:
        lines.append(words("not_checked", count=len(unchecked), total=checks["rule"].n_unique()))
    if failed:
        lines.append(words("failed", count=len(failed), rules=", ".join(failed)))
    has_gaps = unchecked or failed or any(one.status == "failed" for one in context.profiles)
    title = words("title" if advice.height else "unknown" if has_gaps else "none")
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Notice(title, lines, [words(name) for name in columns], rows)
