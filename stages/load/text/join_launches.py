"""Finds each kernel of the CSV in the timeline, which knows what launched it."""

from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from stages.load.text.join_tasks import IDS, as_kernels, fill_missing, match_by_start
from stages.load.text.timeline_launches import LAUNCH
from stages.load.vendor_spellings import (
    NO_NAMES,
    collective_kernel,
    with_kernel_roles,
    without_scope,
)
from stages.model.lost_records import if_many


def with_launches(
    kernels: pl.DataFrame,
    tasks: pl.DataFrame,
    collectives: pl.DataFrame,
    path: Path,
    problems: Problems,
) -> pl.DataFrame:
    """The CSV's kernels with their launches, and with the ids that level 0 leaves out."""
    collective_kernels = as_kernels(collectives)
    columns = ("device", "name", "start_ns", *IDS, *LAUNCH)
    events = pl.concat([tasks.select(columns), collective_kernels], how="diagonal")
    # MindSpore's CSV has `launching op/kernel`, and both parts may have slashes of their own.
    found = match_by_start(
        kernels.with_columns(ending=without_scope(kernels["name"])),
        events.with_columns(ending=without_scope(events["name"])),
        "ending",
        ["name", "role", *IDS, *LAUNCH],
    )
    rows = fill_missing(kernels, found.drop("name", "role"))
    if (found["name"] != kernels["name"]).any():
        rows = with_kernel_roles(rows.with_columns(found["name"].fill_null(kernels["name"])))
    is_untyped_collective = (pl.col("role") == "compute") & found["role"].is_not_null()
    rows = rows.with_columns(
        pl.when(is_untyped_collective).then(value).otherwise(name).alias(name)
        for name, value in collective_kernel().items()
    )
    if not _belong_together(rows, found["name"].is_not_null(), tasks, path, problems):
        return rows
    if (rows["role"] == "collective").any():  # the CSV lacks only the collectives of fused ops
        collective_kernels = collective_kernels.filter("unlisted").join(rows, "name", "anti")
    if collective_kernels.is_empty():
        return rows
    return pl.concat([rows, collective_kernels], how="diagonal")


def _belong_together(
    kernels: pl.DataFrame, is_found: pl.Series, tasks: pl.DataFrame, path: Path, problems: Problems
) -> bool:
    """Whether the timeline has most of the CSV's kernels. Counts what only one of them has."""
    computes = kernels["role"] == "compute"
    both = int((computes & is_found).sum())
    only_csv = int(computes.sum()) - both
    only_timeline = int((tasks["role"] == "compute").sum()) - int(
        ((kernels["role"] != "collective") & is_found).sum()
    )
    if min(only_csv, only_timeline) > both:
        detail = (
            "Kernels that the timeline does not have under that name, device and start. They have "
            "no launch, and the steps may not be theirs. Use the files of one export together."
        )
        problems.damage(path, "mismatched_files", only_csv, detail)
        return False
    detail = "Kernels that the timeline does not have. Their launch and op are unknown."
    problems.note(path, "kernels_not_in_timeline", only_csv, detail)
    detail = "Kernels of the timeline that this file does not have. They are only in `tasks`."
    problems.note(path, "kernels_not_listed", max(only_timeline, 0), detail)
    if if_many(only_timeline, both):
        # A task that no op describes is named by its type, and the CSV never has it.
        is_named = ~pl.col("name").is_in(NO_NAMES) & ~pl.col("name").cat.starts_with("KERNEL_")
        lost = _after_last(tasks.filter(is_named, role="compute"), kernels)
        detail = "The file stops before the last kernels of the timeline. Copy or export it again."
        problems.damage(path, "lost_records", if_many(min(lost, only_timeline), both), detail)
    if if_many(only_csv, both):
        lost = _after_last(kernels.filter(computes & ~is_found), tasks)
        detail = "The timeline stops before the last kernels of this file. Copy or export it again."
        problems.damage(path, "lost_records", if_many(lost, both), detail)
    return True


def _after_last(rows: pl.DataFrame, others: pl.DataFrame) -> int:
    """How many of `rows` start after the last of `others` on their device."""
    lasts = others.group_by("device").agg(last_ns=pl.col("start_ns").max())
    return len(rows.join(lasts, "device").filter(pl.col("start_ns") > pl.col("last_ns")))
