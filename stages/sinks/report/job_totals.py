"""Adds up the totals of each job's profiles: kernels, collectives, idle gaps and host ops."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pipeline.table import STREAMING, TEXT
from stages.sinks.report.page_model import PageTable
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.profile_totals import SHAPES_KEPT
from stages.sinks.report.run_jobs import ShownJob
from stages.sinks.report.wording import Wording

TIME = Field("time", "time", bar=True)
SHARE = Field("share", "share")
LONGEST = Field("max_ns", "time")
CALLS = (Field("calls", "count"), Field("mean_ns", "time"), LONGEST)

ROWS = 30
KERNEL_TYPES = 2_000
"""More than a model has. It only bounds the page where each kernel has a name of its own."""

_STEPS = pl.col("steps").clip(1)
_MEAN = (pl.col("total_ns") / pl.col("count")).alias("mean_ns")
_LONGEST_FIRST = -pl.col("time"), "name", "core"
_MEMBERS = pl.Schema(
    {"profile": TEXT, "device": pl.Int32(), "place": pl.Int64(), "has_steps": pl.Boolean()}
)


@dataclass(frozen=True)
class JobTotals:
    job: ShownJob
    by_name: pl.DataFrame
    """The names with the most time in each subject, as means for one step on one device."""
    shapes: pl.DataFrame
    """The kernels and shapes with the most time, each from the device where it takes longest."""

    @property
    def chips(self) -> list[str]:
        return self.by_name.filter(subject="device")["name"].drop_nulls().to_list()

    def table(self, words: Wording, subject: str, table: str, *fields: Field) -> PageTable | None:
        rows = self.by_name.filter(subject=subject)
        if subject == "gap":
            rows = rows.with_columns(pl.col("name").fill_null(words("totals.gap.no_kernel")))
        cut = words.cut(rows.height, rows["names"][0], table) if rows.height else ""
        note = words.join([words(f"totals.{subject}.note"), cut])
        return page_table(words, words(f"totals.{subject}.title"), rows, fields, note)


def job_totals(totals: pl.LazyFrame, jobs: Sequence[ShownJob]) -> list[JobTotals]:
    """The totals of each of `jobs`, from one pass over the profiles' `report_totals`."""
    totals = totals.join(_members(jobs).lazy(), on=["profile", "device"], nulls_equal=True)
    totals = totals.filter((pl.col("steps") > 0) | ~pl.col("has_steps"))
    is_shape = pl.col("subject") == "shape"
    sums, shapes = pl.collect_all(
        [
            totals.filter(~is_shape)
            .group_by("place", "subject", "name", "core")
            .agg(pl.col("count", "total_ns").sum(), pl.col("max_ns").max(), _STEPS.sum()),
            totals.filter(is_shape),
        ],
        engine=STREAMING,
    )
    return [
        JobTotals(job, _by_name(sums.filter(place=place)), _shapes(shapes.filter(place=place)))
        for place, job in enumerate(jobs)
    ]


def _members(jobs: Sequence[ShownJob]) -> pl.DataFrame:
    """Each job's devices and hosts, with its `place` in the list. A host's device is null."""
    rows = []
    for place, job in enumerate(jobs):
        devices = job.steps.select("profile", "device").unique().rows()
        has_steps = bool(job.step_numbers)
        members = {*devices, *((profile, None) for profile in job.hosts)}
        rows += [(profile, device, place, has_steps) for profile, device in members]
    return pl.DataFrame(rows, _MEMBERS, orient="row")


def _by_name(sums: pl.DataFrame) -> pl.DataFrame:
    of_hosts, of_devices = (sums.filter(subject=one)["steps"].sum() for one in ("host", "device"))
    steps, total = pl.when(subject="op").then(of_hosts).otherwise(of_devices), pl.col("total_ns")
    rows = sums.with_columns(
        _MEAN,
        time=total / steps,
        calls=pl.col("count") / steps,
        share=(total / total.sum().over("subject")).fill_nan(None),
        names=pl.len().over("subject"),
    )
    limit = pl.when(subject="kernel").then(KERNEL_TYPES).otherwise(ROWS)
    return rows.sort(_LONGEST_FIRST).filter(pl.int_range(pl.len()).over("subject") < limit)


def _shapes(rows: pl.DataFrame) -> pl.DataFrame:
    return (
        rows.with_columns(_MEAN, time=pl.col("total_ns") / _STEPS, calls=pl.col("count") / _STEPS)
        .sort(*_LONGEST_FIRST, "shapes", "profile", "device")
        .unique(["name", "shapes"], keep="first", maintain_order=True)
        .head(SHAPES_KEPT)
    )
