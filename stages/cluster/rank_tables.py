"""The tables that cover every rank and job, even those that could not be analysed."""

from collections.abc import Mapping

import polars as pl

from pipeline.table import Table
from stages.cluster.job_batches import CAPTURE, Jobs
from stages.cluster.job_tables import KNOWN_TRANSIT, JobResult
from stages.model.mean_step import COMMUNICATION_NS
from stages.model.tables.account import STATES
from stages.model.tables.cluster import JOBS, RANK_STEPS, STAGE_STEPS, STRAGGLERS
from stages.model.tables.rank_summary import NO_STEP, VENDOR_COLUMNS
from stages.model.whole_job import is_whole_job

_DOUBTFUL_SHARE = 0.1
"""A job is not called healthy if this share of its step, or of its collectives, is unexplained."""

_ACCOUNT = ("step_ns", *(f"{state}_ns" for state in STATES))
_FOUND = (
    *("rank_index", "step", "wait_ns", "transit_ns", "delay_caused_ns"),
    *("matched", "unmatched", "may_lack_ranks"),
)
_WHOLE_NUMBERS = pl.selectors.float().round()


def rank_tables(
    jobs: Jobs,
    times: pl.DataFrame,
    means: pl.DataFrame,
    results: Mapping[int, JobResult],
    has_failed: bool,
) -> dict[Table, pl.DataFrame]:
    """`jobs`, `stragglers`, `rank_steps` and `stage_steps`.

    `times` has the rows of `step_time`, and `means` each job's mean step. `has_failed` says whether
    a profile of the run could not be read.
    """
    if results:
        ranks = pl.concat(one.ranks for one in results.values())
        found = pl.concat(one.rank_steps for one in results.values())
        found = found.with_columns(KNOWN_TRANSIT).select(_FOUND)
    else:
        ranks = STRAGGLERS.empty().drop("profile", "rank", "job", "device")
        ranks = ranks.with_columns(
            rank_index=pl.Series(dtype=pl.Int64), is_late=pl.Series(dtype=pl.Boolean)
        )
        found = pl.DataFrame(schema={**dict.fromkeys(_FOUND, pl.Int64), _FOUND[-1]: pl.Boolean})
    stage = pl.coalesce(pl.when(pl.col("stage") >= 0).then("stage"), "stated_stage").alias("stage")
    ranks = (
        jobs.ranks.join(ranks, on="rank_index", how="left")
        .with_columns(_WHOLE_NUMBERS, stage)
        .with_columns(
            pl.col("is_straggler", "is_late").fill_null(False),
            pl.col("delay_caused_ns", "gain_ns").fill_null(0),
        )
    )
    analysed = jobs.rank_steps.join(found, on=["rank_index", "step"], how="left").join(
        ranks.select("rank_index", "stage"), on="rank_index"
    )
    rank_steps = _with_account(analysed, times)
    stages = (
        rank_steps.drop_nulls("stage")
        .group_by("job", "step", "stage")
        .agg(
            pl.col(*_ACCOUNT, *VENDOR_COLUMNS).max(),
            ranks=pl.col("rank").drop_nulls().unique().sort(),
        )
    )
    # A rank that lags at no cost is the first to look at, unless others have a cause.
    only_lags = pl.col("cause").is_null() & pl.col("is_late")
    order = (
        *(~pl.col("is_straggler"), pl.col("cause").is_null(), ~only_lags),
        *(-pl.col("delay_caused_ns"), "rank_index"),
    )
    return {
        JOBS: JOBS.conform(_jobs(analysed, means, results, has_failed)),
        STRAGGLERS: STRAGGLERS.conform(ranks.sort(order)),
        RANK_STEPS: RANK_STEPS.conform(rank_steps),
        STAGE_STEPS: STAGE_STEPS.conform(stages.sort("job", "step", "stage")),
    }


def _with_account(analysed: pl.DataFrame, times: pl.DataFrame) -> pl.DataFrame:
    """The rows of `rank_steps`: what the analysis found, beside the figures of `step_time`."""
    keys = [*CAPTURE, "rank", "job", "step"]
    own = analysed.drop(_ACCOUNT, strict=False).with_columns(pl.col("step").replace(NO_STEP, None))
    return (
        own.join(times.select(*keys, *_ACCOUNT), keys, "full", nulls_equal=True, coalesce=True)
        .with_columns(_WHOLE_NUMBERS, pl.col("rank_index", "stage").max().over(CAPTURE))
        .sort("job", pl.col("rank_index").fill_null(2**62), "step", "device")
    )


def _jobs(
    analysed: pl.DataFrame, means: pl.DataFrame, results: Mapping[int, JobResult], has_failed: bool
) -> pl.DataFrame:
    """The rows of the `jobs` table."""
    causes = pl.DataFrame(
        [(job, one.cause, one.gain_ns, one.missing_wait_ns) for job, one in results.items()],
        {name: JOBS.schema[name] for name in ("job", "verdict", "gain_ns", "missing_wait_ns")},
        orient="row",
    )
    everyone = pl.int_ranges(0, pl.max_horizontal("least_size", pl.col("seen").list.max() + 1, 0))
    doubt = pl.when(pl.col("verdict").is_null()).then(_unknown_reason(has_failed))
    no_cause = pl.when(pl.col("unknown_reason").is_null()).then(pl.lit("healthy"))
    jobs = (
        analysed.group_by("job")
        .agg(
            pl.col("world_size", "least_size").max(),
            pl.col("job_name").first().alias("name"),
            pl.col("matched").sum(),
            pl.col("may_lack_ranks").any(),
            unmatched=pl.coalesce("unmatched", "collectives").sum(),
            rank_count=pl.col("rank_index").n_unique(),
            stage_count=pl.col("stage").drop_nulls().n_unique(),
            seen=pl.col("rank").drop_nulls().unique().cast(pl.Int64),
        )
        .join(means, on="job")
        .join(causes, on="job", how="left")
        .with_columns(
            missing_ranks=pl.when(pl.col("seen").list.len() > 0).then(
                everyone.list.set_difference("seen").list.sort()
            )
        )
    )
    is_whole = pl.Series(map(is_whole_job, jobs.iter_rows(named=True)), dtype=pl.Boolean)
    return (
        jobs.with_columns(is_whole=is_whole)
        .with_columns(unknown_reason=doubt)
        .with_columns(
            verdict=pl.coalesce(pl.col("verdict").cast(pl.String), no_cause, pl.lit("unknown"))
        )
        .sort("job")
    )


def _unknown_reason(has_failed: bool) -> pl.Expr:
    """Why a job with no cause cannot be called healthy; null if it can."""
    much = _DOUBTFUL_SHARE * pl.col("step_ns")
    calls = pl.col("matched") + pl.col("unmatched")
    is_whole, lacks_ranks = (pl.col("is_whole").eq_missing(value) for value in (True, False))
    may_wait_unseen = pl.col("may_lack_ranks") & (much <= COMMUNICATION_NS)
    reasons = {
        "one_rank": pl.col("rank_count") == 1,
        "no_match": pl.col("matched") == 0,
        "failed_profile": ~is_whole & has_failed,
        "waits_for_missing": pl.col("missing_wait_ns") >= much,
        "many_unmatched": pl.col("unmatched") >= _DOUBTFUL_SHARE * calls,
        "may_wait_for_missing": lacks_ranks & (pl.col("unsplit_ns") >= much),
        "partial_steps": pl.col("has_no_whole_step"),
        "no_world_size": pl.col("world_size").is_null() & may_wait_unseen,
    }
    return pl.coalesce(pl.when(holds).then(pl.lit(name)) for name, holds in reasons.items())
