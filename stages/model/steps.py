"""Which step a moment lies in."""

import numpy as np
import polars as pl


def step_at(times_ns: pl.Series, steps: pl.DataFrame) -> pl.Series:
    """The step that holds each time, both ends included. Null outside every step."""
    if steps.is_empty():
        return pl.repeat(None, len(times_ns), dtype=pl.Int64, eager=True).alias("step")
    steps = steps.sort("start_ns")
    starts = steps["start_ns"].to_numpy()
    ends = starts + steps["duration_ns"].to_numpy()
    times = times_ns.fill_null(np.iinfo(np.int64).min).to_numpy()
    latest = np.searchsorted(starts, times, side="right") - 1
    inside = pl.Series((latest >= 0) & (times <= ends[latest]))
    return pl.select(step=pl.when(inside).then(steps["step"].gather(latest))).to_series()
