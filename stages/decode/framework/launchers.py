"""Reads torch_npu's task queue, and finds the op that a launch belongs to by its thread and time.

An op puts a job in the queue, and another thread takes it out and launches it. With the queue off,
and for a few ops that bypass it, the op launches on its own thread.
"""

import polars as pl

from stages.algorithms.arrays import nullable
from stages.algorithms.intervals import END
from stages.algorithms.nesting import holder_rows
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.formats import framework_records
from stages.model.steps import step_at
from stages.model.tables.host import LAUNCHERS


def launchers(ops: pl.DataFrame, jobs: pl.DataFrame | None, steps: pl.DataFrame) -> pl.DataFrame:
    """Stretches of each thread's time, with the op and the step that a launch in them belongs to.

    `ops` are the host ops that can launch work, and `steps` are the steps that the host marked.
    """
    stretches = _of_threads(ops)
    if jobs is not None:
        stretches = stretches.filter(~pl.col("thread").is_in(jobs["thread"].unique().implode()))
        stretches = pl.concat([stretches, jobs.select(stretches.columns)])
    rows = holder_rows(ops, stretches["op_thread"], stretches["queued_ns"])
    found = stretches.with_columns(
        op_id=ops["op_id"][nullable(rows)], step=step_at(stretches["queued_ns"], steps)
    )
    found = found.filter(pl.col("op_id").is_not_null() | pl.col("step").is_not_null())
    return LAUNCHERS.conform(found.sort("thread", "start_ns", "end_ns", maintain_order=True))


def _of_threads(ops: pl.DataFrame) -> pl.DataFrame:
    """Each thread's time, cut wherever an op starts or has ended."""
    past_end = END + 1
    cuts = pl.concat([ops[["thread", "start_ns"]], ops.select("thread", start_ns=past_end)])
    thread, start = pl.col("thread"), pl.col("start_ns")
    return (
        cuts.sort("thread", "start_ns")
        .with_columns(end_ns=pl.when(thread == thread.shift(-1)).then(start.shift(-1) - 1))
        .filter(pl.col("end_ns") >= start)
        .with_columns(op_thread=thread, queued_ns=start)
    )


def queued_jobs(folder: FrameworkFolder) -> pl.DataFrame | None:
    """A row for each job: when a thread ran it, and which thread queued it, and when."""
    marks = folder.tagged(framework_records.OP_MARK_FILE, framework_records.OP_MARKS, "name")
    if marks is None:
        return None
    marks = marks.sort("time", maintain_order=True)
    enqueues = _paired(
        marks, framework_records.ENQUEUE_START, framework_records.ENQUEUE_END
    ).select("correlation", op_thread="thread", queued_ns="start_ns", queued_end_ns="end_ns")
    dequeues = _paired(marks, framework_records.DEQUEUE_START, framework_records.DEQUEUE_END)
    enqueues = enqueues.unique("correlation", keep="first")
    jobs = dequeues.join(enqueues, "correlation", maintain_order="left")
    folder.problems.note(
        folder.path / framework_records.OP_MARK_FILE,
        "unpaired_marks",
        max(marks.height - 4 * jobs.height, 0),
        "Marks of queued jobs whose other marks were not recorded. Their kernels have no op.",
    )
    return jobs


def _paired(marks: pl.DataFrame, start: int, end: int) -> pl.DataFrame:
    """An end takes the mark before it of the same thread and job name, if that is a start."""
    kind = pl.col("kind")
    side = marks.filter(kind.is_in([start, end])).with_columns(
        pl.col("kind", "time").shift().over("thread", "name").name.prefix("previous_")
    )
    return side.filter(kind == end, pl.col("previous_kind") == start).select(
        "correlation", "thread", "name", start_ns="previous_time", end_ns="time"
    )
