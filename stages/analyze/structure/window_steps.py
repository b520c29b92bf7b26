"""Finds the steps that a selected time window holds, and those of them that it cuts."""

import polars as pl

from pipeline.chosen import Window
from stages.algorithms.intervals import END


def labels_in_window(
    labels: pl.DataFrame, kernels: pl.DataFrame, marks: pl.DataFrame, window: Window
) -> pl.DataFrame:
    """The `step_labels` of the steps that reach into the window. One that also reaches out of it
    is partial.

    A step covers its mark, its kernels, and the gap since the kernels of the step before it.
    """
    start, end, step = pl.col("start_ns"), pl.col("end_ns"), pl.col("step")
    on_devices = (
        kernels[["device", "step", "start_ns", "duration_ns"]]
        .drop_nulls()
        .group_by("device", "step")
        .agg(start.min(), end_ns=END.max())
        .sort("device", "step")
    )
    follows = (pl.col("device") == pl.col("device").shift()) & (step == step.shift() + 1)
    with_gaps = on_devices.select(
        step, pl.min_horizontal(start, pl.when(follows).then(end.shift())), end
    )
    spans = pl.concat([with_gaps, marks.select(step, start, end_ns=END)])
    extents = spans.group_by(step).agg(start.min(), end.max())
    reaching = extents.filter(start < window[1], end > window[0])
    cut = reaching.filter((start < window[0]) | (end > window[1]))
    return labels.filter(step.is_in(reaching["step"].implode())).with_columns(
        pl.col("is_partial") | step.is_in(cut["step"].implode())
    )
