"""The section Idle time: its causes, the lengths of the gaps, and the kernels that end them."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from stages.sinks.report.breakdown_section import Layer, device_means, stacked_bars
from stages.sinks.report.device_labels import DeviceLabels
from stages.sinks.report.idle_causes import cause_columns, idle_causes
from stages.sinks.report.job_totals import LONGEST, SHARE, TIME, JobTotals
from stages.sinks.report.page_model import Block, PageTable, Section
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.run_jobs import RunJobs
from stages.sinks.report.wording import Row, Wording

_GAPS = (TIME, SHARE, Field("calls", "count", "gaps"))


def section(
    jobs: RunJobs, totals: Sequence[JobTotals], devices: DeviceLabels, words: Wording
) -> Section:
    """`totals` are those of the jobs that are shown in detail."""
    blocks = jobs.blocks_apart([_idle_blocks(one, devices, words) for one in totals])
    return Section("idle", words("section.idle"), blocks, jobs.detail_note(words))


def _idle_blocks(totals: JobTotals, devices: DeviceLabels, words: Wording) -> list[Block | None]:
    mean = totals.job.mean
    if not mean or not mean["idle_ns"]:
        return []
    blocks: list[Block | None] = [_causes(mean, words)]
    lengths = _gap_lengths(totals, words)
    if mean["device_count"] > 1:
        layers = [
            Layer(column, words(f"step_part.{cause}"), cause)
            for cause, column in cause_columns(mean).items()
        ]
        rows = device_means(totals.job, devices)
        blocks.append(stacked_bars(rows, devices.noun, layers, words, half=bool(lengths)))
        lengths = lengths and replace(lengths, half=True)
    kernel = Field("name", "name", "kernel")
    ended = totals.table(words, "gap", "segments", kernel, *_GAPS, LONGEST)
    return [*blocks, lengths, ended and replace(ended, folded=True)]


def _causes(mean: Row, words: Wording) -> PageTable | None:
    listed = [
        (words(f"step_part.{cause}"), time_ns, time_ns / mean["idle_ns"], words(f"idle.{cause}"))
        for cause, time_ns in sorted(idle_causes(mean).items(), key=lambda one: -one[1])
    ]
    causes = pl.DataFrame(listed, schema=["cause", "time", "share", "meaning"], orient="row")
    share = replace(SHARE, heading="idle_share")
    fields = [Field("cause", "word"), TIME, share, Field("meaning", "text")]
    return page_table(words, words("idle.causes"), causes, fields)


def _gap_lengths(totals: JobTotals, words: Wording) -> PageTable | None:
    rows = totals.by_name.filter(subject="gap_length").sort("name")
    names = words.each("report.idle.length", rows["name"])
    fields = [Field("length", "word"), *_GAPS]
    in_part = "reported" in totals.job.steps["source"]
    title = words("idle.lengths")
    note = words.join([words("idle.lengths_note"), words("idle.listed_only") if in_part else ""])
    return page_table(words, title, rows.with_columns(length=names), fields, note, sortable=False)
