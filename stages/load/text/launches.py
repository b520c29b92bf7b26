"""Finds each kernel of the CSV in the timeline, which knows what launched it."""

from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from pipeline.table import TEXT
from stages.load.spellings import with_kernel_roles, without_scope
from stages.load.text.device import IDS, as_kernels, filled, matched
from stages.load.text.timeline import LAUNCH


def with_launches(
    kernels: pl.DataFrame,
    tasks: pl.DataFrame,
    collectives: pl.DataFrame,
    path: Path,
    problems: Problems,
) -> pl.DataFrame:
    """The CSV's kernels with their launches, and with the ids that level 0 leaves out."""
    of_lane = as_kernels(collectives)
    columns = ("device", "name", "start_ns", *IDS, *LAUNCH)
    events = pl.concat([tasks.select(columns), of_lane], how="diagonal")
    # MindSpore's CSV has `launching op/kernel`, and both parts may have slashes of their own.
    found = matched(
        kernels.with_columns(ending=without_scope(kernels["name"])),
        events.with_columns(ending=without_scope(events["name"])),
        "ending",
        ["name", "role", *IDS, *LAUNCH],
    )
    rows = filled(kernels, found.drop("name", "role"))
    if (found["name"] != kernels["name"]).any():
        rows = with_kernel_roles(rows.with_columns(found["name"].fill_null(kernels["name"])))
    is_untyped_collective = (pl.col("role") == "compute") & found["role"].is_not_null()
    rows = rows.with_columns(
        pl.when(is_untyped_collective).then(pl.lit(value, TEXT)).otherwise(name).alias(name)
        for name, value in (("role", "collective"), ("task_type", "COMMUNICATION"))
    )
    if not _belong_together(rows, found["name"].is_not_null(), tasks, path, problems):
        return rows
    if len(of_lane) and not (rows["role"] == "collective").any():
        return pl.concat([rows, of_lane], how="diagonal")
    return rows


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
    return True
