"""Finds the steps of a profile, and says where each came from."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Stage
from pipeline.table import Tables
from stages.analyze.structure.options import StructureOptions
from stages.model.tables.device import KERNELS
from stages.model.tables.structure import STEP_LABELS


def find_steps(tables: Tables, options: StructureOptions, context: Context) -> Tables:
    """Find what a profile does not state: its steps, and communication that is not named so."""
    steps = tables[KERNELS].select(pl.col("step").drop_nulls().unique().sort())
    return {STEP_LABELS: STEP_LABELS.conform(steps.with_columns(source=pl.lit("marks")))}


STEP_PARTS = (
    Stage(find_steps, [KERNELS], [STEP_LABELS], options=StructureOptions, all_steps=True),
)
