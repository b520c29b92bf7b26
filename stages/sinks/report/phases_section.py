"""The step time of a serving job, phase by phase."""

from dataclasses import replace

import polars as pl

from pipeline.config.model import SIDES
from stages.model.mean_step import phase_steps
from stages.sinks.report.breakdown_section import state_fields
from stages.sinks.report.page_model import Block, Section
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.run_jobs import RunJobs, ShownJob
from stages.sinks.report.wording import Wording


def run_section(jobs: RunJobs, words: Wording) -> Section:
    """It is empty unless some step has a known phase."""
    blocks = jobs.blocks_apart([_job_table(job, words)] for job in jobs.in_detail)
    return _section(blocks, words)


def comparison_section(phases: pl.DataFrame, words: Wording) -> Section:
    """From the table `compare_phases`."""
    fields = [Field("phase", "word")]
    for figure, style in (("steps", "count"), ("median_ns", "time"), ("p99_ns", "time")):
        fields += [
            Field(f"{side}_{figure}", style, title=_heading(figure, side, words)) for side in SIDES
        ]
    fields.append(Field("diff_ns", "time_change", title=words.say("account.phases.diff_ns")))
    rows = phases.with_columns(words.each("account.phase", phases["phase"]))
    return _section([page_table(words, words.say("account.phases.table"), rows, fields)], words)


def _heading(figure: str, side: str, words: Wording) -> str:
    return f"{words.say(f'account.phases.{figure}')} · {words(f'column.{side}')}"


def _section(blocks: list[Block | None], words: Wording) -> Section:
    title, lead = (words.say(f"account.phases.{key}") for key in ("title", "lead"))
    return Section("phases", title, blocks, lead)


def _job_table(job: ShownJob, words: Wording) -> Block | None:
    rows = phase_steps(job.steps)
    if rows.is_empty():
        return None
    rows = rows.with_columns(
        words.each("account.phase", rows["phase"]), words.each("report.bound", rows["bound"])
    )
    spread = (
        Field(name, "time", title=words.say(f"account.phases.{name}"))
        for name in ("median_ns", "p99_ns")
    )
    mean, *states = state_fields(rows, words)
    fields = [
        *(Field("phase", "word"), Field("step_count", "count", "steps"), *spread),
        *(replace(mean, heading="mean_ns"), *states, Field("bound", "word")),
    ]
    return page_table(words, words.say("account.phases.table"), rows, fields)
