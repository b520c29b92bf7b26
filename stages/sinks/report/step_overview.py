"""The first screen's answer to where the step went, and the list of a run's jobs."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from stages.model.kernel_kinds import KERNEL_KINDS
from stages.model.mean_step import bound_sentence
from stages.model.messages.number_text import time_text
from stages.model.tables.account import STATES
from stages.sinks.report.breakdown_section import state_fields
from stages.sinks.report.idle_causes import idle_causes
from stages.sinks.report.page_model import Bar, BarPart, Overview, Section
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.run_jobs import RunJobs, ShownJob
from stages.sinks.report.wording import Row, Wording

JOB_BARS = 4


def overview(jobs: RunJobs, problems: pl.DataFrame, words: Wording) -> Overview:
    question = words("step.question")
    if jobs.means.is_empty():
        if not jobs.without_kernels:
            return Overview(question, words("step.nothing_read"))
        if "no_start_times" in problems["kind"]:
            keys = ("no_starts", "without_starts")
            answer, lead = (words.say(f"account.opening.{key}") for key in keys)
            return Overview(question, answer, lead)
        return Overview(question, words("step.no_kernels"), words("step.no_kernels_lead"))
    count = max(jobs.means["job"].count(), 1)
    shown = [(job, job.mean) for job in jobs.listed[: min(count, JOB_BARS)] if job.mean]
    left_out = _left_out(jobs, jobs.means.height - count, problems, words)
    if count == 1:
        ((job, mean),) = shown
        states, lead = _states(mean, words), words.join([*_basis(job, mean, words), *left_out])
        answer = bound_sentence(mean, words.language)
        return Overview(question, answer, lead, [Bar("", "", 1, states)], states)
    bars = [
        Bar("", "", 1, _states(mean, words), (job.name, bound_sentence(mean, words.language)))
        for job, mean in shown
    ]
    legend = [
        BarPart(words.state(state), state, "", None)
        for state in STATES
        if any(mean[f"{state}_ns"] for _, mean in shown)
    ]
    first_only = words("jobs.bars", shown=JOB_BARS) if count > JOB_BARS else ""
    lead = words.join([first_only, *left_out, words.say("account.opening.rank_them")])
    return Overview(question, words("jobs.answer", count=count), lead, bars, legend)


def jobs_section(jobs: RunJobs, words: Wording) -> Section:
    """The mean step of each job. It is empty for a run of one job, which the first screen has."""
    table = None
    if jobs.means.height > 1:
        names = [job.name for job in jobs.listed if job.mean]
        rows = jobs.means.head(len(names))
        rows = rows.with_columns(words.each("report.bound", rows["bound"]), name=pl.Series(names))
        fields = [
            Field("name", "name", "job"),
            *(Field("device_count", "count", "devices"), Field("step_count", "count", "steps")),
            *(replace(one, bar=False) for one in state_fields(rows, words)),
            Field("bound", "word"),
        ]
        note = words.cut(rows.height, jobs.means.height, "step_time")
        table = page_table(words, words("jobs.title"), rows, fields, note)
    return Section("jobs", words("section.jobs"), [table])


def _states(mean: Row, words: Wording) -> list[BarPart]:
    def part(name: str, color: str, time_ns: int, parts: Sequence[BarPart] = ()) -> BarPart:
        return BarPart(name, color, time_text(time_ns), time_ns / max(mean["step_ns"], 1), parts)

    kinds = {kind: mean[f"{kind}_ns"] for kind in KERNEL_KINDS if mean[f"{kind}_ns"]}
    details = {"computing": kinds, "idle": idle_causes(mean)}

    def parts_of(state: str) -> list[BarPart]:
        longest_first = sorted(details.get(state, {}).items(), key=lambda one: -one[1])
        return [part(words(f"step_part.{name}"), name, time_ns) for name, time_ns in longest_first]

    return [
        part(words.state(state), state, mean[f"{state}_ns"], parts_of(state))
        for state in STATES
        if mean[f"{state}_ns"]
    ]


def _basis(job: ShownJob, mean: Row, words: Wording) -> list[str]:
    """The sentences that say what a job's figures are the mean of."""
    with_steps = "alone" if job.steps.height == 1 else "mean"
    key = with_steps if job.step_numbers else "no_steps"
    devices = words.count("device", mean["device_count"])
    lines = [
        words(f"step.lead.{key}", steps=words.count("step", mean["step_count"]), devices=devices)
    ]
    if "reported" in job.steps["source"]:
        lines.append(words("step.lead.reported"))
    if job.left_out:
        lines.append(words("step.lead.stepless", devices=words.count("device", job.left_out)))
    return [*lines, job.partial_note]


def _left_out(
    jobs: RunJobs, lone_devices: int, problems: pl.DataFrame, words: Wording
) -> list[str]:
    """The sentences that say what is in no figure of the first screen."""
    lines = []
    if jobs.without_kernels:
        profiles = words.count("profile", jobs.without_kernels)
        lines.append(words("step.lead.without_kernels", profiles=profiles))
    if lone_devices:
        lines.append(words("step.lead.lone_devices", devices=words.count("device", lone_devices)))
    if outside := problems.filter(kind="kernels_outside_steps")["count"].sum():
        lines.append(words("step.lead.outside", count=outside))
    return lines
