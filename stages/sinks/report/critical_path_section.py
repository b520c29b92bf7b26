"""The section on the critical path: what it is made of, and what a change would gain."""

import polars as pl

from pipeline.table import Scans
from stages.model.replay_gains import gain_sentence
from stages.model.tables.cluster import JOBS
from stages.model.tables.critical_path import CRITICAL_PATH, REPLAY_GAINS
from stages.model.whole_job import is_whole_job
from stages.sinks.report.page_model import Block, Section, Text
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.run_jobs import RunJobs, ShownJob
from stages.sinks.report.wording import Wording

TABLES = (CRITICAL_PATH, REPLAY_GAINS)


def section(scans: Scans, jobs: RunJobs, words: Wording) -> Section:
    blocks: list[Block | None] = []
    if REPLAY_GAINS in scans:
        gains, sums = scans[REPLAY_GAINS].collect(), _summed_pieces(scans[CRITICAL_PATH])
        tables, whole_jobs = [], _jobs_with_every_rank(scans)
        for job in jobs.in_detail:
            number = job.mean["job"] if job.mean else None
            is_own = pl.col("job").eq_missing(number)
            phases = gains.filter(is_own).partition_by("phase")
            if phases:
                lines = [gain_sentence(one, words.language) for one in phases]
                blocks.append(Text(lines, title=job.name if len(jobs.listed) > 1 else ""))
            own, is_whole = sums.filter(is_own), number in whole_jobs
            tables.append(
                [table for one in phases for table in _tables(job, one, own, is_whole, words)]
            )
        blocks += jobs.blocks_apart(tables)
    lead = words.join([_say(words, "lead"), jobs.detail_note(words)])
    return Section("critical-path", _say(words, "title"), blocks, lead)


def _say(words: Wording, key: str, **values: object) -> str:
    return words.say(f"critical_path.section.{key}", **values)


def _jobs_with_every_rank(scans: Scans) -> list[int]:
    if JOBS not in scans:
        return []
    return [job["job"] for job in scans[JOBS].collect().to_dicts() if is_whole_job(job)]


def _summed_pieces(path: pl.LazyFrame) -> pl.DataFrame:
    return path.group_by("job", "phase", "what", "rank").agg(pl.col("duration_ns").sum()).collect()


def _tables(
    job: ShownJob, gains: pl.DataFrame, sums: pl.DataFrame, is_whole: bool, words: Wording
) -> list[Block | None]:
    """The two tables of one phase, from its rows of `replay_gains` and the job's summed pieces."""
    first = gains.row(0, named=True)
    sums = sums.filter(pl.col("phase").eq_missing(first["phase"]))
    if sums.is_empty():
        return []

    def title(key: str) -> str:
        phase = first["phase"] and words.say(f"account.phase.{first['phase']}")
        return " · ".join(filter(None, [_say(words, key), phase]))

    def field(column: str, style: str) -> Field:
        return Field(column, style, title=_say(words, column), bar=style == "share", full_bar=1)

    steps, device_count = first["steps"], job.steps.n_unique(["profile", "device"])
    notes = [_say(words, "of_steps", steps=words.numbered("step", steps)) if steps else ""]
    if first["device_count"] < device_count:
        notes.append(_say(words, "some_devices", count=first["device_count"]))
    may_wait_for_missing = not is_whole and "collective" in sums["what"]
    if may_wait_for_missing:
        notes.append(_say(words, "missing_ranks"))
    pieces = _pieces(sums, max(len(steps), 1), device_count > 1, words)
    fields = [field("what", "word"), field("time_ns", "time"), field("share", "share")]
    fields.append(field("most_on", "word"))
    tables: list[Block | None] = [
        page_table(words, title("path"), pieces, fields, words.join(notes))
    ]
    if not first["unknown_reason"]:
        changes = [_say(words, one, name=name) for one, name in gains["change", "op_type"].rows()]
        rows = gains.with_columns(
            change=pl.Series(changes), share=pl.col("gain_ns") / pl.col("step_ns")
        ).sort("gain_ns", descending=True, maintain_order=True)
        fields = [field("change", "text"), field("kernel_ns", "time"), field("gain_ns", "time")]
        fields.append(field("share", "share"))
        notes = [_say(words, "gains_note")]
        if may_wait_for_missing:
            notes.append(_say(words, "missing_gain"))
        tables.append(page_table(words, title("gains"), rows, fields, words.join(notes)))
    return tables


def _pieces(sums: pl.DataFrame, step_count: int, has_ranks: bool, words: Wording) -> pl.DataFrame:
    """A row for each kind of piece, the longest first, with the rank that has most of it."""
    time = pl.col("duration_ns")
    rows = (
        sums.sort(-time, "rank")
        .group_by("what")
        .agg(time.sum(), pl.col("rank").first(), of_rank=time.first() / time.sum())
        .sort(-time, "what")
    )
    most_on = [
        _say(words, "on_rank", rank=rank, share=share) if has_ranks and rank is not None else None
        for rank, share in rows["rank", "of_rank"].rows()
    ]
    return rows.with_columns(
        words.each("critical_path.what", rows["what"]),
        time_ns=time // step_count,
        share=time / time.sum(),
        most_on=pl.Series(most_on, dtype=pl.String),
    )
