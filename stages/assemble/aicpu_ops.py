"""Finds the kernel of each op that the AI CPU timed."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.model.dump_metadata import dump_info
from stages.model.steps import step_at
from stages.model.tables import raw
from stages.model.tables.aicpu import AICPU_OPS, OP_RUNS
from stages.model.tables.host import STEPS

OP_NEEDS = (OP_RUNS, raw.OP_TASKS, raw.JOINED_KERNELS, STEPS, raw.DUMP_INFO)


def list_aicpu_ops(tables: Tables, options: Options, context: Context) -> Tables:
    """Task ids return after a wrap and in a replay, so a run's task is the one that it ends in."""
    if tables[OP_RUNS].is_empty():
        return {AICPU_OPS: AICPU_OPS.empty()}
    tasks = tables[raw.OP_TASKS].select(
        "device",
        "tick",
        "kernel_id",
        pl.col("task") % (1 << 16),
        stream="logged_stream",
        task_end="end_tick",
    )
    key = ["device", "task"] if dump_info(tables).chip.is_v6 else ["device", "task", "stream"]
    runs = (
        tables[OP_RUNS]
        .sort("end_tick", maintain_order=True)
        .join_asof(
            tasks.sort("tick", maintain_order=True),
            left_on="end_tick",
            right_on="tick",
            by=key,
            check_sortedness=False,
        )
        .with_columns(pl.when(pl.col("end_tick") <= pl.col("task_end")).then("kernel_id"))
    )
    kernels = tables[raw.JOINED_KERNELS].select(
        "device",
        "kernel_id",
        "step",
        name=pl.when(pl.col("task_type") == "AI_CPU").then("name"),
        host_stream="stream",  # V6 chips log none
    )
    runs = runs.join(kernels, ["device", "kernel_id"], "left").sort("device", "start_ns", "stream")
    runs = runs.with_columns(
        task_id="task",
        stream=pl.coalesce("host_stream", "stream"),
        step=pl.coalesce("step", step_at(runs["start_ns"], tables[STEPS])),
    )
    return {AICPU_OPS: AICPU_OPS.conform(runs)}
