"""What the host did, and how the capture was set up."""

import polars as pl

from pipeline.chosen import Window
from pipeline.table import TEXT, Column, Table
from stages.model.tables.columns import DEVICE, DURATION, HOST_STEP, START, THREAD

PHASES = ("prefill", "mixed", "decode")

PHASE = Column("phase", TEXT, "`prefill`, `decode` or `mixed`; null for training, or if unknown.")
IS_PARTIAL = Column(
    "is_partial",
    pl.Boolean,
    "An edge of the capture or of `select.time_ns` cut it short. Means and gates leave it out.",
)
STEP_LABEL_COLUMNS = (
    Column(
        "source",
        TEXT,
        "What showed it: `marks`, `annotations`, `other_ranks`, `repetition`, or the config's "
        "`kernel` or `window`.",
    ),
    PHASE,
    IS_PARTIAL,
)


def _reaches_into(window: Window) -> pl.Expr:
    """`structure` also labels the steps of which only the device's work is in the window."""
    start = pl.col("start_ns")
    overlaps = (start < window[1]) & (start + pl.col("duration_ns") > window[0])
    return overlaps | pl.col("is_partial").is_not_null()


STEPS = Table(
    "steps",
    "A step of the training or inference loop.",
    [
        Column("step", pl.Int64, "Its number."),
        START,
        DURATION,
        Column("marked_on", TEXT, "Whose times these are: the `host`'s or the `device`'s."),
        *STEP_LABEL_COLUMNS,
    ],
    made_by=("framework", "load"),
    summary=True,
    in_window=_reaches_into,
)

API = Table(
    "api",
    "A CANN or CUDA runtime call.",
    [
        HOST_STEP,
        THREAD,
        Column("name", TEXT, "With no prefix: `aclrtFree`, `launch`, `cudaLaunchKernel`."),
        Column("level", TEXT, "`acl`, `model`, `node`, `communication`, `runtime` or `driver`."),
        START,
        DURATION,
    ],
    made_by=("decode", "load"),
)

HOST_OPS = Table(
    "host_ops",
    "A framework op as it was recorded, in start order.",
    [
        Column("op_id", pl.Int64, "Unique in the profile, and rising with the start."),
        HOST_STEP,
        THREAD,
        Column("name", TEXT, "Such as `aten::mm`; a module is `nn.Module: Linear_0`."),
        Column(
            "kind",
            TEXT,
            "`op`; `annotation` (a GPU trace's user range); `step` (a `ProfilerStep`); "
            "`module`; or `gc` (a garbage collection).",
        ),
        START,
        DURATION,
        Column("sequence", pl.Int64, "Autograd's number, which a backward op shares."),
        Column("is_backward", pl.Boolean, "Whether it names a forward thread."),
        Column(
            "input_shapes",
            TEXT,
            "Axes joined by `,` and inputs by `;`. A bar parts a list's tensors.",
        ),
        Column("input_dtypes", TEXT, "Joined by `;`."),
        Column("call_stack", TEXT, "One frame a line, innermost first."),
    ],
    made_by=("framework", "load"),
    public=False,
)

OPS = Table(
    "ops",
    "A framework op, with its place in the call tree and the device time that it launched.",
    [
        *HOST_OPS.columns,
        Column("parent_id", pl.Int64, "The innermost op or step around it. Never a module."),
        Column("module_id", pl.Int64, "The innermost module around it."),
        Column("depth", pl.Int32, "How many parents it has."),
        Column("self_ns", pl.Int64, "Its duration less that of its children."),
        Column(
            "kernel_count",
            pl.Int64,
            "Rows of `kernels` that it and the ops inside it launched.",
        ),
        Column("device_self_ns", pl.Int64, "Summed duration of the kernels that name its id."),
        Column("device_total_ns", pl.Int64, "The same with those of the ops inside it."),
    ],
    made_by=("op_tree",),
)

LAUNCHERS = Table(
    "launchers",
    "A stretch of a thread in which every launch is one op's. Stretches do not overlap.",
    [
        THREAD,
        START,
        Column("end_ns", pl.Int64, "Both ends are inside."),
        Column("op_id", pl.Int64),
        Column("step", pl.Int64, "In which the op queued the work."),
    ],
    made_by=("framework",),
    public=False,
)

MEMORY = Table(
    "memory",
    "An allocation of device memory, or a sample of the totals.",
    [
        DEVICE,
        HOST_STEP,
        Column("kind", TEXT, "`allocation` or `sample`."),
        Column(
            "component",
            TEXT,
            "`framework` (the caching allocator), `cann`, `process` (all of it), or the "
            "vendor's name for another.",
        ),
        Column("name", TEXT, "The op that allocated."),
        Column("op_id", pl.Int64, "Its row of `ops`."),
        Column("time_ns", pl.Int64, "When; null for an allocation before the capture."),
        Column("release_ns", pl.Int64, "When it was freed, if within the capture."),
        Column("size_bytes", pl.Int64, "Of the allocation."),
        Column("allocated_bytes", pl.Int64, "The component's total in use at that time."),
        Column("reserved_bytes", pl.Int64, "Its total taken from the device."),
        Column("active_bytes", pl.Int64, "In use, or freed but not yet reusable."),
    ],
    made_by=("framework", "load"),
)

SETTINGS = Table(
    "settings",
    "A fact about the capture that its files state.",
    [
        Column(
            "key",
            pl.String,
            "`level` (0, 1 or 2), `framework`, `record_shapes`, `profile_memory`, `with_stack`, "
            "`aic_metrics`, `world_size`, `{tensor,pipeline,data}_parallel_size`, "
            "`{cann,torch_npu}_version`, `env.NAME` and others.",
        ),
        Column("value", pl.String, "As text: `true`, `false`; empty for an unset variable."),
    ],
    made_by=("metadata", "load"),
)
