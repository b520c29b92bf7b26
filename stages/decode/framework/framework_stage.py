"""The `framework` stage."""

import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
from pipeline.windows import Given
from stages.algorithms.arrays import is_one_of
from stages.decode.framework.allocator_records import read_memory
from stages.decode.framework.chosen_time import TASK_COLUMNS
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.decode.framework.launchers import launchers, queued_jobs
from stages.decode.framework.op_ranges import read_ops, report_lost_ops
from stages.decode.framework.python_calls import function_calls, module_calls
from stages.decode.framework.skim_records import skimmed
from stages.formats.memory_rows import memory_in_order
from stages.formats.row_storage import Storage, in_memory, spilling
from stages.model.host_ops import profiler_steps
from stages.model.profile_kinds import CPU_ONLY, RAW
from stages.model.row_ids_and_steps import with_host_steps
from stages.model.steps import STEP_END, STEP_START
from stages.model.tables.host import HOST_OPS, LAUNCHERS, MEMORY, STEPS
from stages.model.tables.ranges import MARKED_RANGES, OP_SPANS
from stages.model.tables.raw import STEP_MARKS
from stages.model.tables.samples import CANN_MEMORY
from stages.model.tables.vendor_layout import ALLOCATOR_RECORDS, PYTHON_CALLS, QUEUED_JOBS

_FROM_FOLDER = (LAUNCHERS, HOST_OPS, OP_SPANS, MEMORY, QUEUED_JOBS, PYTHON_CALLS, ALLOCATOR_RECORDS)


def framework(tables: Tables, options: Options, context: Context) -> Tables:
    """Read the steps, ops and memory that torch_npu recorded beside a raw dump."""
    return in_memory(_read, tables, context)


def _read(tables: Tables, context: Context, storage: Storage) -> Given:
    given: dict[Table, Spilled | pl.DataFrame] = {table: table.empty() for table in _FROM_FOLDER}
    folder = FrameworkFolder.of(context, storage)
    if folder is None:
        steps = marked_steps(tables[STEP_MARKS])
        return {**given, STEPS: steps, MEMORY: _with_cann_memory(None, tables, steps, storage)}
    modules = module_calls(folder)
    # The vendor's layout has the framework's records whole.
    if context.chosen.may_skip and not context.wants(QUEUED_JOBS, ALLOCATOR_RECORDS):
        folder = skimmed(folder, tables, modules, marked_steps(tables[STEP_MARKS]))
    ops = read_ops(folder, modules, in_full=context.wants(HOST_OPS))
    del modules
    given[OP_SPANS] = storage.table(OP_SPANS, ops)
    kinds = ops.read("kind").to_series()
    working = ops.select("op_id", "kind", "name", "thread", "start_ns", "duration_ns")
    host_steps = profiler_steps(working.read(where=kinds == "step"))
    working = storage.filtered(working, is_one_of(kinds, "op", "step"))
    steps = marked_steps(tables[STEP_MARKS]) if host_steps.is_empty() else host_steps
    if context.wants(HOST_OPS):
        in_steps = storage.map(lambda run: with_host_steps(run, steps), ops.select("start_ns"))
        given[HOST_OPS] = storage.table(HOST_OPS, ops.with_columns(in_steps.select("step")))
    with_memory = context.wants(MEMORY, ALLOCATOR_RECORDS)
    jobs = queued_jobs(folder) if with_memory or context.wants(LAUNCHERS, QUEUED_JOBS) else None
    if jobs is not None and folder.skim is None:  # a folder that has lost ops is not skimmed
        report_lost_ops(folder, working, jobs)
    if context.wants(LAUNCHERS):
        given[LAUNCHERS] = storage.table(LAUNCHERS, launchers(working, jobs, host_steps, storage))
    memory = read_memory(folder, working, jobs, steps) if with_memory else None
    if context.wants(ALLOCATOR_RECORDS):
        given[ALLOCATOR_RECORDS] = storage.table(ALLOCATOR_RECORDS, memory)
    given[MEMORY] = _with_cann_memory(memory, tables, steps, storage)
    del memory, working
    if jobs is not None and context.wants(QUEUED_JOBS):
        jobs = storage.map(lambda run: with_host_steps(run, steps, "queued_ns"), jobs)
        given[QUEUED_JOBS] = storage.table(QUEUED_JOBS, jobs)
    if context.wants(PYTHON_CALLS):
        given[PYTHON_CALLS] = PYTHON_CALLS.conform(with_host_steps(function_calls(folder), steps))
    return {**given, STEPS: steps}


def _with_cann_memory(
    memory: Spilled | None, tables: Tables, steps: pl.DataFrame, storage: Storage
) -> Spilled | pl.DataFrame:
    """Add what the dump itself recorded of memory to the framework's rows."""
    if not tables[CANN_MEMORY].is_empty():
        parts = [] if memory is None else [memory.select(*MEMORY.schema)]
        memory = memory_in_order([*parts, Spilled.held(tables[CANN_MEMORY])], steps, storage)
    return storage.table(MEMORY, memory)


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
    framework,
    needs=[STEP_MARKS, CANN_MEMORY],
    gives=[STEPS, *_FROM_FOLDER],
    kinds=[RAW, CPU_ONLY],
    selection_needs=[*TASK_COLUMNS, MARKED_RANGES],
    columns={**TASK_COLUMNS, MARKED_RANGES: ("start_ns", "duration_ns")},
    windowed=spilling(_read),
)
