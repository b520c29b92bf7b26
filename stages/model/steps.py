"""Which step a moment lies in, and which steps count."""

import numpy as np
import polars as pl

from pipeline.table import Tables
from stages.algorithms.arrays import filled, nullable, nulls
from stages.model.tables.host import MEMORY
from stages.model.tables.structure import STEP_LABELS

STEP_START, STEP_END = 60000, 60001
"""The marks that a device writes around a step."""


def step_at(times_ns: pl.Series, steps: pl.DataFrame) -> pl.Series:
    """The step that holds each time, both ends included. Null outside every step."""
    if steps.is_empty():
        return nulls(len(times_ns), pl.Int64).alias("step")
    if not steps["start_ns"].is_sorted():
        steps = steps.sort("start_ns")
    starts = steps["start_ns"].to_numpy()
    ends = starts + steps["duration_ns"].to_numpy()
    times = filled(times_ns, np.iinfo(np.int64).min)
    latest = np.searchsorted(starts, times, side="right") - 1
    return steps["step"][nullable(np.where(times <= ends[latest], latest, -1))]


def is_in_whole_step(labels: pl.DataFrame) -> pl.Expr | None:
    """Leaves out the rows of partial steps. None if there are no such steps, or only such."""
    partial = labels["step"].filter(labels["is_partial"])
    if len(partial) in (0, len(labels)):
        return None
    return ~pl.col("step").is_in(partial.implode()).fill_null(False)


def in_whole_steps(tables: Tables) -> Tables:
    """The tables of one profile without the rows of partial steps, if it has whole ones.

    `tables` must have `step_labels`. `memory` stays whole, since a peak counts wherever it is.
    """
    if (is_kept := is_in_whole_step(tables[STEP_LABELS])) is None:
        return tables
    return {
        table: rows.filter(is_kept) if "step" in rows and table is not MEMORY else rows
        for table, rows in tables.items()
    }
