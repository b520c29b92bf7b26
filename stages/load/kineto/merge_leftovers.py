"""What merging traces leaves behind: events that are there twice, and several processes."""

from pathlib import Path

import polars as pl

from pipeline.context import Context
from pipeline.problems import Problems
from stages.formats.row_storage import Storage
from stages.formats.trace_json.events import Families


def without_repeated_events(
    found: Families, path: Path, problems: Problems, storage: Storage
) -> Families:
    """Keep one of each set of equal events, but only in a trace that has a kernel twice.

    Equal kernels must be copies, since a stream runs one at a time. Host events can be equal by
    chance, where times are whole microseconds.
    """
    if not any(_has_repeats(found[key].read()) for key in ("tasks", "collectives")):
        return found
    kept = {
        key: storage.keep(rows.read().unique(keep="first", maintain_order=True))
        for key, rows in found.items()
    }
    # Each row of `messages` is also in `ops`, and is counted there.
    count = sum(found[key].height - kept[key].height for key in found if key != "messages")
    detail = "Events that are in the trace more than once, as after a merge. Each counts once."
    problems.note(path, "repeated_events", count, detail)
    return kept


def _has_repeats(tasks: pl.DataFrame) -> bool:
    suspects = tasks.filter(pl.col("start_ns").is_duplicated(), pl.col("duration_ns") > 0)
    return bool(suspects.is_duplicated().any())


def linkable_calls(calls: pl.DataFrame, context: Context) -> pl.DataFrame:
    """The calls that a kernel's correlation id can point to.

    Each process counts its ids for itself, and a kernel does not name its process. So of several
    processes, no call can be linked unless the merger made their ids distinct.
    """
    calls = calls.drop_nulls("task_id")
    if (processes := calls["process"].n_unique()) < 2:
        return calls
    share_ids = calls.n_unique(["process", "task_id"]) > calls["task_id"].n_unique()
    unlinked = "Their correlation ids overlap, so no kernel is tied to a launch. " * share_ids
    detail = (
        "Processes in one trace whose ranks cannot be told. They are read as one profile with no "
        f"rank, whose steps and devices mix them. {unlinked}Give the trace of each rank instead."
    )
    context.withdraw_rank()
    context.problems.note(context.profile.source, "several_processes", processes, detail)
    return calls.clear() if share_ids else calls
