"""Kernel, collective and API statistics, for each profile and across the ranks of a job."""

import polars as pl

from pipeline.context import Context
from pipeline.table import STREAMING, TEXT, Tables, engine_for
from stages.cluster.cluster_options import ClusterOptions
from stages.model.steps import in_whole_steps
from stages.model.tables.cluster import CLUSTER_STATISTIC, RANK_STATISTIC
from stages.model.tables.communication import COLLECTIVES, IS_FUSED
from stages.model.tables.device import KERNELS
from stages.model.tables.rank_summary import DURATION_SAMPLES
from stages.model.tables.statistics import API_STATISTIC

_PROFILE_SAMPLES = 128
_JOB_SAMPLES = 4096
_KEYS = ("subject", "name", "detail")
_QUARTILES = {"q1_ns": 0.25, "median_ns": 0.5, "q3_ns": 0.75}


def rank_statistic(tables: Tables, options: ClusterOptions, context: Context) -> Tables:
    tables = in_whole_steps(tables)
    kernels = tables[KERNELS].lazy().filter(role="compute")
    durations = pl.concat(
        [
            _named(kernels, "kernel", pl.coalesce("op_type", "name"), pl.col("task_type")),
            _named(
                tables[COLLECTIVES].lazy().filter(~IS_FUSED),
                "collective",
                pl.col("kind"),
                pl.lit(None, TEXT),
            ),
        ]
    )
    ordered = pl.col("duration_ns").list
    timed = (
        durations.group_by(_KEYS)
        .agg(pl.col("duration_ns").sort())
        .select(
            *_KEYS,
            count=ordered.len().cast(pl.Int64),
            total_ns=ordered.sum(),
            std_ns=ordered.std(),
            min_ns=ordered.first(),
            max_ns=ordered.last(),
            **_quartiles("duration_ns"),
            samples=_thinned("duration_ns", _PROFILE_SAMPLES),
        )
    )
    count = pl.col("count")
    calls = (
        tables[API_STATISTIC]
        .lazy()
        .select(
            *("name", "count", "total_ns", "min_ns", "max_ns"),
            subject=pl.lit("api", TEXT),
            detail="level",
            std_ns=pl.when(count > 1).then(pl.col("variance_ns2") * count / (count - 1)).sqrt(),
        )
    )
    rows = pl.concat([timed, calls], how="diagonal").with_columns(
        mean_ns=pl.col("total_ns") / count
    )
    found = DURATION_SAMPLES.conform(rows.sort(_KEYS).collect(engine=engine_for(tables[KERNELS])))
    return {DURATION_SAMPLES: found, RANK_STATISTIC: found.drop("samples")}


def cluster_statistic(samples: pl.LazyFrame, profiles: pl.DataFrame) -> pl.DataFrame:
    """Combine the ranks' statistics by job. `profiles` has the `profile` and `job` to include."""
    if profiles.is_empty():
        return CLUSTER_STATISTIC.empty()
    keys, count, mean = ("job", *_KEYS), pl.col("count"), pl.col("mean_ns")
    shares = profiles.with_columns(share=(_JOB_SAMPLES // pl.len().over("job")).clip(4))
    # Each profile's samples are thinned as they are read, so the memory does not grow with them.
    rows = (
        samples.join(shares.lazy(), on="profile")
        .select(
            *keys,
            *("rank", "count", "total_ns", "mean_ns", "std_ns", "min_ns", "max_ns"),
            samples=_thinned("samples", pl.col("share").cast(pl.Int64)),
        )
        .collect(engine=STREAMING)
        .sort("mean_ns", "rank", "count", "std_ns")
    )
    overall = pl.col("total_ns").sum() / count.sum()
    squares = (
        pl.col("std_ns").fill_null(0) ** 2 * (count - 1) + count * (mean - overall) ** 2
    ).sum()
    totals = rows.group_by(keys).agg(
        pl.col("count", "total_ns").sum(),
        pl.col("min_ns").min(),
        pl.col("max_ns").max(),
        mean_ns=overall,
        std_ns=pl.when(count.sum() > 1).then((squares / (count.sum() - 1)).sqrt()),
        fastest_rank=pl.col("rank").first(),
        slowest_rank=pl.col("rank").last(),
    )
    found = totals.join(_pooled_quartiles(rows, keys), on=keys, how="left", nulls_equal=True)
    return CLUSTER_STATISTIC.conform(
        found.sort("job", "subject", -pl.col("total_ns"), "name", "detail")
    )


def _pooled_quartiles(rows: pl.DataFrame, keys: tuple[str, ...]) -> pl.DataFrame:
    """Quartiles over all ranks' samples, each weighted by the durations that it stands for.

    They are exact if no profile's durations were thinned.
    """
    size, value = pl.col("samples").list.len(), pl.col("samples")
    weighted = rows.filter(size > 0).select(*keys, "samples", weight=pl.col("count") / size)
    reach = pl.col("weight").cum_sum()

    def at(share: float) -> pl.Expr:
        place = (pl.col("weight").sum() - 1) * share
        low, high = (value.filter(reach > one).first() for one in (place.floor(), place.ceil()))
        return low + (pl.coalesce(high, low) - low) * (place - place.floor())

    return (
        weighted.explode("samples")
        .sort("samples", "weight")
        .group_by(keys)
        .agg(**{name: at(share) for name, share in _QUARTILES.items()})
    )


def _named(rows: pl.LazyFrame, subject: str, name: pl.Expr, detail: pl.Expr) -> pl.LazyFrame:
    return rows.drop_nulls("duration_ns").select(
        "duration_ns", subject=pl.lit(subject, TEXT), name=name, detail=detail
    )


def _quartiles(column: str) -> dict[str, pl.Expr]:
    """The quartiles of a column of sorted lists, by linear interpolation."""
    values = pl.col(column).list

    def at(share: float) -> pl.Expr:
        place = (values.len() - 1) * share
        low, high = (values.get(one.cast(pl.Int64)) for one in (place.floor(), place.ceil()))
        return low + (high - low) * (place - place.floor())

    return {name: at(share) for name, share in _QUARTILES.items()}


def _thinned(column: str, most: int | pl.Expr) -> pl.Expr:
    """Thin each sorted list of a column to at most `most` evenly spaced values."""
    values = pl.col(column).list
    size = values.len().fill_null(0).cast(pl.Int64)
    kept = pl.min_horizontal(size, most)
    return values.gather((pl.int_ranges(0, kept) * 2 + 1) * size // (2 * kept).clip(1))
