"""Tells whether two captures took part in the same collectives, whatever their clocks say.

A series is a capture's calls of one kind, in one group and step. Its first, mean and last call are
its landmarks. In one job, a single clock offset makes two ranks' landmarks overlap.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from pipeline.table import STREAMING
from stages.algorithms.arrays import Ints
from stages.algorithms.intervals import END
from stages.cluster.clock_offsets import DRIFT_DIVISOR, MIN_TOLERANCE_NS

_COMPARED_STEPS = 4
_IN_KERNELS = "kernels"
"""Stands for the unknown group of kernels that communicate."""
_ENDING_TOGETHER = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier"]


class Landmarks(NamedTuple):
    """What a capture's collectives look like."""

    groups: frozenset[str | None]
    """Every group that it uses. None stands for those with no name."""
    series: dict[str, Ints]
    """By group, step, kind and number of calls: the starts of the landmarks, then their ends."""


NO_LANDMARKS = Landmarks(frozenset(), {})


class Fit(NamedTuple):
    is_possible: bool
    spread_ns: float
    """How much the difference between the two captures' ends varies."""


def landmarks_of(calls: pl.LazyFrame) -> dict[tuple[str, int], Landmarks]:
    """The landmarks of each profile and device, from the rows of `CALLS`."""
    times = [
        figure.cast(pl.Int64).alias(f"{name}{number}")
        for name, time in (("start", pl.col("start_ns")), ("end", END))
        for number, figure in enumerate((time.min(), time.mean(), time.max()))
    ]
    series = (
        calls.group_by("profile", "device", "step", "group", "kind")
        .agg(pl.len(), *times, in_kernels=pl.col("found_in").is_not_null().all())
        .collect(engine=STREAMING)
        .sort("step", pl.col("group", "kind").cast(pl.String))
    )
    is_compared = (
        (pl.col("step").rank("dense").over("profile", "device") <= _COMPARED_STEPS)
        & pl.col("kind").is_in(_ENDING_TOGETHER)
        & (pl.col("group").is_not_null() | pl.col("in_kernels"))
    )
    captures = series.with_columns(is_compared=is_compared).group_by("profile", "device")
    group = pl.col("group").cast(pl.String).fill_null(_IN_KERNELS)
    keys = pl.concat_str(group, "step", "kind", "len", separator="/")
    rows = captures.agg(
        pl.col("group").unique(),
        keys=keys.filter("is_compared"),
        times=pl.concat_list(r"^(start|end)\d$").filter("is_compared"),
    )
    return {
        (profile, device): Landmarks(
            frozenset(groups), dict(zip(names, np.array(values, np.int64), strict=True))
        )
        for profile, device, groups, names, values in rows.iter_rows()
    }


def fit_of(one: Landmarks, other: Landmarks) -> Fit:
    """How well two captures fit. They must have a series in common."""
    shared = [key for key in one.series if key in other.series]
    # Kernels may be of different groups in one job. They tell the best fit, but rule none out.
    named = [key for key in shared if not key.startswith(f"{_IN_KERNELS}/")]
    (starts, ends), (other_starts, other_ends) = (
        np.hstack([capture.series[key].reshape(2, -1) for key in named or shared])
        for capture in (one, other)
    )
    ahead = ends - other_ends
    offset = np.sort(ahead)[len(ahead) // 2]
    tolerance = MIN_TOLERANCE_NS + (ends.max() - starts.min()) // DRIFT_DIVISOR
    apart = np.maximum(starts - offset - other_ends, other_starts + offset - ends)
    is_possible = not named or bool((apart <= tolerance).mean() > 0.5)
    return Fit(is_possible, float(abs(ahead - offset).mean()))
