"""Reads torch_npu's task queue, and finds the op that a launch belongs to by its thread and time.

An op puts a job in the queue, and another thread takes it out and launches it. With the queue off,
and for a few ops that bypass it, the op launches on its own thread.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from stages.algorithms.arrays import (
    filtered,
    find,
    is_known,
    next_rows,
    order_by,
    pick,
    taken,
    with_values,
)
from stages.algorithms.intervals import bounds
from stages.algorithms.text_columns import category_codes
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.decode.framework.spans_by_time import SpansByTime
from stages.formats import framework_records
from stages.formats.row_storage import Storage
from stages.model.steps import step_at
from stages.model.tables.host import LAUNCHERS

_STRETCH = ("thread", "start_ns", "end_ns", "op_thread", "queued_ns")


def launchers(ops: Spilled, jobs: Spilled | None, steps: pl.DataFrame, storage: Storage) -> Spilled:
    """Stretches of each thread's time, with the op and the step that a launch in them belongs to.

    `ops` are the host ops that can launch work, and `steps` are the steps that the host marked.
    """
    spans = ops.select("thread", "start_ns", "duration_ns")
    if jobs is None:
        stretches = _of_threads(spans, storage)
    else:
        serving = jobs.distinct("thread").to_numpy()
        is_own = ~np.isin(spans.read("thread").to_series().to_numpy(), serving)
        own = _of_threads(storage.filtered(spans, is_own), storage)
        stretches = Spilled.concat([own, jobs.select(*_STRETCH)])
        stretches = storage.sorted_in_groups(stretches, "thread", "start_ns", "end_ns")
    by_time = SpansByTime(ops.select("op_id", *spans.columns), storage)
    return storage.map(partial(_with_owners, by_time, steps), stretches)


def _with_owners(ops: SpansByTime, steps: pl.DataFrame, stretches: pl.DataFrame) -> pl.DataFrame:
    op_id = ops.holders(stretches["op_thread"], stretches["queued_ns"])["op_id"]
    step = step_at(stretches["queued_ns"], steps)
    found = with_values(stretches, op_id=op_id, step=step)
    return filtered(LAUNCHERS.conform(found), is_known(op_id) | is_known(step))


def _of_threads(ops: Spilled, storage: Storage) -> Spilled:
    """Each thread's time in order, cut wherever an op starts or has ended."""
    cuts = storage.sorted_in_groups(storage.map(_cuts, ops), "thread", "cut_ns")
    return storage.joined(_between_cuts(run.read()) for run in storage.runs(cuts, overlap=1))


def _cuts(ops: pl.DataFrame) -> pl.DataFrame:
    starts, ends = bounds(ops)
    threads = np.tile(ops["thread"].to_numpy(), 2)
    return pl.DataFrame({"thread": threads, "cut_ns": np.append(starts, ends + 1)})


def _between_cuts(ordered: pl.DataFrame) -> pl.DataFrame:
    threads, cuts = ordered["thread"].to_numpy(), ordered["cut_ns"].to_numpy()
    rows = np.flatnonzero((threads[1:] == threads[:-1]) & (cuts[1:] > cuts[:-1]))
    thread, start = threads[rows], cuts[rows]
    own = {"thread": thread, "start_ns": start, "end_ns": cuts[rows + 1] - 1}
    return pl.DataFrame({**own, "op_thread": thread, "queued_ns": start})


def queued_jobs(folder: FrameworkFolder) -> Spilled | None:
    """A row for each job: when a thread ran it, and which thread queued it, and when."""
    marks = folder.tagged(framework_records.OP_MARK_FILE, framework_records.OP_MARKS, "name")
    if marks is None:
        return None
    storage = folder.storage
    marks = storage.sorted_by(marks.select("time", "kind", "correlation", "thread", "name"), "time")
    runs, correlation = storage.runs(marks), pl.col("correlation")
    enqueues = storage.joined(
        _paired(runs, framework_records.ENQUEUE_START, framework_records.ENQUEUE_END)
    )
    dequeues = storage.joined(
        _paired(runs, framework_records.DEQUEUE_START, framework_records.DEQUEUE_END)
    )
    jobs = storage.by_key(
        _with_enqueues, (dequeues.with_row_numbers("row"), correlation), (enqueues, correlation)
    )
    folder.problems.note(
        folder.path / framework_records.OP_MARK_FILE,
        "unpaired_marks",
        max(marks.height - 4 * jobs.height, 0),
        "Marks of queued jobs whose other marks were not recorded. Their kernels have no op.",
    )
    return storage.in_file_order(jobs, "row")


def _with_enqueues(dequeues: pl.DataFrame, enqueues: pl.DataFrame) -> pl.DataFrame:
    """The dequeues whose correlation id an enqueue has, each with the first such enqueue."""
    ids = enqueues["correlation"].to_numpy()
    order = order_by(ids)
    rows = pick(order, find(ids[order], dequeues["correlation"].to_numpy()), -1)
    own = taken(enqueues[["thread", "start_ns", "end_ns"]], rows[rows >= 0])
    return with_values(
        filtered(dequeues, rows >= 0),
        op_thread=own["thread"],
        queued_ns=own["start_ns"],
        queued_end_ns=own["end_ns"],
    )


def _paired(runs: list[Spilled], start: int, end: int) -> Iterator[pl.DataFrame]:
    """For each run of marks in time order, the ends in it that have a start, with both times.

    An end takes the mark before it of the same thread and job name, if that is a start.
    """
    waiting = None
    for run in runs:
        marks = run.read() if waiting is None else pl.concat([waiting, run.read()], rechunk=True)
        kinds, times = marks["kind"].to_numpy(), marks["time"].to_numpy()
        rows = np.flatnonzero((kinds == start) | (kinds == end))
        following = next_rows(marks["thread"].to_numpy()[rows], category_codes(marks["name"])[rows])
        is_start = kinds[rows] == start
        is_pair = is_start & (pick(kinds[rows], following, start) == end)
        starts, ends = rows[is_pair], rows[following[is_pair]]
        order = order_by(ends)
        starts, ends = starts[order], ends[order]
        pairs = taken(marks[["correlation", "thread", "name"]], ends)
        yield with_values(pairs, start_ns=times[starts], end_ns=times[ends])
        waiting = taken(marks, rows[is_start & (following < 0)])
