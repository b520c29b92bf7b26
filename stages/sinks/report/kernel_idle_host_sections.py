"""The sections on kernels, idle time and the host, from the totals of each job."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from stages.sinks.report.breakdown_section import Layer, device_means, stacked_bars
from stages.sinks.report.device_labels import DeviceLabels
from stages.sinks.report.idle_causes import cause_columns, idle_causes
from stages.sinks.report.job_totals import JobTotals
from stages.sinks.report.page_model import Block, PageTable, Section
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.profile_totals import SHAPES_KEPT
from stages.sinks.report.run_jobs import RunJobs
from stages.sinks.report.wording import Row, Wording

_TIME = Field("time", "time", bar=True)
_SHARE = Field("share", "share")
_LONGEST = Field("max_ns", "time")
_CALLS = (Field("calls", "count"), Field("mean_ns", "time"), _LONGEST)
_GAPS = (_TIME, _SHARE, Field("calls", "count", "gaps"))


def sections(
    jobs: RunJobs, totals: Sequence[JobTotals], devices: DeviceLabels, words: Wording
) -> list[Section]:
    """`totals` are those of the jobs that are shown in detail."""
    op = Field("name", "name", "op")
    blocks: dict[str, list[list[Block | None]]] = {
        "kernels": [_kernel_blocks(one, devices, words) for one in totals],
        "idle": [_idle_blocks(one, devices, words) for one in totals],
        "host": [[one.table(words, "op", "ops", op, _TIME, _SHARE, *_CALLS)] for one in totals],
    }
    return [
        Section(name, words(f"section.{name}"), jobs.blocks_apart(by_job), jobs.detail_note(words))
        for name, by_job in blocks.items()
    ]


def _kernel_blocks(totals: JobTotals, devices: DeviceLabels, words: Wording) -> list[Block | None]:
    has_shapes = totals.shapes["shapes"].count() > 0
    unknown = pl.col("shapes").fill_null(words("totals.shape.unknown"))
    shapes = devices.labelled(totals.shapes).with_columns(unknown)
    fields = [Field("name", "name", "kernel"), Field("shapes", "name"), _TIME, *_CALLS]
    note = words("totals.shape.note", shown=SHAPES_KEPT)
    if (mean := totals.job.mean) and mean["device_count"] > 1:
        fields.append(Field("label", "word", devices.noun))
        note = words.join([note, words("totals.shape.worst")])
    by_shape = page_table(words, words("totals.shape.title"), shapes, fields, note, folded=True)
    op_type, collective = Field("name", "name", "op_type"), Field("name", "name", "collective")
    figures = _TIME, _SHARE, *_CALLS
    by_type = totals.table(words, "kernel", "kernels", op_type, Field("core", "word"), *figures)
    if by_type and not has_shapes:
        by_type = replace(by_type, note=words.join([by_type.note, words("totals.shape.none")]))
    return [
        by_type,
        by_shape if has_shapes else None,
        totals.table(words, "collective", "collectives", collective, *figures),
    ]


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
    ended = totals.table(words, "gap", "segments", kernel, *_GAPS, _LONGEST)
    return [*blocks, lengths, ended and replace(ended, folded=True)]


def _causes(mean: Row, words: Wording) -> PageTable | None:
    listed = [
        (words(f"step_part.{cause}"), time_ns, time_ns / mean["idle_ns"], words(f"idle.{cause}"))
        for cause, time_ns in sorted(idle_causes(mean).items(), key=lambda one: -one[1])
    ]
    causes = pl.DataFrame(listed, schema=["cause", "time", "share", "meaning"], orient="row")
    share = replace(_SHARE, heading="idle_share")
    fields = [Field("cause", "word"), _TIME, share, Field("meaning", "text")]
    return page_table(words, words("idle.causes"), causes, fields)


def _gap_lengths(totals: JobTotals, words: Wording) -> PageTable | None:
    rows = totals.by_name.filter(subject="gap_length").sort("name")
    names = words.each("report.idle.length", rows["name"])
    fields = [Field("length", "word"), *_GAPS]
    in_part = "reported" in totals.job.steps["source"]
    title = words("idle.lengths")
    note = words.join([words("idle.lengths_note"), words("idle.listed_only") * in_part])
    return page_table(words, title, rows.with_columns(length=names), fields, note, sortable=False)
