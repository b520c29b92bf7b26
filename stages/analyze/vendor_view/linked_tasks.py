"""Joins each device task to the host's call that sent it, and to its op."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from pipeline.context import Tally
from pipeline.problems import Problems
from pipeline.stage import Options
from pipeline.table import Tables
from pipeline.windows import Large, Windows
from stages.algorithms.text_columns import each_distinct
from stages.assemble.kernels_and_tasks import in_capture, with_blocks
from stages.assemble.pmu_merge import pmu_merge
from stages.assemble.task_columns import with_origins
from stages.model.collective_names import AICPU_KERNEL
from stages.model.dump_metadata import device_info, dump_info
from stages.model.tables import aicpu, raw
from stages.model.tables.device import COUNTERS
from stages.model.tables.host import STEPS
from stages.model.tables.vendor_layout import (
    CONNECTIONS,
    HIDDEN_COUNTERS,
    LINKED_TASKS,
    SENT_OPS,
)
from stages.model.task_keys import task_keys

_LAUNCH, _CONTEXT = pl.col("launch").cast(pl.Int64), pl.col("context").cast(pl.Int64)
_SENT_ID = (_CONTEXT + 1) * (1 << 32) + _LAUNCH
_UNSENT_ID = (1 << 50) + pl.col("device").cast(pl.Int64) * (1 << 36) + pl.col("row")
TASK_IDS = {
    "global_id": pl.when(_LAUNCH >= 0).then(_SENT_ID).otherwise(_UNSENT_ID),
    "task_id": pl.col("task"),
    "context_id": pl.when(_CONTEXT >= 0).then(_CONTEXT),
}
"""For rows of `matched_tasks` that have their `row`."""
_KERNEL_ID = pl.col("kernel_id").fill_null(-1 - pl.col("op_row"))
"""A task that the op summary hides has a number below zero."""


def link_tasks(large: Large, small: Tables, windows: Windows) -> Iterator[Tables]:
    matched = large[raw.MATCHED_TASKS].with_row_numbers("row")
    if not matched.height:
        return
    begin_ns = device_info(small, windows.context.device).begin_ns
    origins = large[raw.LAUNCHES].select(
        "name", "task_type", "runtime_type", "model_id", "step", "op_id", "launch_ns"
    )
    origins = origins.with_columns(large[CONNECTIONS])
    ids = matched.frames("logged_stream", "task", "batch", "context")
    with_contexts = pl.concat(_whole_keys(one.filter(_CONTEXT >= 0)).unique() for one in ids)
    kernels = large[raw.OP_TASKS].select("kernel_id").with_row_numbers("op_row")
    ops_before, is_op = 0, pl.col("is_op")
    for run in matched.in_runs_of(windows.rows):
        tasks = run.read()
        tasks = tasks.filter(in_capture(tasks, begin_ns))
        tasks = with_origins(tasks.hstack(origins.take(tasks["launch"].to_numpy())), small[STEPS])
        # `op_tasks` has the ops among these tasks, in the same order.
        own = kernels.between(ops_before, ops_before := ops_before + int(tasks["is_op"].sum()))
        place = tasks.select(pl.when(is_op).then(is_op.cum_sum() - 1)).to_series()
        is_outer = (tasks["context"] < 0) & _whole_keys(tasks).is_in(with_contexts.implode())
        has_flow = is_op | pl.col("sent_by_event") | (pl.col("runtime_type") == "MEMCPY_ASYNC")
        tasks = tasks.with_columns(
            own.read().select(_KERNEL_ID).to_series().gather(place),
            **TASK_IDS,
            batch_id="batch",
            host_type="runtime_type",
            op_name=pl.when(is_op).then("name"),
            core=pl.when(is_op).then("task_type"),
            is_outer=is_outer,
            computes=is_op & ~_schedules(tasks, small) & ~_named(tasks, "AivKernel"),
            has_flow=(has_flow & ~is_outer).fill_null(False),
        )
        yield {LINKED_TASKS: LINKED_TASKS.conform(tasks)}


def list_sent_ops(large: Large, small: Tables, windows: Windows) -> Iterator[Tables]:
    logged_stream = pl.col("stream") * (not dump_info(small).chip.is_v6)
    for (window,) in windows.by_key((large[raw.HOST_TASKS], _LAUNCH)):
        ops = (
            window.read()
            .filter("is_op")
            .with_columns(global_id=_SENT_ID, logged_stream=logged_stream)
        )
        ops = ops.filter(pl.col("global_id").is_first_distinct())
        ops = ops.hstack(large[raw.LAUNCHES].take(ops["launch"].to_numpy()))
        ops = with_blocks(ops, small[raw.BATCHED_BLOCKS])
        yield {SENT_OPS: SENT_OPS.conform(ops.with_columns(schedules=_schedules(ops, small)))}


def hidden_counters(large: Large, small: Tables, windows: Windows) -> Iterator[Tables]:
    """The database also has the counters of the tasks that the op summary hides."""
    tasks = large[raw.OP_TASKS].with_row_numbers("op_row")
    hidden = windows.filter(tasks, pl.col("kernel_id").is_null()).read()
    if hidden.is_empty():
        return
    is_near = pl.col("task").is_in(hidden["task"].unique().implode())
    own = {
        raw.OP_TASKS: hidden.with_columns(_KERNEL_ID).drop("op_row"),
        raw.PMU_RECORDS: windows.filter(large[raw.PMU_RECORDS], is_near).read(),
    }
    # The stage `pmu_merge` has counted and reported on these records.
    quiet = replace(windows.context, problems=Problems(), tally=Tally())
    yield {HIDDEN_COUNTERS: pmu_merge({**small, **own}, Options(), quiet)[COUNTERS]}


def _whole_keys(tasks: pl.DataFrame) -> pl.Series:
    """The key that a task has as a whole, whichever of its contexts a row is."""
    stream, task, batch = (tasks[name].to_numpy() for name in ("logged_stream", "task", "batch"))
    return pl.Series(task_keys(stream, task, -1, batch))


def _named(ops: pl.DataFrame, ending: str) -> pl.Series:
    return each_distinct(ops["name"], lambda name: name.str.ends_with(ending)).fill_null(False)


def _schedules(ops: pl.DataFrame, tables: Tables) -> pl.Series:
    kernel_streams = tables[aicpu.GROUP_STREAMS]["kernel_stream"].implode()
    return ops["stream"].is_in(kernel_streams) | _named(ops, AICPU_KERNEL)
