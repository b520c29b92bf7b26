"""The chain of work that set a step's length, and what a change to that work would gain."""

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.cluster import JOB
from stages.model.tables.columns import DEVICE
from stages.model.tables.host import PHASE

PIECES = ("host", "launch", "sync", "kernel", "copy", "collective", "gap")
"""The values of `critical_path.what`."""

CRITICAL_PATH = Table(
    "critical_path",
    "A piece of the chain that set a step's length, for a few typical steps of each job and phase. "
    "A step's pieces are in order, and add up to its `step_ns` on the device where it ends last.",
    [
        JOB,
        DEVICE,
        Column("step", pl.Int64, "The step whose path it is on; null if the job has no steps."),
        PHASE,
        Column("start_ns", pl.Int64, "When it began, on its device's clock, as in `segments`."),
        Column("duration_ns", pl.Int64, "How much of it is on the path."),
        Column(
            "what",
            TEXT,
            "`host` work; a `launch`, from the call to the kernel's start; a `sync`, from the "
            "device's end to the return of the call that waited for it; a `kernel`, `copy` or "
            "`collective`; or a `gap` on the device.",
        ),
        Column("name", TEXT, "The kernel, copy or call that it is, or that it leads up to."),
        Column("kernel_id", pl.Int64, "With `device`, the row of `kernels` that `name` is from."),
    ],
    made_by=("critical_path",),
    run_wide=True,
)

REPLAY_GAINS = Table(
    "replay_gains",
    "The steps of `critical_path`, replayed with one change on every rank. Means per step and "
    "device. The gains of two rows do not add up.",
    [
        JOB,
        PHASE,
        Column(
            "change",
            TEXT,
            "`free_host`: host work and launches take no time. `free_kernels`: compute kernels "
            "take none. `faster_kernels`: the kernels of `op_type` take half their time.",
        ),
        Column("op_type", TEXT, "The kernels' op type, or their name if they have none."),
        Column("kernel_ns", pl.Int64, "Their summed duration in a step."),
        Column("step_ns", pl.Int64, "The mean of the replayed steps' rows of `step_time`."),
        Column("gain_ns", pl.Int64, "How much shorter a step would be. Null if that is unknown."),
        Column(
            "unknown_reason",
            TEXT,
            "`no_launch_times`; or `too_large`, for a step beyond `critical_path.max_kernels`.",
        ),
        Column("steps", pl.List(pl.Int64), "The steps that were replayed."),
        Column("device_count", pl.Int32, "On how many devices; in a large job, not on all."),
    ],
    made_by=("critical_path",),
    run_wide=True,
    summary=True,
)
