"""Words the verdict on each job, and reports missing ranks and unmatched collectives."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.context import Notice, RunContext
from pipeline.profile import common_path, names_by_id
from pipeline.table import Tables
from stages.model.messages import say
from stages.model.messages.number_text import ranges_text, time_text
from stages.model.rank_label import rank_label
from stages.model.tables.cluster import CLUSTER_GROUPS, JOBS, STRAGGLERS, WHAT_IF
from stages.model.whole_job import is_whole_job

_SHOWN = 5
_MUCH_FUSED = 0.1


def announce(tables: Tables, unplaced_links: int, context: RunContext) -> None:
    """Add notices and problem rows to `context`, for each job of more than one rank."""
    jobs = tables[JOBS].filter(pl.col("rank_count") > 1)
    if jobs.is_empty():
        return
    place, note = common_path(context.profiles) or Path(), context.problems.note
    note(
        place,
        "links_between_unknown_ranks",
        unplaced_links,
        "Links to ranks with no profile are not in the link matrix: no file lists their group.",
    )
    for job in jobs.iter_rows(named=True):
        missing = job["missing_ranks"] or []
        note(place, "missing_ranks", len(missing), f"No profile of ranks {ranges_text(missing)}.")
        note(
            place,
            "unmatched_collectives",
            job["unmatched"],
            "Collectives that were found on no other rank. Their waiting is blamed on nobody.",
        )
    for job in (
        jobs.filter(pl.col("matched") + pl.col("unmatched") > 0).head(_SHOWN).iter_rows(named=True)
    ):
        own = {t: tables[t].filter(job=job["job"]) for t in (STRAGGLERS, WHAT_IF, CLUSTER_GROUPS)}
        context.notices.append(_notice(job, own, len(jobs) > 1, context))


def verdict_lines(
    job: Mapping[str, Any], tables: Tables, names: Mapping[str, str], language: str
) -> list[str]:
    """The sentences that explain a row of `jobs`.

    `tables` has that job's rows of `stragglers`, `what_if` and `cluster_groups`. `names` has
    the profiles' names by id.
    """
    findings = sorted(
        _findings(job, tables, names, language), key=lambda one: one[0] != job["verdict"]
    )
    lines = [line for _, line in findings]
    if not lines and job["verdict"] == "unknown":
        share = (job["missing_wait_ns"] or 0) / max(job["step_ns"], 1)
        lines.append(say(f"cluster.unknown.{job['unknown_reason']}", language, share=share, **job))
    elif not lines and job["verdict"] == "healthy" and is_whole_job(job) is False:
        lines.append(say("cluster.healthy_in_part", language))
    elif not lines:
        lines.append(say(f"cluster.{job['verdict']}", language))
    if job["step_count"] == 1 and tables[STRAGGLERS]["is_straggler"].any():
        lines.append(say("cluster.one_step", language))
    if job["verdict"] == "healthy" and (job["fused_ns"] or 0) >= _MUCH_FUSED * job["step_ns"] > 0:
        lines.append(say("cluster.fused", language, **job))
    if missing := job["missing_ranks"]:
        lines.append(
            say("cluster.missing", language, count=len(missing), ranks=ranges_text(missing))
        )
    if job["unmatched"] and job["matched"]:
        total = job["matched"] + job["unmatched"]
        lines.append(say("cluster.unmatched", language, count=job["unmatched"], total=total))
    return lines


def _notice(job: Mapping[str, Any], tables: Tables, numbered: bool, context: RunContext) -> Notice:
    names, language = names_by_id(context.profiles), context.language
    title = say("cluster.job_title" if numbered else "cluster.title", language, **job)
    lines = verdict_lines(job, tables, names, language)
    if numbered:
        first = names[min(tables[STRAGGLERS]["profile"])]
        lines.append(say("cluster.which", language, profile=first))
    blamed = tables[STRAGGLERS].drop_nulls("cause").head(_SHOWN)
    rows = [
        [
            rank_label(one, names),
            say(f"cluster.cause.{one['cause']}", language),
            time_text(one["delay_caused_ns"]),
            # A popular expert's work is moved to other ranks, so no rank is fixed alone.
            "-" if one["cause"] == "popular_expert" else time_text(one["gain_ns"]),
        ]
        for one in blamed.iter_rows(named=True)
    ]
    keys = ("rank", "cause", "delay", "gain") if rows else ()
    return Notice(title, lines, [say(f"cluster.column.{key}", language) for key in keys], rows)


def _findings(
    job: Mapping[str, Any], tables: Tables, names: Mapping[str, str], language: str
) -> Iterator[tuple[str | None, str]]:
    """The cause and a sentence, for each straggler and each other fix that is worth naming."""

    def line(key: str, gain_ns: int, **values: object) -> str:
        share = gain_ns / max(job["step_ns"], 1)
        return say(f"cluster.{key}", language, gain=gain_ns, share=share, **values)

    stragglers = tables[STRAGGLERS].filter("is_straggler")
    for one in stragglers.head(_SHOWN).iter_rows(named=True):
        cause = say(f"cluster.cause.{one['cause']}", language)
        yield (
            one["cause"],
            line("straggler", one["gain_ns"], rank=rank_label(one, names), cause=cause),
        )
    if len(stragglers) > _SHOWN:
        yield one["cause"], say("cluster.more", language, count=len(stragglers) - _SHOWN)
    slow_groups = tables[CLUSTER_GROUPS].filter("is_slow")["ranks"].explode().drop_nulls()
    fixes = tables[WHAT_IF].filter(pl.col("fix") != "rank")
    heavy = ranges_text(fixes["stage"].drop_nulls().sort().to_list())
    for fix in fixes.sort("removes_work", maintain_order=True).iter_rows(named=True):
        if fix["cause"] or fix["fix"] == "late_ranks":
            ranks = slow_groups.unique().sort().to_list() if fix["fix"] == "links" else fix["ranks"]
            values = {"stage": fix["stage"], "ranks": ranges_text(ranks), "stages": heavy}
            yield fix["cause"], line(f"fix.{fix['fix']}", fix["gain_ns"], **values)
