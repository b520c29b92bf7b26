"""Adds up the work of a device's experts, layer by layer."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.model.kernel_layers import with_layers
from stages.model.steps import in_whole_steps
from stages.model.tables.device import KERNELS
from stages.model.tables.layers import EXPERT_LOAD, LAYERS
from stages.model.tables.structure import EXPERT_WORK, STEP_LABELS

_LEAST_IN_LAYERS = 0.75
"""If fewer of the expert kernels lie in a layer that was found, their own runs are counted."""


def expert_load(tables: Tables, options: Options, context: Context) -> Tables:
    if tables[EXPERT_WORK].is_empty():
        return {EXPERT_LOAD: EXPERT_LOAD.empty()}
    keys = ["device", "kernel_id"]
    work = tables[KERNELS].select(*keys, "step", "duration_ns").join(tables[EXPERT_WORK], keys)
    work = with_layers(work, tables[LAYERS], "layer", "direction")
    source = "layers"
    if work["layer"].count() < _LEAST_IN_LAYERS * len(work):
        place = pl.col("run").rank("dense").over("step") - 1
        work, source = work.with_columns(layer=place, direction=pl.lit(None)), "order"
    tokens = pl.col("tokens")
    rows = work.group_by("device", "step", "direction", "layer").agg(
        kernel_count=pl.len(),
        expert_ns=pl.col("duration_ns").sum(),
        tokens=pl.when(tokens.count() > 0).then(tokens.sum()),
        first=pl.col("kernel_id").min(),
    )
    load = EXPERT_LOAD.conform(rows.sort("first").with_columns(source=pl.lit(source)))
    whole = in_whole_steps({EXPERT_LOAD: load, STEP_LABELS: tables[STEP_LABELS]})
    return {EXPERT_LOAD: whole[EXPERT_LOAD]}
