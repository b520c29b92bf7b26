"""The run-wide part of the cluster analysis: from all profiles' summaries to the public tables."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from pipeline.context import RunContext
from pipeline.table import STREAMING, Scans, Table, Tables
from stages.cluster.analyse_batch import BatchResult, analyse_batch
from stages.cluster.assign_jobs import assign_jobs
from stages.cluster.duration_statistics import cluster_statistic
from stages.cluster.job_tables import JobResult, job_result
from stages.cluster.link_matrix import link_matrix
from stages.cluster.notices import announce
from stages.cluster.options import ClusterOptions
from stages.cluster.step_batch import StepBatch
from stages.model.tables.cluster import (
    BLAME_CHAIN,
    CLUSTER_COLLECTIVES,
    CLUSTER_GROUPS,
    CLUSTER_STATISTIC,
    JOBS,
    LINK_MATRIX,
    RANK_STEPS,
    STAGE_STEPS,
    STRAGGLERS,
    WHAT_IF,
)
from stages.model.tables.rank_summary import (
    BREAKDOWN_COLUMNS,
    CALLS,
    DEVICE_STEPS,
    DURATION_SAMPLES,
    MEMBERSHIPS,
    NO_STEP,
    TRAFFIC,
)

_BY_JOB = (WHAT_IF, BLAME_CHAIN, CLUSTER_GROUPS, CLUSTER_COLLECTIVES)
GIVES = (JOBS, STRAGGLERS, RANK_STEPS, STAGE_STEPS, LINK_MATRIX, CLUSTER_STATISTIC, *_BY_JOB)

_CAPTURE = ["profile", "device"]
_NO_STEP_IS_NULL = pl.col("step").replace(NO_STEP, None)


def analyse_cluster(tables: Scans, options: ClusterOptions, context: RunContext) -> Tables:
    """Match collectives across ranks, name the rank to blame, and replay the step."""
    rank_steps = tables[DEVICE_STEPS].collect(engine=STREAMING)
    if rank_steps.is_empty():
        return {table: table.empty() for table in GIVES}
    captures = assign_jobs(rank_steps, {one.id: one.path for one in context.profiles})
    rank_steps = rank_steps.join(captures.drop("rank"), on=_CAPTURE).sort("rank_index", "step")
    rank_steps = rank_steps.with_columns(
        pl.coalesce("world_size", pl.col("least_size").max().over("job")).alias("least_size")
    )
    job_ranks = rank_steps.unique("rank_index", keep="first", maintain_order=True).select(
        "rank_index",
        "job",
        "size",
        "profile",
        "rank",
        "device",
        "host",
        "least_size",
        "stated_stage",
    )
    traffic = tables[TRAFFIC].collect(engine=STREAMING)
    matrix, slow_links, unplaced = link_matrix(traffic, captures, options)
    step_ns = pl.coalesce("step_ns", "duration_ns")
    jobs = (
        rank_steps.group_by("job", "step")
        .agg(step_ns=step_ns.median())
        .sort("step")
        .group_by("job")
        .agg(pl.col("step_ns").mean(), step_count=pl.len())
    )
    job_results = dict(
        _job_results(tables, rank_steps, job_ranks, slow_links, dict(jobs[:, :2].rows()), options)
    )
    given = _rank_tables(rank_steps, job_ranks, jobs, job_results)
    several = captures.filter(pl.col("size") > 1).sort("job").unique("profile", keep="first")
    given[CLUSTER_STATISTIC] = cluster_statistic(
        tables[DURATION_SAMPLES], several.select("profile", "job")
    )
    given[LINK_MATRIX] = matrix
    for table in _BY_JOB:
        parts = (one.tables[table] for one in job_results.values() if table in one.tables)
        given[table] = pl.concat([table.empty(), *parts])
    given[CLUSTER_COLLECTIVES] = given[CLUSTER_COLLECTIVES].with_columns(_NO_STEP_IS_NULL)
    announce(given, unplaced, context)
    return given


def _job_results(
    tables: Scans,
    rank_steps: pl.DataFrame,
    job_ranks: pl.DataFrame,
    slow_links: pl.DataFrame,
    step_ns: Mapping[int, float],
    options: ClusterOptions,
) -> Iterator[tuple[int, JobResult]]:
    """Yield the number and result of each job in which two or more ranks have collectives.

    Rank indexes count through the whole run here, but from 0 within the analysis of one job.
    """
    rank_steps = rank_steps.filter(pl.col("collectives") > 0)
    rank_steps = rank_steps.filter(pl.col("rank_index").n_unique().over("job") > 1)
    if rank_steps.is_empty():
        return
    profiles = rank_steps.select("profile", "rank_index", "job").unique()
    memberships = tables[MEMBERSHIPS].collect(engine=STREAMING).join(profiles, on="profile")
    memberships = memberships.sort("profile").unique(["rank_index", "group"], keep="first")
    firsts = dict(job_ranks.group_by("job").agg(pl.col("rank_index").min()).rows())

    def of(job: int, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(job=job).with_columns(pl.col("rank_index") - firsts[job])

    batch_results: dict[int, list[BatchResult]] = {}
    for job, own, calls in _batches(tables[CALLS], rank_steps, options.batch_collectives):
        earlier = batch_results.setdefault(job, [])
        batch = StepBatch(of(job, job_ranks), of(job, memberships), of(job, own), calls)
        stages = earlier[0].stages if earlier else None
        earlier.append(analyse_batch(batch, stages, of(job, slow_links), options))
        del batch, calls
    for job, found in batch_results.items():
        result = job_result(of(job, job_ranks), of(job, memberships), found, step_ns[job], options)
        ranks, steps = (
            rows.with_columns(pl.col("rank_index") + firsts[job])
            for rows in (result.ranks, result.rank_steps)
        )
        yield job, replace(result, ranks=ranks, rank_steps=steps)


def _batches(
    arrivals: pl.LazyFrame, rank_steps: pl.DataFrame, budget: int
) -> Iterator[tuple[int, pl.DataFrame, pl.DataFrame]]:
    """Yield a job's number, rank steps and calls, for whole steps of about `budget` calls in all.

    Several small jobs share one scan of the files.
    """
    steps = rank_steps.group_by("job", "step").agg(pl.col("collectives").sum()).sort("job", "step")
    numbers, number, held = [], 0, 0
    for count in steps["collectives"]:
        if held and held + count > budget:
            number, held = number + 1, 0
        numbers.append(number)
        held += count
    rank_steps = rank_steps.join(
        steps.select("job", "step", reading=pl.Series(numbers)), on=["job", "step"]
    )
    for some in rank_steps.sort("reading", "rank_index", "step").partition_by("reading"):
        places = some.select(*_CAPTURE, "step", "job", rank_step=pl.int_range(pl.len()).over("job"))
        calls = (
            arrivals.filter(pl.col("step").is_between(some["step"].min(), some["step"].max()))
            .join(places.lazy(), on=[*_CAPTURE, "step"], maintain_order="left")
            .drop(*_CAPTURE, "rank")
            .collect(engine=STREAMING)
            .sort("job", "rank_step", maintain_order=True)
        )
        for (job,), own in some.partition_by("job", as_dict=True).items():
            first, last = (calls["job"].search_sorted(job, side) for side in ("left", "right"))
            yield job, own, calls[first:last]


def _rank_tables(
    rank_steps: pl.DataFrame,
    job_ranks: pl.DataFrame,
    jobs: pl.DataFrame,
    job_results: Mapping[int, JobResult],
) -> dict[Table, pl.DataFrame]:
    """The tables that cover every rank, even those of a job that could not be analysed."""
    if job_results:
        ranks = pl.concat(one.ranks for one in job_results.values())
        found = pl.concat(one.rank_steps for one in job_results.values())
    else:
        ranks = STRAGGLERS.empty().drop("profile", "rank", "job", "device")
        ranks = ranks.with_columns(rank_index=pl.Series(dtype=pl.Int64))
        names = ("rank_index", "step", "stage", "delay_caused_ns", "matched", "unmatched")
        found = pl.DataFrame(schema=dict.fromkeys(names, pl.Int64))
    stage = pl.coalesce(pl.when(pl.col("stage") >= 0).then("stage"), "stated_stage").alias("stage")
    whole = pl.selectors.float().round()
    ranks = job_ranks.join(ranks, on="rank_index", how="left").with_columns(whole, stage)
    ranks = ranks.with_columns(
        pl.col("is_straggler").fill_null(False), pl.col("delay_caused_ns", "gain_ns").fill_null(0)
    )
    rank_steps = (
        rank_steps.join(found.drop("stage"), on=["rank_index", "step"], how="left")
        .join(ranks.select("rank_index", "stage"), on="rank_index")
        .with_columns(whole, _NO_STEP_IS_NULL, step_ns=pl.coalesce("step_ns", "duration_ns"))
        .sort("rank_index", "step")
    )
    stages = (
        rank_steps.drop_nulls("stage")
        .group_by("job", "step", "stage")
        .agg(pl.col(BREAKDOWN_COLUMNS).max(), ranks=pl.col("rank").drop_nulls().unique().sort())
    )
    order = (~pl.col("is_straggler"), -pl.col("delay_caused_ns"), "rank_index")
    return {
        JOBS: JOBS.conform(_jobs(rank_steps, jobs, job_results)),
        STRAGGLERS: STRAGGLERS.conform(ranks.sort(order)),
        RANK_STEPS: RANK_STEPS.conform(rank_steps),
        STAGE_STEPS: STAGE_STEPS.conform(stages.sort("job", "step", "stage")),
    }


def _jobs(
    rank_steps: pl.DataFrame, jobs: pl.DataFrame, job_results: Mapping[int, JobResult]
) -> pl.DataFrame:
    """The rows of the `jobs` table. A job with no result gets the verdict `unknown`."""
    verdicts = pl.DataFrame(
        [(job, one.verdict, one.missing_wait_ns) for job, one in job_results.items()],
        {name: JOBS.schema[name] for name in ("job", "verdict", "missing_wait_ns")},
        orient="row",
    )
    everyone = pl.int_ranges(0, pl.max_horizontal("least_size", pl.col("seen").list.max() + 1, 0))
    return (
        rank_steps.group_by("job")
        .agg(
            pl.col("world_size", "least_size").max(),
            pl.col("matched").sum(),
            unmatched=pl.coalesce("unmatched", "collectives").sum(),
            rank_count=pl.col("rank_index").n_unique(),
            stage_count=pl.col("stage").drop_nulls().n_unique(),
            seen=pl.col("rank").drop_nulls().unique().cast(pl.Int64),
        )
        .join(jobs, on="job")
        .join(verdicts, on="job", how="left")
        .with_columns(
            pl.col("step_ns").round(),
            missing_ranks=pl.when(pl.col("seen").list.len() > 0).then(
                everyone.list.set_difference("seen").list.sort()
            ),
            verdict=pl.col("verdict").fill_null("unknown"),
        )
        .sort("job")
    )
