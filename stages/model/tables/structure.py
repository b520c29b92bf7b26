"""Private tables of the `structure` stage."""

import polars as pl

from pipeline.table import Column, Table
from stages.model.tables.host import STEP_LABEL_COLUMNS

STEP_LABELS = Table(
    "step_labels",
    "What is known of each step, also of those that only a kernel list numbers.",
    [Column("step", pl.Int64), *STEP_LABEL_COLUMNS],
    made_by=("structure",),
    public=False,
)
