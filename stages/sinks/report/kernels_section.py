"""The section Kernels: each job's time by kernel type, by shape and by collective."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from stages.sinks.report.device_labels import DeviceLabels
from stages.sinks.report.job_totals import CALLS, SHARE, TIME, JobTotals
from stages.sinks.report.page_model import Block, Section
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.profile_totals import SHAPES_KEPT
from stages.sinks.report.run_jobs import RunJobs
from stages.sinks.report.wording import Wording


def section(
    jobs: RunJobs, totals: Sequence[JobTotals], devices: DeviceLabels, words: Wording
) -> Section:
    """`totals` are those of the jobs that are shown in detail."""
    blocks = jobs.blocks_apart([_kernel_blocks(one, devices, words) for one in totals])
    return Section("kernels", words("section.kernels"), blocks, jobs.detail_note(words))


def _kernel_blocks(totals: JobTotals, devices: DeviceLabels, words: Wording) -> list[Block | None]:
    has_shapes = totals.shapes["shapes"].count() > 0
    unknown = pl.col("shapes").fill_null(words("totals.shape.unknown"))
    shapes = devices.labelled(totals.shapes).with_columns(unknown)
    fields = [Field("name", "name", "kernel"), Field("shapes", "name"), TIME, *CALLS]
    note = words("totals.shape.note", shown=SHAPES_KEPT)
    if (mean := totals.job.mean) and mean["device_count"] > 1:
        fields.append(Field("label", "word", devices.noun))
        note = words.join([note, words("totals.shape.worst")])
    by_shape = page_table(words, words("totals.shape.title"), shapes, fields, note, folded=True)
    op_type, collective = Field("name", "name", "op_type"), Field("name", "name", "collective")
    figures = TIME, SHARE, *CALLS
    by_type = totals.table(words, "kernel", "kernels", op_type, Field("core", "word"), *figures)
    if by_type and not has_shapes:
        by_type = replace(by_type, note=words.join([by_type.note, words("totals.shape.none")]))
    return [
        by_type,
        by_shape if has_shapes else None,
        totals.table(words, "collective", "collectives", collective, *figures),
    ]
