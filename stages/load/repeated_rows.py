"""Events that an export has twice, as it does when files are joined or copied by hand."""

from pathlib import Path

import polars as pl

from pipeline.problems import Problems

_IDENTITY = (
    *("device", "pid", "tid", "stream", "task_id", "context_id"),
    *("key", "op", "thread", "connection"),  # of a database
    *("name", "start_ns", "duration_ns"),
)


def without_repeats(rows: pl.DataFrame, path: Path, problems: Problems) -> pl.DataFrame:
    if rows["start_ns"].n_unique() == len(rows):
        return rows
    kept = rows.filter(pl.struct(name for name in _IDENTITY if name in rows).is_first_distinct())
    detail = "Events that are there again with the same name, ids and times. Each counts once."
    problems.note(path, "repeated_rows", len(rows) - len(kept), detail)
    return kept


def without_second_copy(rows: pl.DataFrame, path: Path, problems: Problems) -> pl.DataFrame:
    """A cheaper `without_repeats` for the host's many events: only if the first one repeats."""
    starts = rows["start_ns"]
    if rows.is_empty() or (starts == starts[0]).sum() == 1:
        return rows
    return without_repeats(rows, path, problems)
