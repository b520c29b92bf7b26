"""Private tables of the `structure` stage."""

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.columns import DEVICE, DURATION, KERNEL_ID, START
from stages.model.tables.communication import GROUP, KIND
from stages.model.tables.host import PHASE, STEP_LABEL_COLUMNS

STEP_LABELS = Table(
    "step_labels",
    "What is known of each step, also of those that only a kernel list numbers.",
    [Column("step", pl.Int64), *STEP_LABEL_COLUMNS],
    made_by=("structure",),
    public=False,
    narrowed=True,
)

STEP_SPANS = Table(
    "step_spans",
    "The time of each step on the host and on the devices. Empty if the steps are the marked ones.",
    [Column("step", pl.Int64), START, DURATION, Column("marked_on", TEXT, "`host` or `device`.")],
    made_by=("structure",),
    public=False,
)

_PLACE_IN_STEP = (
    Column("step", pl.Int64),
    PHASE,
    Column("kernels_before", pl.Int64, "How many kernels its step issues before it."),
    Column("kernels_after", pl.Int64),
)

STEP_CALLS = Table(
    "step_calls",
    "A call of a collective, with the step that its profile gives it without help.",
    [
        *(DEVICE, KERNEL_ID, GROUP, KIND, Column("sequence", pl.Int64), Column("end_ns", pl.Int64)),
        *_PLACE_IN_STEP,
        Column("source", TEXT),
        Column("is_open", pl.Boolean, "Whether other ranks may change the step."),
    ],
    made_by=("structure",),
    public=False,
)

OPEN_CALLS = "collectives_without_marks"
"""The count of a profile's open calls. A run with none never reads `step_calls`."""

PEER_STEPS = Table(
    "peer_steps",
    "The first and the last call of each step, with the place that it has on another rank. Or one "
    "row with a `shift`, for a profile whose steps are right but for their numbers.",
    [DEVICE, KERNEL_ID, *_PLACE_IN_STEP, Column("shift", pl.Int64, "Add it to each step.")],
    made_by=("structure",),
    public=False,
    run_wide=True,
    fed_back=True,
)

EXPERT_WORK = Table(
    "expert_work",
    "A kernel of a layer's experts: a matrix product, or a small kernel between two of them.",
    [
        DEVICE,
        KERNEL_ID,
        Column("run", pl.Int64, "Shared by the kernels of one pass through one layer's experts."),
        Column("tokens", pl.Int64, "The run's tokens, on its first kernel whose shapes show them."),
    ],
    made_by=("structure",),
    public=False,
)
