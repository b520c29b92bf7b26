"""The sections on the jobs of a run: verdict, blame chain, heat map, links and groups."""

from collections.abc import Sequence

import polars as pl

from pipeline.table import Scans, Tables
from stages.cluster.link_matrix import MIN_JUDGED_BYTES
from stages.cluster.notices import verdict_lines
from stages.model.mean_step import mean_steps
from stages.model.messages.number_text import ranges_text
from stages.model.tables.account import STEP_TIME
from stages.model.tables.cluster import (
    BLAME_CHAIN,
    CLUSTER_GROUPS,
    EXCESS_OF_CAUSE,
    JOBS,
    LINK_MATRIX,
    RANK_STEPS,
    STRAGGLERS,
    WHAT_IF,
)
from stages.model.tables.layers import EXPERT_LOAD
from stages.model.whole_job import is_whole_job
from stages.sinks.report.expert_blocks import expert_blocks
from stages.sinks.report.heat_maps import link_map, rank_step_map
from stages.sinks.report.page_model import Banner, Block, ChainBox, Chains, Section, Text, Tone
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.wording import Row, Wording

_BY_JOB = (JOBS, STRAGGLERS, WHAT_IF, CLUSTER_GROUPS, BLAME_CHAIN, RANK_STEPS, LINK_MATRIX)
TABLES = (*_BY_JOB, EXPERT_LOAD)

JOBS_SHOWN = 4
ROWS = 50
CULPRITS = 4
_GROUP_TIMES = {"transit_ns": "transfer", "wait_ns": "waiting", "unsplit_ns": "unsplit"}
_HOPS = 3
_BANNER_LINES = 2
_NO_FAULT = ("healthy", "unknown")


def job_sections(
    scans: Scans, step_time: pl.DataFrame, words: Wording
) -> tuple[list[Banner], list[Section]]:
    """A verdict for the first screen, and a section for each job of several ranks."""
    every = scans[JOBS].collect()
    jobs = every.filter(pl.col("rank_count") > 1)
    troubled_first = pl.col("verdict").is_in(_NO_FAULT), "job"
    banners, sections = list[Banner](), list[Section]()
    for job in jobs.sort(troubled_first).head(JOBS_SHOWN).iter_rows(named=True):
        tables = {table: scans[table].filter(job=job["job"]).collect() for table in _BY_JOB}
        tables[STEP_TIME] = step_time.filter(job=job["job"])
        title = words.say("cluster.job_title" if every.height > 1 else "cluster.title", **job)
        lines, tone = verdict_lines(job, tables, words.profile_names, words.language), _tone(job)
        target = f"job-{job['job']}"
        if not banners:
            banners.append(Banner(target, Text(lines[:_BANNER_LINES], tone, title)))
        menu = (
            words("cluster.job", job=job["name"]) if jobs.height > 1 else words("section.cluster")
        )
        profile = min(tables[STRAGGLERS]["profile"], default="")
        which = words("cluster.which", profile=words.profile(profile)) if every.height > 1 else ""
        lead = words.join([which, "" if sections else words.cut(JOBS_SHOWN, jobs.height, "jobs")])
        sections.append(
            Section(
                target,
                title,
                [Text(lines, tone), *_blocks(tables, scans.get(EXPERT_LOAD), words)],
                lead,
                menu,
            )
        )
    return banners, sections


def _tone(job: Row) -> Tone:
    if job["verdict"] not in _NO_FAULT:
        return "bad"
    return "good" if job["verdict"] == "healthy" and is_whole_job(job) is not False else ""


def _blocks(tables: Tables, expert_load: pl.LazyFrame | None, words: Wording) -> list[Block | None]:
    links = tables[LINK_MATRIX].filter(pl.col("source") != pl.col("target"))
    return [
        _chains(tables[BLAME_CHAIN], tables[STRAGGLERS], words),
        rank_step_map(tables[STEP_TIME], tables[RANK_STEPS], words),
        _what_if(tables[WHAT_IF], words),
        *expert_blocks(expert_load, tables[STRAGGLERS], words),
        link_map(links, words),
        _links(links, words),
        _ranks(tables[STRAGGLERS], tables[STEP_TIME], words),
        _groups(tables[CLUSTER_GROUPS], words),
    ]


def _chains(waits: pl.DataFrame, ranks: pl.DataFrame, words: Wording) -> Chains | None:
    waits = waits.drop_nulls(["culprit", "rank"]).filter(pl.col("wait_ns") > 0)
    culprits = ranks.filter(pl.col("rank").is_in(waits["culprit"].unique().to_list()))
    # A chain links ranks, and a rank may drive several devices.
    culprits = culprits.with_columns(pl.col("delay_caused_ns").sum().over("rank"))
    culprits = culprits.unique("rank", keep="first", maintain_order=True)
    blamed = culprits.drop_nulls("cause")
    shown = blamed.head(CULPRITS) if blamed.height else culprits.head(1)
    if shown.is_empty():
        return None
    chains: list[tuple[Tone, Sequence[ChainBox]]] = [
        (
            "bad" if one["is_straggler"] else "warn" if one["cause"] else "",
            _chain(one, waits.filter(culprit=one["rank"]), words),
        )
        for one in shown.iter_rows(named=True)
    ]
    notes = [words("chain.note" if blamed.height else "chain.blameless")]
    notes.append(words.cut(shown.height, blamed.height, "blame_chain"))
    return Chains(words("chain.title"), chains, words.join(notes))


def _chain(culprit: Row, waits: pl.DataFrame, words: Wording) -> list[ChainBox]:
    cause = (
        words.say(f"cluster.cause.{culprit['cause']}") if culprit["cause"] else words("chain.last")
    )
    caused = words("chain.caused", delay=culprit["delay_caused_ns"])
    links = [ChainBox(cause, words.numbered("rank", [culprit["rank"]]), caused)]
    by_hops = (
        waits.group_by(pl.col("hops").clip(1, _HOPS))
        .agg(
            pl.col("wait_ns").sum(),
            pl.col("rank", "waited_for").drop_nulls().unique().sort(),
            devices=pl.struct("rank", "device").n_unique(),
        )
        .sort("hops")
    )
    for row in by_hops.iter_rows(named=True):
        count = len(row["rank"])
        label = words(f"chain.hops.{row['hops']}", ranks=words.numbered("rank", row["waited_for"]))
        detail = words(
            "chain.waited", ranks=words.count("rank", count), wait=row["wait_ns"] / row["devices"]
        )
        links.append(ChainBox(label, words.numbered("rank", row["rank"]), detail))
    return links


def _ranges(rows: pl.DataFrame) -> pl.Series:
    texts = [ranges_text(one or []) or None for one in rows["ranks"].to_list()]
    return pl.Series("ranks", texts, pl.String)


def _what_if(fixes: pl.DataFrame, words: Wording) -> Block | None:
    fixes = fixes.filter(pl.col("gain_ns") > 0)
    rows = fixes.head(ROWS)
    rows = rows.with_columns(
        words.each("report.fix", rows["fix"]),
        words.each("cluster.cause", rows["cause"]),
        _ranges(rows),
        share=pl.col("gain_ns") / pl.col("step_ns").clip(1),
    )
    fields = [
        *(Field("fix", "text"), Field("ranks", "word"), Field("stage", "id")),
        *(Field("cause", "word"), Field("gain_ns", "time", bar=True)),
        Field("share", "share", "step_share"),
    ]
    note = words.join([words("cluster.what_if_note"), words.cut(ROWS, fixes.height, "what_if")])
    return page_table(words, words("cluster.what_if"), rows, fields, note)


def _ranks(ranks: pl.DataFrame, step_time: pl.DataFrame, words: Wording) -> Block | None:
    keys = ["profile", "device"]
    waits = mean_steps(step_time, *keys).select(*keys, "waiting_ns")
    rows = ranks.head(ROWS).join(waits, keys, "left", nulls_equal=True, maintain_order="left")
    rows = rows.with_columns(
        words.each("cluster.cause", rows["cause"]),
        pl.when(pl.col("rank").is_null()).then(words.profile_column),
        pl.when(pl.col("rank").is_duplicated().any()).then("device"),
    )
    fields = [
        *(Field("rank", "id"), Field("profile", "name")),
        *(Field("device", "id"), Field("stage", "id")),
        Field("cause", "word", tone=lambda row: "bad" if row["is_straggler"] else "warn"),
        *(Field(name, "time", bar=True) for name in ("delay_caused_ns", "gain_ns")),
        Field("waiting_ns", "time", bar=True, title=words.state("waiting")),
        *(Field(name, "time_change") for name in EXCESS_OF_CAUSE.values()),
    ]
    note = words.join([words("cluster.ranks_note"), words.cut(ROWS, ranks.height, "stragglers")])
    return page_table(words, words("cluster.ranks"), rows, fields, note, folded=True)


def _slow(row: Row) -> Tone:
    return "bad" if row["is_slow"] else ""


def _links(links: pl.DataFrame, words: Wording) -> Block | None:
    rows = links.with_columns(relative=(pl.col("gb_s") / pl.col("typical_gb_s")).fill_nan(None))
    link = pl.col("link").cast(pl.String)
    order = ~pl.col("is_slow"), "relative", "source", "target", link
    fields = [
        *(Field("source", "id"), Field("target", "id"), Field("link", "word")),
        Field("gb_s", "rate", tone=_slow),
        *(Field("relative", "share"), Field("size_bytes", "bytes")),
    ]
    rows = rows.sort(order, nulls_last=True).head(ROWS)
    are_all_judged = not links["typical_gb_s"].has_nulls()
    small = "" if are_all_judged else words("cluster.small_links", size=MIN_JUDGED_BYTES)
    note = words.join([small, words.cut(ROWS, links.height, "link_matrix")])
    return page_table(words, words("cluster.links"), rows, fields, note, half=True)


def _groups(groups: pl.DataFrame, words: Wording) -> Block | None:
    time = pl.sum_horizontal("wait_ns", "transit_ns", "unsplit_ns")
    order = ~pl.col("is_slow"), -time, pl.col("group").cast(pl.String)
    rows = groups.sort(order, nulls_last=True).head(ROWS)
    fields = [
        *(Field("group", "name", tone=_slow), Field("role", "word"), Field("ranks", "word")),
        *(
            Field(column, "time", bar=True, title=words.state(state))
            for column, state in _GROUP_TIMES.items()
            if groups[column].sum()
        ),
    ]
    cut = words.cut(ROWS, groups.height, "cluster_groups")
    rows, note = rows.with_columns(_ranges(rows)), words.join([words("cluster.groups_note"), cut])
    return page_table(words, words("cluster.groups"), rows, fields, note, folded=True)
