"""What ran on the devices."""

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.counter_columns import COUNTER_COLUMNS
from stages.model.tables.columns import (
    DEVICE,
    DURATION,
    KERNEL_ID,
    LAUNCH,
    OP_ID,
    START,
    STEP,
    STREAM,
    THREAD,
)

DEVICES = Table(
    "devices",
    "A device of a profile.",
    [
        DEVICE,
        Column("platform", TEXT, "`npu` or `gpu`."),
        Column("chip", TEXT, "The product, such as `Ascend910B` or `NVIDIA A100-SXM4-40GB`."),
        Column("host", TEXT, "The machine's name or id."),
        Column("cube_cores", pl.Int32, "AI cores; on a GPU, multiprocessors."),
        Column("vector_cores", pl.Int32, "Vector cores."),
        Column("rated_mhz", pl.Float64, "The nominal core clock."),
        Column("has_stars", pl.Boolean, "Whether it has the STARS scheduler, and so contexts."),
        Column("counter_headers", pl.List(pl.String), "The vendor's names of its counters."),
    ],
    made_by=("decode", "load"),
)

_IDS = (
    STREAM,
    Column("task_id", pl.Int64, "The task id within its stream; on a GPU, the correlation id."),
    Column("context_id", pl.Int64, "The FFTS+ context."),
    Column("model_id", pl.Int64, "The graph that it is part of."),
)

KERNELS = Table(
    "kernels",
    "A row of the op summary: a compute task or a collective. In order of device and start.",
    [
        DEVICE,
        Column("kernel_id", pl.Int64, "Its place in the device's start order, from 0."),
        STEP,
        *_IDS,
        Column("name", TEXT, "The op's name."),
        Column("op_type", TEXT, "The operator, such as `MatMulV2`. At level 0, from the name."),
        Column("task_type", TEXT, "The core, such as `AI_CORE`, or `COMMUNICATION`."),
        Column(
            "role",
            TEXT,
            "`compute`; `collective`; or `in_collective`, a kernel whose time its collective's "
            "row has too, and which analyses leave out.",
        ),
        START,
        DURATION,
        Column("wait_ns", pl.Int64, "From the end of the device's previous row; never below 0."),
        LAUNCH,
        OP_ID,
        Column("op_state", TEXT, "`static` or `dynamic` shapes."),
        Column("block_num", pl.Int64, "Blocks on the main core kind; on a GPU, the grid size."),
        Column("mix_block_num", pl.Int64, "Blocks on the other core kind of a mix op."),
        Column("hf32", pl.Boolean, "Whether it may compute in HF32."),
        Column("input_shapes", TEXT, "Axes joined by `,` and tensors by `;`, with no quotes."),
        Column("input_dtypes", TEXT, "Joined by `;`."),
        Column("input_formats", TEXT, "Joined by `;`."),
        Column("output_shapes", TEXT, "As the inputs."),
        Column("output_dtypes", TEXT, "As the inputs."),
        Column("output_formats", TEXT, "As the inputs."),
        Column(
            "kind",
            TEXT,
            "`matmul`, `attention`, `conv`, `vector`, `ai_cpu` or `copy`. Null unless the `role` "
            "is `compute`.",
        ),
        Column("core", TEXT, "`task_type`, or at level 0 the core that the kernel's task shows."),
        Column(
            "type_from_name",
            pl.Boolean,
            "Whether the op summary has `N/A` for the type, so that `op_type` is from the name.",
        ),
        Column(
            "unlisted",
            pl.Boolean,
            "True for the collective of a fused op. The op summary has no such row, "
            "and the waits of the other rows take no account of it. Otherwise null.",
        ),
    ],
    made_by=("wait_time", "load"),
)

COUNTERS = Table(
    "counters",
    "A kernel with a PMU record. `aic_` is the cube core, or the only kind of core; `aiv_` is "
    "the vector core. A side that did not run has zeros, and what was not collected is null.",
    [DEVICE, KERNEL_ID, STEP, *COUNTER_COLUMNS],
    made_by=("pmu_merge", "load"),
    part_of=(KERNELS, "kernel_id"),
)

TASKS = Table(
    "tasks",
    "Any device task: kernels, copies, event waits and the sub-tasks of collectives.",
    [
        DEVICE,
        STEP,
        *_IDS,
        Column("batch_id", pl.Int64, "The generation of the task id."),
        Column("name", TEXT, "The kernel's own name, which is often not the op's."),
        Column("task_type", TEXT, "The op's core, else the runtime's or the device's type."),
        Column(
            "role",
            TEXT,
            "`compute`, `communication` (part of a collective), `copy`, `wait` (for an event or "
            "a notify) or `other`.",
        ),
        START,
        DURATION,
        LAUNCH,
        OP_ID,
    ],
    made_by=("task_join", "load"),
)

FREQUENCY = Table(
    "frequency",
    "A reading of a device's core clock, which holds until the next.",
    [
        DEVICE,
        Column("time_ns", pl.Int64, "When."),
        Column("mhz", pl.Float64, "The clock."),
        Column("die", pl.Int32, "On a chip whose dies have a clock each, which die; else null."),
    ],
    made_by=("decode", "load"),
)

FLIPS = Table(
    "flips",
    "A flip record of the host: a stream's task ids start again. In time order.",
    [
        DEVICE,
        STREAM,
        Column("task_id", pl.Int64, "The flip's own task id."),
        Column("number", pl.Int64, "Counts the stream's flips; null when it was destroyed."),
        Column("time_ns", pl.Int64, "When."),
    ],
    made_by=("decode",),
)

DPU_KERNELS = Table(
    "dpu_kernels",
    "A task that the host sent to a DPU.",
    [
        Column("dpu", pl.Int32, "The device word of the record, whose bits 12 to 15 are 1."),
        DEVICE,
        Column("task_id", pl.Int64, "The 32-bit task id."),
        Column("name", TEXT, "The kernel's name."),
        STREAM,
        THREAD,
        Column("start_ns", pl.Int64, "When it began. Null if the DPU did not report the task."),
        DURATION,
    ],
    made_by=("decode",),
)
