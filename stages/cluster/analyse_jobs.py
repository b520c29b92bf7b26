"""The run-wide part of the cluster analysis: from all profiles' summaries to the public tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from pipeline.context import RunContext
from pipeline.table import STREAMING, Scans, Tables
from stages.cluster.analyse_batch import BatchResult, analyse_batch
from stages.cluster.cluster_options import ClusterOptions
from stages.cluster.duration_statistics import cluster_statistic
from stages.cluster.job_batches import CAPTURE, Jobs
from stages.cluster.job_tables import JobResult, job_result
from stages.cluster.link_matrix import link_matrix
from stages.cluster.notices import announce
from stages.cluster.rank_tables import rank_tables
from stages.model.mean_step import mean_steps
from stages.model.tables.account import STEP_TIME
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
    CAPTURES,
    DEVICE_STEPS,
    DURATION_SAMPLES,
    NO_STEP,
    TRAFFIC,
)

_BY_JOB = (WHAT_IF, BLAME_CHAIN, CLUSTER_GROUPS, CLUSTER_COLLECTIVES)
GIVES = (JOBS, STRAGGLERS, RANK_STEPS, STAGE_STEPS, LINK_MATRIX, CLUSTER_STATISTIC, *_BY_JOB)


def analyse_cluster(tables: Scans, options: ClusterOptions, context: RunContext) -> Tables:
    """Match collectives across ranks, name the rank to blame, and replay the step."""
    device_steps, captures, times, traffic = (
        tables[table].collect(engine=STREAMING)
        for table in (DEVICE_STEPS, CAPTURES, STEP_TIME, TRAFFIC)
    )
    if device_steps.is_empty():
        return {table: table.empty() for table in GIVES}
    times = times.drop_nulls("job")
    jobs = Jobs(tables, _without_partial_steps(device_steps, times), captures)
    matrix, slow_links, unplaced = link_matrix(traffic, captures, options)
    means = _mean_steps(times, jobs)
    results = dict(_job_results(jobs, slow_links, dict(means["job", "step_ns"].rows()), options))
    has_failed = any(one.status == "failed" for one in context.profiles)
    given = rank_tables(jobs, times, means, results, has_failed)
    several = captures.filter(pl.col("size") > 1).sort("job").unique("profile", keep="first")
    given[CLUSTER_STATISTIC] = cluster_statistic(
        tables[DURATION_SAMPLES], several.select("profile", "job")
    )
    given[LINK_MATRIX] = matrix
    for table in _BY_JOB:
        parts = (one.tables[table] for one in results.values() if table in one.tables)
        given[table] = pl.concat([table.empty(), *parts])
    given[CLUSTER_COLLECTIVES] = given[CLUSTER_COLLECTIVES].with_columns(
        pl.col("step").replace(NO_STEP, None)
    )
    announce(given, unplaced, context)
    return given


def _without_partial_steps(device_steps: pl.DataFrame, times: pl.DataFrame) -> pl.DataFrame:
    """A step that any rank has only part of is left out for its whole job, but no rank loses all
    its steps."""
    if not times["is_partial"].any():
        return device_steps
    cut = times.select(*CAPTURE, "step", is_cut=pl.col("is_partial").any().over("job", "step"))
    rows = device_steps.join(cut, [*CAPTURE, "step"], "left", maintain_order="left")
    is_whole = pl.col("is_cut").ne_missing(True) & (pl.col("step") != NO_STEP)
    is_kept = pl.col("is_cut").ne_missing(True) | ~is_whole.any().over(CAPTURE)
    return rows.filter(is_kept).drop("is_cut")


def _mean_steps(times: pl.DataFrame, jobs: Jobs) -> pl.DataFrame:
    """Each job's row of `mean_steps`.

    A job with only summaries of its collectives is not in the account. Its step is their span.
    """
    spans = jobs.rank_steps.group_by("job").agg(
        span_ns=pl.col("duration_ns").mean().round().cast(pl.Int64), steps=pl.col("step").n_unique()
    )
    cut = times.group_by("job").agg(has_no_whole_step=pl.col("is_partial").all())
    means = mean_steps(times, "job").join(cut, on="job")
    return spans.join(means, on="job", how="left").with_columns(
        step_ns=pl.coalesce("step_ns", "span_ns", 0), step_count=pl.coalesce("step_count", "steps")
    )


def _job_results(
    jobs: Jobs, slow_links: pl.DataFrame, step_ns: Mapping[int, float], options: ClusterOptions
) -> Iterator[tuple[int, JobResult]]:
    """Yield the number and result of each job in which two or more ranks have collectives."""

    def analysed(
        only: list[int] | None = None, rank_sets: Sequence[Sequence[int]] = ()
    ) -> dict[int, list[BatchResult]]:
        found: dict[int, list[BatchResult]] = {}
        for job, batch in jobs.batches(options.batch_collectives, only):
            earlier = found.setdefault(job, [])
            stages = earlier[0].stages if earlier else None
            links = jobs.of(job, slow_links)
            earlier.append(analyse_batch(batch, stages, links, options, rank_sets))
            del batch
        return found

    def replay_together(job: int, rank_sets: Sequence[Sequence[int]]) -> list[float]:
        """The stragglers are known only after all steps, so this reads the job again."""
        fixes = pl.concat(one.fixes for one in analysed([job], rank_sets)[job])
        gains = fixes.filter(fix="rank_set").group_by("stage").agg(pl.col("gain_ns").sum())
        steps = jobs.compared.filter(job=job)["step"].n_unique()
        return (gains.sort("stage")["gain_ns"] / steps).to_list()

    for job, found in analysed().items():
        own = (jobs.of(job, jobs.ranks), jobs.of(job, jobs.memberships))
        result = job_result(*own, found, step_ns[job], options, partial(replay_together, job))
        ranks, steps = (
            rows.with_columns(pl.col("rank_index") + jobs.first_index[job])
            for rows in (result.ranks, result.rank_steps)
        )
        yield job, replace(result, ranks=ranks, rank_steps=steps)
