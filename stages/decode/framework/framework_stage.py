"""The `framework` stage."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.decode.framework.allocator_records import read_memory
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.decode.framework.launchers import launchers, queued_jobs
from stages.decode.framework.op_ranges import read_ops, report_lost_ops
from stages.model.host_ops import profiler_steps
from stages.model.profile_kinds import CPU_ONLY, RAW
from stages.model.steps import step_at
from stages.model.tables.host import HOST_OPS, LAUNCHERS, MEMORY, STEPS
from stages.model.tables.raw import STEP_MARKS

STEP_START, STEP_END = 60000, 60001


def framework(tables: Tables, options: Options, context: Context) -> Tables:
    """Read the steps, ops and memory that torch_npu recorded beside a raw dump."""
    given = {table: table.empty() for table in (HOST_OPS, LAUNCHERS, MEMORY)}
    folder = FrameworkFolder.of(context)
    if folder is None:
        return {**given, STEPS: marked_steps(tables[STEP_MARKS])}
    ops = read_ops(folder, in_full=context.wants(HOST_OPS))
    host_steps = profiler_steps(ops)
    steps = marked_steps(tables[STEP_MARKS]) if host_steps.is_empty() else host_steps
    working = ops.filter(pl.col("kind").is_in(["op", "step"]))
    if context.wants(HOST_OPS):
        given[HOST_OPS] = ops.with_columns(step=step_at(ops["start_ns"], steps))
    jobs = queued_jobs(folder) if context.wants(LAUNCHERS, MEMORY) else None
    if jobs is not None:
        report_lost_ops(folder, working, jobs)
    if context.wants(LAUNCHERS):
        given[LAUNCHERS] = launchers(working, jobs, host_steps)
    if context.wants(MEMORY):
        given[MEMORY] = read_memory(folder, working, jobs, steps)
    return {**given, STEPS: steps}


def marked_steps(marks: pl.DataFrame) -> pl.DataFrame:
    """Each step that has both its marks, from its first start on any device to its last end."""
    if marks.is_empty():
        return STEPS.empty()
    time, mark = pl.col("time_ns"), pl.col("mark")
    start, end = time.filter(mark == STEP_START).min(), time.filter(mark == STEP_END).max()
    steps = marks.group_by(step="index").agg(start_ns=start, duration_ns=end - start)
    steps = steps.filter(pl.col("duration_ns") >= 0).with_columns(marked_on=pl.lit("device"))
    return STEPS.conform(steps.sort("start_ns", "step"))


FRAMEWORK = Stage(
    framework, needs=[STEP_MARKS], gives=[STEPS, LAUNCHERS, HOST_OPS, MEMORY], kinds=[RAW, CPU_ONLY]
)
