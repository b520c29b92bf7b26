"""Pools the series of a variant's devices and profiles into one row for each kernel."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from pipeline.table import STREAMING, Scans
from stages.compare.calls.series import margin_factors
from stages.model.tables.leaderboard import KERNEL_KEY, SHARE_COUNTERS, CallTables

FEWEST_RUNS = 3
"""So many runs give a margin even if each has too few calls for its own."""
_DURATION, _CALLS = pl.col("duration_ns"), pl.col("calls")
_STEADY_CALLS = _CALLS - pl.col("warmup_calls")


@dataclass(frozen=True)
class KernelTimes:
    """The compute kernels of a variant, or of one side of a comparison."""

    kernels: pl.DataFrame
    """A row for each, numbered in `kernel`, with the one that takes the most time first.

    `median_margin` and `mean_margin` are relative to their figure, and null if unknown.
    `capped_mean_ns` is the mean if no call took longer than the p90.
    `repeat_ratio` is the highest median of its series over the lowest.
    """
    durations: pl.DataFrame
    """For each `kernel` and `duration_ns`, the number of `calls` after warm-up."""
    device_count: int
    steps: Mapping[str | None, int]
    """The whole steps of each phase, summed over the devices. Empty if it has none."""
    steps_are_marked: bool


def kernel_times(
    scans: Scans, made: CallTables, variant_of: Mapping[str, str], confidence: float
) -> dict[str, KernelTimes]:
    """The times of each variant that has kernels. `variant_of` gives a profile's variant."""
    ids = ["profile", "device", "series"]
    variant = pl.col("profile").cast(pl.String).replace_strict(variant_of, default=None)
    series = (
        scans[made.series]
        .with_columns(variant=variant)
        .drop_nulls("variant")
        .collect(engine=STREAMING)
        .sort(pl.col("profile").cast(pl.String), "device", "series")
        .with_columns(kernel=pl.int_range(pl.len()))
        .with_columns(pl.col("kernel").min().over("variant", *KERNEL_KEY))
    )
    durations = (
        scans[made.durations]
        .join(series.lazy().select(*ids, "variant", "kernel"), ids)
        .group_by("variant", "kernel", "duration_ns")
        .agg(_CALLS.sum())
        .collect(engine=STREAMING)
        .sort("kernel", "duration_ns")
        .partition_by("variant", as_dict=True, include_key=False)
    )
    return {
        str(key[0]): _pooled(own, durations[key], confidence)
        for key, own in series.partition_by("variant", as_dict=True).items()
    }


def _pooled(series: pl.DataFrame, durations: pl.DataFrame, confidence: float) -> KernelTimes:
    time = pl.col("mean_ns") * _CALLS
    kernels = (
        _over_series(series, confidence)
        .join(_quantiles(durations), "kernel", validate="1:1")
        .sort(-time, "kernel")
        .with_columns(
            *map(_at_least_a_tick, ("median", "mean")), share=(time / time.sum()).fill_nan(None)
        )
    )
    by_phase = series.unique(["profile", "device", "phase"]).group_by("phase").agg(pl.sum("steps"))
    return KernelTimes(
        kernels,
        durations,
        series.n_unique(["profile", "device"]),
        {phase: count for phase, count in by_phase.sort(pl.col("phase").cast(str)).rows() if count},
        series["steps_are_marked"].all(),
    )


def _quantiles(durations: pl.DataFrame) -> pl.DataFrame:
    """Exact figures from the counts of each duration, which are in rising order."""
    reached, count = pl.col("reached"), pl.col("count")

    def nth(place: pl.Expr) -> pl.Expr:
        return _DURATION.filter(reached >= place).first()

    def percentile(percent: int) -> pl.Expr:
        return nth((count * percent + 99) // 100)

    def mean(duration: pl.Expr) -> pl.Expr:
        """In doubles, since a sum with a corrupt duration could wrap round and come first."""
        return (duration.cast(pl.Float64) * _CALLS).sum() / _CALLS.sum()

    return (
        durations.with_columns(
            reached=_CALLS.cum_sum().over("kernel"), count=_CALLS.sum().over("kernel")
        )
        .group_by("kernel")
        .agg(
            median_ns=percentile(50) / 2 + nth(count // 2 + 1) / 2,
            p99_ns=percentile(99),
            iqr_ns=pl.when(_CALLS.sum() > 1).then(percentile(75) - percentile(25)),
            min_ns=_DURATION.min(),
            max_ns=_DURATION.max(),
            mean_ns=mean(_DURATION),
            capped_mean_ns=mean(_DURATION.clip(None, percentile(90))),
        )
    )


def _over_series(series: pl.DataFrame, confidence: float) -> pl.DataFrame:
    """Counts, counters and margins. A margin is the wider of two: from the batches within the
    series, and from the differences between the series.

    Series on the same place of a job (its rank and device) are repeated runs. Ranks may well
    differ, and the mean over them is no less sure for that. Their pooled median is, since it
    can fall anywhere between them.
    """

    def mean_over_calls(name: str) -> pl.Expr:
        weight = _STEADY_CALLS.filter(pl.col(name).is_not_null()).sum()
        return pl.when(weight > 0).then((pl.col(name) * _STEADY_CALLS).sum() / weight).alias(name)

    def within(figure: str) -> pl.Expr:
        relative = pl.col(f"{figure}_margin_ns") / pl.col(f"{figure}_ns").clip(1)
        weight = _STEADY_CALLS.filter(relative.is_not_null()).sum()
        return pl.when(weight > 0).then((relative * _STEADY_CALLS).pow(2).sum().sqrt() / weight)

    figures, median = ("median", "mean"), pl.col("median_ns").clip(1)
    level, places = pl.col("mean_ns").clip(1).log(), pl.struct("rank", "nth_device").n_unique()
    series = series.with_columns(nth_device=pl.col("device").rank("dense").over("profile"))
    series = series.with_columns(offset=level - level.mean().over("kernel", "rank", "nth_device"))
    recorded = [name for name in SHARE_COUNTERS if series[name].count()]
    rows = series.group_by("kernel").agg(
        pl.col(*KERNEL_KEY, "op_type").first(),
        pl.col("calls", "warmup_calls", "step_calls").sum(),
        pl.col("tick_ns").max(),
        pl.col("same_work").all(),
        pl.col("mixes_cores").any(),
        *map(mean_over_calls, recorded),
        *(within(one).alias(f"{one}_within") for one in figures),
        median_between=median.log().std(),
        mean_between=(pl.col("offset").pow(2).sum() / (pl.len() - places).clip(1)).sqrt(),
        series_count=pl.len(),
        runs=(pl.len() + places - 1) // places,
        repeat_ratio=median.max() / median.min(),
    )
    factors = {
        "median": margin_factors(rows["series_count"], confidence),
        "mean": margin_factors(rows["runs"], confidence),
    }
    is_known = pl.col("median_within").is_not_null() | (pl.col("runs") >= FEWEST_RUNS)
    return rows.with_columns(
        pl.when(is_known)
        .then(pl.max_horizontal(f"{one}_within", pl.col(f"{one}_between") * factors[one]))
        .alias(f"{one}_margin")
        for one in figures
    )


def _at_least_a_tick(figure: str) -> pl.Expr:
    """Batches of a steady kernel agree to the last tick, which does not make the figure exact."""
    return pl.col(f"{figure}_margin").clip(pl.col("tick_ns") / pl.col(f"{figure}_ns").clip(1))
