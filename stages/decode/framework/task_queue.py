"""torch_npu's task queue: an op puts a job in, and another thread takes it out and launches it."""

import polars as pl

from stages.decode.framework.framework_folder import FrameworkFolder
from stages.formats import framework_records


def queued_jobs(folder: FrameworkFolder) -> pl.DataFrame | None:
    """A row for each job: when a thread ran it, and which thread queued it, and when."""
    marks = folder.tagged(framework_records.OP_MARK_FILE, framework_records.OP_MARKS, "name")
    if marks is None:
        return None
    marks = marks.sort("time", maintain_order=True)
    enqueues = _paired(
        marks, framework_records.ENQUEUE_START, framework_records.ENQUEUE_END
    ).select("correlation", op_thread="thread", queued_ns="start_ns")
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
        "correlation", "thread", start_ns="previous_time", end_ns="time"
    )
