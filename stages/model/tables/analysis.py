"""Where the time of a step went."""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.columns import DEVICE, DURATION, KERNEL_ID, START, STEP

_VENDOR_FIGURES = (
    Column("computing_ns", pl.Int64, "Some compute kernel ran. Includes the overlap."),
    Column("communication_ns", pl.Int64, "Some collective ran. Includes the overlap."),
    Column("overlapped_ns", pl.Int64, "Both ran."),
    Column("not_overlapped_ns", pl.Int64, "A collective ran and no compute kernel."),
    Column("free_ns", pl.Int64, "Neither ran."),
    Column("stage_ns", pl.Int64, "The span less the bubble."),
    Column("bubble_ns", pl.Int64, "Summed duration of point-to-point receives."),
    Column("preparing_ns", pl.Int64, "From the host's start of the step to the first kernel."),
)

BREAKDOWN = Table(
    "breakdown",
    "One step on one device. Kernels in no step have a row whose `step` is null.",
    [
        DEVICE,
        Column("step", pl.Int64, "The step."),
        Column("start_ns", pl.Int64, "The start of its first kernel."),
        Column("span_ns", pl.Int64, "Computing, not overlapped and free together."),
        Column("step_ns", pl.Int64, "The step's marked duration, where `steps` has one."),
        *_VENDOR_FIGURES,
        Column("matmul_ns", pl.Int64, "Computing by kind. The six kinds add up to `computing_ns`."),
        Column("attention_ns", pl.Int64, "Fused attention."),
        Column("conv_ns", pl.Int64, "Convolutions."),
        Column("vector_ns", pl.Int64, "Any other kernel on the cores."),
        Column("ai_cpu_ns", pl.Int64, "Kernels on the AI CPU."),
        Column("copy_ns", pl.Int64, "Kernels that only copy."),
        Column("idle_host_ns", pl.Int64, "Free by cause: the next kernel was not yet launched."),
        Column("idle_wait_ns", pl.Int64, "Its stream waited for another, or for a collective."),
        Column("idle_other_ns", pl.Int64, "The rest of `free_ns`."),
        Column("between_steps_ns", pl.Int64, "The part of `free_ns` after its last kernel."),
        Column("free_copy_ns", pl.Int64, "The part of `free_ns` in which a copy task ran."),
        Column("source", TEXT, "`events`, or `reported` when taken from `step_trace_time.csv`."),
    ],
    made_by=("breakdown",),
    summary=True,
)

COMPUTED_BREAKDOWN = replace(BREAKDOWN, name="computed_breakdown", public=False, summary=False)
"""The rows that come from kernels."""

REPORTED_BREAKDOWN = Table(
    "reported_breakdown",
    "The vendor's step_trace_time, for profiles that have no events.",
    [DEVICE, Column("step", pl.Int64), *_VENDOR_FIGURES],
    made_by=("load",),
    public=False,
)

IDLE_GAPS = Table(
    "idle_gaps",
    "A stretch in which a device ran no kernel and no collective. They add up to `free_ns`.",
    [
        DEVICE,
        STEP,
        START,
        DURATION,
        Column("kernel_id", pl.Int64, "The kernel that ended it."),
        Column("host_ns", pl.Int64, "The part before that kernel's launch, where that is known."),
        Column("wait_ns", pl.Int64, "The part of the rest in which its stream waited."),
    ],
    made_by=("breakdown",),
)

EFFICIENCY = Table(
    "efficiency",
    "How well a compute kernel used the chip, where its shapes or counters tell.",
    [
        DEVICE,
        KERNEL_ID,
        STEP,
        Column("flops", pl.Float64, "Floating-point operations."),
        Column("tflops", pl.Float64, "Achieved TFLOP/s."),
        Column("peak_share", pl.Float64, "Of the chip's peak rate, from 0 to 1."),
        Column("busiest_pipe", TEXT, "`mac`, `vec`, `scalar`, `mte1` to `mte3` or `fixpipe`."),
        Column("busiest_ratio", pl.Float64, "The share of cycles in which that pipe worked."),
        Column("bound", TEXT, "That pipe, if it is busy enough to bound the kernel."),
        Column("flops_from", TEXT, "`shapes` (its own), `op` (its launcher's) or `counters`."),
    ],
    made_by=("efficiency",),
)
