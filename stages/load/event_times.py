"""Leaves out, and counts, the events of a trace whose times cannot be used."""

from functools import partial
from operator import methodcaller
from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from stages.formats.row_storage import Storage
from stages.formats.trace_json.events import Families
from stages.model.implausible_times import CaptureSpan, span_of_bulk, within_capture

_TIMES = ("start_ns", "duration_ns")
_LONG_LIVED = ("calls", "tasks", "transfers")

# A time of 0 means that the profiler missed it, unless the trace is counted from its own start.
# It is taken to be so if another event starts within this time of 0.
_CLOCK_STARTS_AT_0_WITHIN_NS = 1_000_000_000


def events_within_capture(
    found: Families, span: CaptureSpan | None, path: Path, problems: Problems, storage: Storage
) -> Families:
    """`within_capture` for each family of events. With no `span`, the largest family gives one."""
    timed, kept = _timed(found), dict(found)
    if span is None and timed:
        starts = max(timed.values(), key=lambda rows: rows.height).read("start_ns").drop_nulls()
        span = span_of_bulk(starts["start_ns"].to_numpy()) if len(starts) else None
    within = partial(within_capture, span=span, path=path, problems=problems)
    for name, rows in timed.items():
        choose = partial(within, may_be_under_way=name in _LONG_LIVED)
        kept[name] = storage.chosen(rows, _TIMES, choose)
    return kept


def only_timed(found: Families, path: Path, problems: Problems, storage: Storage) -> Families:
    """Leave out, and count, the events that have no usable time."""
    start, duration = pl.col("start_ns"), pl.col("duration_ns")
    timed, kept = _timed(found), dict(found)
    runs = (run for rows in timed.values() for run in storage.runs(rows.select("start_ns")))
    firsts = (run.read().select(start.filter(start > 0).min()).item() for run in runs)
    starts_at_0 = min(filter(None, firsts), default=0) < _CLOCK_STARTS_AT_0_WITHIN_NS
    for name, rows in timed.items():
        usable = start.is_not_null() if starts_at_0 else start > 0
        if "duration_ns" in rows:
            usable &= (duration > 0) | ((duration == 0) & (start != 0))
        kept[name] = storage.chosen(rows, _TIMES, methodcaller("filter", usable))
    problems.note(
        path,
        "no_time",
        sum(rows.height - kept[name].height for name, rows in timed.items()),
        "Events with a time of 0, no time or a negative duration. They are left out.",
    )
    return kept


def _timed(found: Families) -> Families:
    return {name: rows for name, rows in found.items() if "start_ns" in rows and rows.height}
