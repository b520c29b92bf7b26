"""Which op a launch belongs to, by its thread and time.

An op puts a job in torch_npu's task queue, and another thread takes it out and launches it.
With the queue off, and for a few ops that bypass it, the op launches on its own thread.
"""

import polars as pl

from stages.algorithms.arrays import nullable
from stages.algorithms.intervals import END
from stages.algorithms.nesting import holder_rows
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
        op_id=ops["op_id"].gather(nullable(rows)), step=step_at(stretches["queued_ns"], steps)
    )
    found = found.filter(pl.col("op_id").is_not_null() | pl.col("step").is_not_null())
    return LAUNCHERS.conform(found.sort("thread", "start_ns", "end_ns", maintain_order=True))


def _of_threads(ops: pl.DataFrame) -> pl.DataFrame:
    """Each thread's time, cut wherever an op starts or has ended."""
    past_end = END + 1
    cuts = pl.concat([ops.select("thread", "start_ns"), ops.select("thread", start_ns=past_end)])
    thread, start = pl.col("thread"), pl.col("start_ns")
    return (
        cuts.sort("thread", "start_ns")
        .with_columns(end_ns=pl.when(thread == thread.shift(-1)).then(start.shift(-1) - 1))
        .filter(pl.col("end_ns") >= start)
        .with_columns(op_thread=thread, queued_ns=start)
    )
