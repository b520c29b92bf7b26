"""Tells a change from the variation between steps, by Yuen's test of trimmed means.

The step is the unit. Ranks move together within a step, so more ranks are no more evidence.
"""

from functools import cache

import numpy as np
import polars as pl

from stages.algorithms.arrays import Floats

CONFIDENCE = 0.99
"""The default, for steps and for calls."""


def spread(by_step: Floats, trim: float) -> pl.DataFrame:
    """The trimmed mean and the spread of each row of `by_step`, which is indexed [key, step].

    `variance` is the winsorized variance of Yuen's test, and `kept` counts the untrimmed steps.
    """
    steps = by_step.shape[1]
    cut = min(int(steps * trim), max(steps - 2, 0) // 2)
    kept = steps - 2 * cut
    ordered = np.sort(by_step, axis=1)
    middle = ordered[:, cut : steps - cut]
    rows = pl.DataFrame({"trimmed_ns": middle.mean(axis=1)}).with_columns(kept=kept)
    if steps < 2:
        unknown = pl.lit(None, pl.Float64)
        return rows.with_columns(spread_ns=unknown, variance=unknown)
    winsorized = np.clip(ordered, middle[:, :1], middle[:, -1:])
    return rows.with_columns(
        spread_ns=ordered.std(axis=1, ddof=1),
        variance=winsorized.var(axis=1) * steps / (kept - 1),
    )


@cache
def critical_t(confidence: float, freedom: int) -> float:
    """Student's two-sided critical t. It integrates cos^(n-1), the density of atan(t / √n)."""
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.append(0, np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1)))
    return float(np.sqrt(freedom) * np.tan(np.interp(confidence * mass[-1], mass, edges)))


def with_verdict(rows: pl.DataFrame, confidence: float) -> pl.DataFrame:
    """Add `noise_ns` and `verdict` to rows that have `diff_ns` and both sides' `spread` columns."""
    freedom = rows.select((pl.col("base_kept") + pl.col("other_kept")).max() - 2).item()
    errors = critical_t(confidence, max(freedom or 1, 1))
    base, other = pl.col("base_variance"), pl.col("other_variance")
    # A side with one step is taken to vary as the other does.
    base, other = base.fill_null(other), other.fill_null(base)
    squared_error = base / pl.col("base_kept") + other / pl.col("other_kept")
    shift, noise = pl.col("other_trimmed_ns") - pl.col("base_trimmed_ns"), pl.col("noise_ns")
    verdict = (
        pl.when(pl.col("diff_ns").is_null())
        .then(None)
        .when((pl.col("diff_ns") == 0) & (shift == 0))
        .then(pl.lit("same"))
        .when(noise.is_null())
        .then(pl.lit("untested"))
        .when(shift.abs() <= noise)
        .then(pl.lit("noise"))
        .when(shift > 0)
        .then(pl.lit("slower"))
        .otherwise(pl.lit("faster"))
    )
    return rows.with_columns(
        pl.col("^(base|other)_(trimmed|spread)_ns$").round().cast(pl.Int64),
        noise_ns=(errors * squared_error.sqrt()).round().cast(pl.Int64),
    ).with_columns(verdict=verdict)
