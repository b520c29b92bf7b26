"""The one account of time: what each moment of each device was spent on."""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.columns import DEVICE, DURATION, KERNEL_ID, START
from stages.model.tables.host import IS_PARTIAL, PHASE

COMMUNICATION_STATES = ("transfer", "waiting", "unsplit")
STATES = ("computing", *COMMUNICATION_STATES, "idle")
COMMUNICATION_COLUMNS = tuple(f"{state}_ns" for state in COMMUNICATION_STATES)
STATE_COLUMNS = tuple(f"{state}_ns" for state in STATES)
"""The columns of `step_time` that add up to `step_ns`."""
IDLE_CAUSES = ("host", "stream")

FUSED = "fused"
"""The `cause` of a segment in which only a kernel runs that both computes and communicates."""
IS_OPEN = (pl.col("state") == "unsplit") | pl.col("cause").eq_missing(FUSED)
"""Whether a profile's own segment may change once the other ranks are known."""

_STEP = Column("step", pl.Int64, "The step; null for a device that has no steps.")

SEGMENTS = Table(
    "segments",
    "A stretch of a device's time. From the start of its first step to the end of its last, they "
    "leave no gap and do not overlap. Sort by `start_ns` to have them in order.",
    [
        DEVICE,
        _STEP,
        START,
        DURATION,
        Column(
            "state",
            TEXT,
            "`computing`; `transfer` or `waiting` for another rank, while only collectives run; "
            "`unsplit`, where nothing tells those two apart; or `idle`.",
        ),
        Column(
            "cause",
            TEXT,
            "Why it was idle: the `host` had not launched the next kernel, or that kernel's "
            "`stream` waited for another. `fused` for computing or waiting in a kernel that also "
            "communicates. Else null.",
        ),
        Column("kernel_id", pl.Int64, "The kernel that ran; when idle, the one that ran next."),
    ],
    made_by=("segments",),
    provisional=IS_OPEN,
)

UNSPLIT_SEGMENTS = replace(
    SEGMENTS, name="unsplit_segments", public=False, narrowed=True, provisional=None
)
"""The segments that a profile cannot split alone. The run splits them with its other ranks."""

_FIGURES = (
    Column("start_ns", pl.Int64, "The start of its first segment."),
    Column("step_ns", pl.Int64, "The sum of the next five."),
    Column("computing_ns", pl.Int64, "A compute kernel ran, whatever else went on."),
    Column("transfer_ns", pl.Int64, "Only collectives ran, and data moved."),
    Column("waiting_ns", pl.Int64, "Only collectives ran, and they waited for another rank."),
    Column("unsplit_ns", pl.Int64, "Only collectives ran, and nothing shows whether data moved."),
    Column("idle_ns", pl.Int64, "Neither a kernel nor a collective ran."),
    Column(
        "idle_host_ns",
        pl.Int64,
        "The part of `idle_ns` before the host launched the next kernel. Null where the profile "
        "has no launch times.",
    ),
    Column(
        "idle_stream_ns", pl.Int64, "The part in which that kernel's stream waited for another."
    ),
    Column("matmul_ns", pl.Int64, "Computing by `kind`. The six kinds add up to `computing_ns`."),
    Column("attention_ns", pl.Int64, "Fused attention."),
    Column("conv_ns", pl.Int64, "Convolutions."),
    Column("vector_ns", pl.Int64, "Any other kernel on the cores."),
    Column("ai_cpu_ns", pl.Int64, "Kernels on the AI CPU."),
    Column("copy_ns", pl.Int64, "Kernels that only copy."),
    Column(
        "source",
        TEXT,
        "`events`; or `reported` for a profile that has totals, but no kernels or only a trimmed "
        "list of them, and so no segments.",
    ),
    PHASE,
    IS_PARTIAL,
    Column(
        "fused_ns",
        pl.Int64,
        "The part of `matmul_ns` in kernels that also communicate. It has their transfers, and any "
        "wait that the job's other ranks do not show.",
    ),
)

STEP_TIME = Table(
    "step_time",
    "One step on one device: the sum of its `segments`. Every summary of step time is made of it.",
    [Column("job", pl.Int32, "Its row of `jobs`."), DEVICE, _STEP, *_FIGURES],
    made_by=("segments",),
    run_wide=True,
    summary=True,
)

OWN_STEP_TIME = Table(
    "own_step_time",
    "`step_time` as far as a profile can tell it alone: other ranks may split `unsplit_ns`, and "
    "show waiting in `fused_ns`.",
    [DEVICE, _STEP, *_FIGURES],
    made_by=("segments",),
    public=False,
    narrowed=True,
)

SUMMED_SEGMENTS = replace(OWN_STEP_TIME, name="summed_segments")
"""The rows of `own_step_time` that come from segments."""

MOVES = Table(
    "moves",
    "A stretch in which a collective moved data. A collective has none if its profile cannot tell.",
    [DEVICE, KERNEL_ID, START, DURATION],
    made_by=("communication",),
    public=False,
)

CLOCK_SKEW = Table(
    "clock_skew",
    "A device whose clock is behind the host's, so that its kernels seem to start before their "
    "launch. Other tables keep the times as recorded.",
    [
        DEVICE,
        Column("skew_ns", pl.Int64, "How far behind. Add it to a device's time to get the host's."),
        Column("early_kernels", pl.Int64, "How many kernels started before their launch."),
    ],
    made_by=("clock_skew",),
)
