"""Reduces a device's calls to a series for each kernel: its warm-up, figures and margins.

Neighbouring calls are correlated, since they share the state of the clock and the caches. So a
margin comes from how much the figure varies between long batches of calls, not between calls.
"""

import polars as pl

from pipeline.table import Tables
from stages.compare.noise_verdict import critical_t
from stages.model.tables.device import COUNTERS, KERNELS
from stages.model.tables.leaderboard import KERNEL_KEY, SHARE_COUNTERS, CallTables
from stages.model.tables.structure import STEP_LABELS

CALL_COLUMNS = {
    KERNELS: (
        *("device", "kernel_id", "step", "name", "op_type", "core", "role"),
        *("input_shapes", "input_dtypes", "duration_ns"),
    ),
    COUNTERS: ("device", "kernel_id", *SHARE_COUNTERS),
}
"""What `call_series` reads of the large tables."""

FEWEST_CALLS = 10
"""With fewer calls after warm-up, a series has no margin."""
FEWEST_STEPS = 3

_FEWEST_CALLS_WITH_WARMUP = 5
_LEAST_WARMUP_EXCESS = 0.05
_MOST_BATCHES, _FEW_BATCHES, _CALLS_FOR_MOST_BATCHES = 10, 5, 50
_MOST_KERNELS_IN_A_LOOP = 8
_TICK_NS = 20
"""An NPU stamps its tasks at 50 MHz."""

_DURATION, _SERIES = pl.col("duration_ns"), pl.col("series")


def call_series(
    tables: Tables, made: CallTables, confidence: float, warmup: int | None = None
) -> Tables:
    """`tables` are one device's kernels, its step labels and, if wanted, its counters.

    `warmup` is a fixed number of calls to leave out of each series, in place of the rule.
    """
    calls = _calls(tables[KERNELS], tables[STEP_LABELS])
    if calls.is_empty():
        return {table: table.empty() for table in made}
    is_marked = "marks" in tables[STEP_LABELS]["source"]
    series = _series(calls).with_columns(tick_ns=_tick_ns(calls), steps_are_marked=is_marked)
    calls = calls.select(
        *("device", "kernel_id", "series", "whole_step", "duration_ns"),
        place=pl.int_range(pl.len()).over("series"),
    )
    if warmup is None:
        series = series.with_columns(_warmup_calls(calls, series))
    else:
        series = series.with_columns(warmup_calls=pl.min_horizontal(warmup, pl.col("calls") - 1))
    steady = calls.with_columns(place=pl.col("place") - _of_series(series, "warmup_calls"))
    steady = steady.filter(pl.col("place") >= 0)

    figures = [
        steady.group_by("series").agg(median_ns=_DURATION.median(), mean_ns=_DURATION.mean()),
        _margins(steady, series, confidence),
    ]
    if COUNTERS in tables:
        figures.append(_mean_counters(steady, tables[COUNTERS]))
    for rows in figures:
        series = series.join(rows, "series", "left", maintain_order="left")
    durations = steady.group_by("device", "series", "duration_ns").len("calls")
    return {
        made.series: made.series.conform(series),
        made.durations: made.durations.conform(durations.sort("series", "duration_ns")),
    }


def _calls(kernels: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """The compute kernels, with `phase`, `whole_step` and the number of their `series`.

    Collectives are left out: their time is mostly the wait for other ranks.
    """
    is_partial = pl.col("is_partial").fill_null(False)
    steps = labels.unique("step", keep="first").select(
        "step", "phase", whole_step=pl.when(~is_partial | is_partial.all()).then("step")
    )
    # Series are numbered by their first calls. Counting those needs no sort.
    row, first = pl.col("row"), pl.col("first")
    return (
        kernels.filter(pl.col("role") == "compute", _DURATION >= 0)
        .join(steps, "step", "left", maintain_order="left")
        .with_row_index("row")
        .with_columns(first=row.first().over(KERNEL_KEY))
        .with_columns(series=(row == first).cum_sum().gather(first).cast(pl.Int64) - 1)
    )


def _series(calls: pl.DataFrame) -> pl.DataFrame:
    """A row for each series, in the order of their numbers.

    `same_work` says whether its calls are known to do the same work. Without shapes, they do in a
    benchmark's loop, while a model calls one kernel on tensors of many sizes.
    """
    step, count = pl.col("whole_step"), pl.col("calls")
    steps = calls.group_by("phase").agg(steps=step.drop_nulls().n_unique())
    is_loop = (pl.len() <= _MOST_KERNELS_IN_A_LOOP) | (2 * count > count.sum())
    return (
        calls.group_by("series")
        .agg(
            pl.col("device", *KERNEL_KEY, "op_type").first(),
            calls=pl.len().cast(pl.Int64),
            mixes_cores=pl.col("core").drop_nulls().n_unique() > 1,
            step_calls=step.count(),
            own_steps=step.drop_nulls().n_unique(),
        )
        .join(steps, "phase", nulls_equal=True)
        .with_columns(same_work=pl.col("input_shapes").is_not_null() | is_loop)
        .sort("series")
    )


def _of_series(series: pl.DataFrame, column: str) -> pl.Expr:
    """For each call, this column of its series."""
    return pl.lit(series[column]).gather(_SERIES)


def _tick_ns(calls: pl.DataFrame) -> int:
    """Older GPU traces have only whole microseconds."""
    is_coarse = calls.select(((pl.col("core") == "GPU") & (_DURATION % 1000 == 0)).all()).item()
    return 1000 if is_coarse and calls["core"].count() else _TICK_NS


def _warmup_calls(calls: pl.DataFrame, series: pl.DataFrame) -> pl.Series:
    """How many calls each series opens with that are slower than those of its later half.

    Where calls may differ in their work, a slow first call may just be a large one. It is warm-up
    only if no call of a later step is as slow.
    """
    place, median = pl.col("place"), _DURATION.median()
    later = (
        calls.filter(place >= _of_series(series, "calls") // 2)
        .group_by("series")
        .agg(median=median, p99=_DURATION.quantile(0.99, "higher"), longest=_DURATION.max())
        .sort("series")
    )
    slowest = pl.when("same_work").then("p99").when(pl.col("own_steps") > 1).then("longest")
    least = pl.col("median") * (1 + _LEAST_WARMUP_EXCESS) + pl.col("tick_ns")
    is_judged = slowest.is_not_null() & (pl.col("calls") >= _FEWEST_CALLS_WITH_WARMUP)
    limits = series.hstack(later.drop("series")).select(
        limit=pl.when(is_judged).then(pl.max_horizontal(slowest, least)).otherwise(float("inf"))
    )
    first_steady = (
        calls.filter(_DURATION.le(_of_series(limits, "limit")))
        .group_by("series")
        .agg(place.min())
        .sort("series")
    )
    return first_steady["place"].clip(upper_bound=series["calls"] // 2).alias("warmup_calls")


def _margins(steady: pl.DataFrame, series: pl.DataFrame, confidence: float) -> pl.DataFrame:
    """The margins of the median and the mean, for each series that has enough calls.

    Where calls may differ in their work, a batch is of whole steps, so that all have the same mix.
    """
    count, steps = pl.col("calls") - pl.col("warmup_calls"), pl.col("own_steps")
    of_calls = pl.when(count >= _CALLS_FOR_MOST_BATCHES).then(_MOST_BATCHES).otherwise(_FEW_BATCHES)
    sizes = series.select(
        "same_work",
        units=pl.when("same_work").then(count).otherwise(steps),
        batches=pl.when(count < FEWEST_CALLS)
        .then(None)
        .when("same_work")
        .then(of_calls)
        .when(steps >= FEWEST_STEPS)
        .then(pl.min_horizontal(steps, _MOST_BATCHES)),
    )
    unit = pl.col("place")
    if not series["same_work"].all():
        step_place = pl.col("whole_step").rank("dense").over("series").cast(pl.Int64) - 1
        unit = pl.when(_of_series(sizes, "same_work")).then(unit).otherwise(step_place)
    batch = unit * _of_series(sizes, "batches") // _of_series(sizes, "units")
    return (
        steady.select("series", "duration_ns", batch=batch)
        .drop_nulls("batch")
        .group_by("series", "batch")
        .agg(median=_DURATION.median(), mean=_DURATION.mean())
        .sort("series", "batch")
        .group_by("series")
        .agg(pl.col("median", "mean").std(), count=pl.len())
        .filter(pl.col("count") >= FEWEST_STEPS)
        .pipe(_with_margins, confidence)
    )


def _with_margins(deviations: pl.DataFrame, confidence: float) -> pl.DataFrame:
    factor = margin_factors(deviations["count"], confidence)
    margins = (pl.col("median", "mean") * factor).name.suffix("_margin_ns")
    return deviations.select("series", margins)


def margin_factors(counts: pl.Series, confidence: float) -> pl.Series:
    """What turns the standard deviation of so many independent values into their mean's margin.

    Two values get the t of three: their own, 64 at 99%, would hide any change.
    """
    factors = {n: critical_t(confidence, max(n - 1, 2)) / n**0.5 for n in counts.unique()}
    return counts.replace_strict(factors, return_dtype=pl.Float64).cast(pl.Float64)


def _mean_counters(steady: pl.DataFrame, counters: pl.DataFrame) -> pl.DataFrame:
    recorded = [name for name in SHARE_COUNTERS if counters[name].count()]
    return (
        steady.select("kernel_id", "series")
        .join(counters.select("kernel_id", *recorded), "kernel_id", maintain_order="left")
        .group_by("series")
        .agg(pl.col(name).fill_nan(None).mean() for name in recorded)
    )
