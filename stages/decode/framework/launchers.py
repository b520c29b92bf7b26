"""Reads torch_npu's task queue, and finds the op that a launch belongs to by its thread and time.

An op puts a job in the queue, and another thread takes it out and launches it. With the queue off,
and for a few ops that bypass it, the op launches on its own thread.
"""

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from stages.algorithms.arrays import (
    Ints,
    filtered,
    find,
    is_known,
    next_rows,
    order_by,
    pick,
    sorted_by,
    taken,
    with_values,
)
from stages.algorithms.intervals import bounds
from stages.algorithms.nesting import holder_rows
from stages.algorithms.text_columns import category_codes
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.formats import framework_records
from stages.formats.row_storage import Storage
from stages.model.steps import step_at
from stages.model.tables.host import LAUNCHERS


def launchers(
    ops: pl.DataFrame, jobs: pl.DataFrame | None, steps: pl.DataFrame, storage: Storage
) -> Spilled:
    """Stretches of each thread's time, with the op and the step that a launch in them belongs to.

    `ops` are the host ops that can launch work, and `steps` are the steps that the host marked.
    """
    own = ops[["thread", "start_ns", "duration_ns"]]
    if jobs is None:
        stretches = _of_threads(own)
    else:
        stretches = _of_threads(
            filtered(own, ~np.isin(own["thread"].to_numpy(), jobs["thread"].to_numpy()))
        )
        stretches = pl.concat([stretches, jobs[stretches.columns]])
    order = order_by(*(stretches[name].to_numpy() for name in ("thread", "start_ns", "end_ns")))
    parts = storage.slices(pl.DataFrame({"row": order}))
    return storage.joined(_with_owners(stretches[part["row"]], ops, steps) for part in parts)


def _with_owners(stretches: pl.DataFrame, ops: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    op_rows = holder_rows(ops, stretches["op_thread"], stretches["queued_ns"])
    step = step_at(stretches["queued_ns"], steps)
    found = with_values(stretches, op_id=taken(ops["op_id"], op_rows), step=step)
    return filtered(LAUNCHERS.conform(found), (op_rows >= 0) | is_known(step))


def _of_threads(ops: pl.DataFrame) -> pl.DataFrame:
    """Each thread's time, cut wherever an op starts or has ended."""
    op_starts, op_ends = bounds(ops)
    threads, cuts = np.tile(ops["thread"].to_numpy(), 2), np.append(op_starts, op_ends + 1)
    order = order_by(threads, cuts)
    threads, cuts = threads[order], cuts[order]
    rows = np.flatnonzero((threads[1:] == threads[:-1]) & (cuts[1:] > cuts[:-1]))
    thread, start = threads[rows], cuts[rows]
    own = {"thread": thread, "start_ns": start, "end_ns": cuts[rows + 1] - 1}
    return pl.DataFrame({**own, "op_thread": thread, "queued_ns": start})


def queued_jobs(folder: FrameworkFolder) -> pl.DataFrame | None:
    """A row for each job: when a thread ran it, and which thread queued it, and when."""
    marks = folder.tagged(framework_records.OP_MARK_FILE, framework_records.OP_MARKS, "name")
    if marks is None:
        return None
    marks = sorted_by(marks, "time")
    queued, queued_end = _paired(
        marks, framework_records.ENQUEUE_START, framework_records.ENQUEUE_END
    )
    start, end = _paired(marks, framework_records.DEQUEUE_START, framework_records.DEQUEUE_END)
    correlations, times = marks["correlation"].to_numpy(), marks["time"].to_numpy()
    order = order_by(correlations[queued_end])
    enqueues = pick(order, find(correlations[queued_end[order]], correlations[end]), -1)
    start, end, enqueues = (rows[enqueues >= 0] for rows in (start, end, enqueues))
    jobs = with_values(
        taken(marks[["correlation", "thread", "name"]], end),
        start_ns=times[start],
        end_ns=times[end],
        op_thread=taken(marks["thread"], queued_end[enqueues]),
        queued_ns=times[queued[enqueues]],
        queued_end_ns=times[queued_end[enqueues]],
    )
    folder.problems.note(
        folder.path / framework_records.OP_MARK_FILE,
        "unpaired_marks",
        max(marks.height - 4 * jobs.height, 0),
        "Marks of queued jobs whose other marks were not recorded. Their kernels have no op.",
    )
    return jobs


def _paired(marks: pl.DataFrame, start: int, end: int) -> tuple[Ints, Ints]:
    """The rows of the starts and of their ends, in the order of the ends.

    An end takes the mark before it of the same thread and job name, if that is a start.
    """
    kinds = marks["kind"].to_numpy()
    rows = np.flatnonzero((kinds == start) | (kinds == end))
    following = next_rows(marks["thread"].to_numpy()[rows], category_codes(marks["name"])[rows])
    is_pair = (kinds[rows] == start) & (pick(kinds[rows], following, start) == end)
    starts, ends = rows[is_pair], rows[following[is_pair]]
    order = order_by(ends)
    return starts[order], ends[order]
