"""The part of the cluster analysis that sees all profiles."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from pipeline.context import RunContext
from pipeline.table import STREAMING, Scans, Table, Tables
from stages.cluster.analyse_batch import BatchResult, examine
from stages.cluster.assign_jobs import assign_jobs
from stages.cluster.duration_statistics import cluster_statistic
from stages.cluster.job_tables import JobResult, conclude
from stages.cluster.link_matrix import link_matrix
from stages.cluster.notices import announce
from stages.cluster.options import ClusterOptions
from stages.cluster.step_batch import Batch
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
    ARRIVALS,
    FIGURES,
    LANES,
    MEMBERSHIPS,
    NO_STEP,
    SAMPLES,
    TRAFFIC,
)

_BY_JOB = (WHAT_IF, BLAME_CHAIN, CLUSTER_GROUPS, CLUSTER_COLLECTIVES)
GIVES = (JOBS, STRAGGLERS, RANK_STEPS, STAGE_STEPS, LINK_MATRIX, CLUSTER_STATISTIC, *_BY_JOB)

_CAPTURE = ["profile", "device"]
_NO_STEP_IS_NULL = pl.col("step").replace(NO_STEP, None)


def analyse_cluster(tables: Scans, options: ClusterOptions, context: RunContext) -> Tables:
    """Match collectives across ranks, name the rank to blame, and replay the step."""
    lanes = tables[LANES].collect(engine=STREAMING)
    if lanes.is_empty():
        return {table: table.empty() for table in GIVES}
    captures = assign_jobs(lanes, {one.id: one.path for one in context.profiles})
    lanes = lanes.join(captures.drop("rank"), on=_CAPTURE).sort("member", "step")
    lanes = lanes.with_columns(
        pl.coalesce("world_size", pl.col("least_size").max().over("job")).alias("least_size")
    )
    members = lanes.unique("member", keep="first", maintain_order=True).select(
        "member", "job", "size", "profile", "rank", "device", "host", "least_size", "stated_stage"
    )
    traffic = tables[TRAFFIC].collect(engine=STREAMING)
    matrix, slow_links, unplaced = link_matrix(traffic, captures, options)
    step_ns = pl.coalesce("step_ns", "duration_ns")
    jobs = (
        lanes.group_by("job", "step")
        .agg(step_ns=step_ns.median())
        .sort("step")
        .group_by("job")
        .agg(pl.col("step_ns").mean(), step_count=pl.len())
    )
    outcomes = dict(
        _outcomes(tables, lanes, members, slow_links, dict(jobs[:, :2].rows()), options)
    )
    given = _rank_tables(lanes, members, jobs, outcomes)
    several = captures.filter(pl.col("size") > 1).sort("job").unique("profile", keep="first")
    given[CLUSTER_STATISTIC] = cluster_statistic(tables[SAMPLES], several.select("profile", "job"))
    given[LINK_MATRIX] = matrix
    for table in _BY_JOB:
        parts = (one.tables[table] for one in outcomes.values() if table in one.tables)
        given[table] = pl.concat([table.empty(), *parts])
    given[CLUSTER_COLLECTIVES] = given[CLUSTER_COLLECTIVES].with_columns(_NO_STEP_IS_NULL)
    announce(given, unplaced, context)
    return given


def _outcomes(
    tables: Scans,
    lanes: pl.DataFrame,
    members: pl.DataFrame,
    slow_links: pl.DataFrame,
    step_ns: Mapping[int, float],
    options: ClusterOptions,
) -> Iterator[tuple[int, JobResult]]:
    """Within a job, its members are numbered from 0."""
    lanes = lanes.filter(pl.col("collectives") > 0)
    lanes = lanes.filter(pl.col("member").n_unique().over("job") > 1)
    if lanes.is_empty():
        return
    profiles = lanes.select("profile", "member", "job").unique()
    memberships = tables[MEMBERSHIPS].collect(engine=STREAMING).join(profiles, on="profile")
    memberships = memberships.sort("profile").unique(["member", "group"], keep="first")
    firsts = dict(members.group_by("job").agg(pl.col("member").min()).rows())

    def of(job: int, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(job=job).with_columns(pl.col("member") - firsts[job])

    evidence: dict[int, list[BatchResult]] = {}
    for job, own, ops in _batches(tables[ARRIVALS], lanes, options.batch_collectives):
        earlier = evidence.setdefault(job, [])
        batch = Batch(of(job, members), of(job, memberships), of(job, own), ops)
        stages = earlier[0].stages if earlier else None
        earlier.append(examine(batch, stages, of(job, slow_links), options))
        del batch, ops
    for job, found in evidence.items():
        outcome = conclude(of(job, members), of(job, memberships), found, step_ns[job], options)
        ranks, steps = (
            rows.with_columns(pl.col("member") + firsts[job])
            for rows in (outcome.ranks, outcome.lanes)
        )
        yield job, replace(outcome, ranks=ranks, lanes=steps)


def _batches(
    arrivals: pl.LazyFrame, lanes: pl.DataFrame, budget: int
) -> Iterator[tuple[int, pl.DataFrame, pl.DataFrame]]:
    """A job's lanes and ops for some steps. Small jobs share one reading of the files."""
    steps = lanes.group_by("job", "step").agg(pl.col("collectives").sum()).sort("job", "step")
    numbers, number, held = [], 0, 0
    for count in steps["collectives"]:
        if held and held + count > budget:
            number, held = number + 1, 0
        numbers.append(number)
        held += count
    lanes = lanes.join(steps.select("job", "step", reading=pl.Series(numbers)), on=["job", "step"])
    for some in lanes.sort("reading", "member", "step").partition_by("reading"):
        places = some.select(*_CAPTURE, "step", "job", lane=pl.int_range(pl.len()).over("job"))
        ops = (
            arrivals.filter(pl.col("step").is_between(some["step"].min(), some["step"].max()))
            .join(places.lazy(), on=[*_CAPTURE, "step"], maintain_order="left")
            .drop(*_CAPTURE, "rank")
            .collect(engine=STREAMING)
            .sort("job", "lane", maintain_order=True)
        )
        for (job,), own in some.partition_by("job", as_dict=True).items():
            first, last = (ops["job"].search_sorted(job, side) for side in ("left", "right"))
            yield job, own, ops[first:last]


def _rank_tables(
    lanes: pl.DataFrame,
    members: pl.DataFrame,
    jobs: pl.DataFrame,
    outcomes: Mapping[int, JobResult],
) -> dict[Table, pl.DataFrame]:
    """The tables that have rows for every rank, whether or not its job could be examined."""
    if outcomes:
        ranks = pl.concat(one.ranks for one in outcomes.values())
        found = pl.concat(one.lanes for one in outcomes.values())
    else:
        ranks = STRAGGLERS.empty().drop("profile", "rank", "job", "device")
        ranks = ranks.with_columns(member=pl.Series(dtype=pl.Int64))
        names = ("member", "step", "stage", "delay_caused_ns", "matched", "unmatched")
        found = pl.DataFrame(schema=dict.fromkeys(names, pl.Int64))
    stage = pl.coalesce(pl.when(pl.col("stage") >= 0).then("stage"), "stated_stage").alias("stage")
    whole = pl.selectors.float().round()
    ranks = members.join(ranks, on="member", how="left").with_columns(whole, stage)
    ranks = ranks.with_columns(
        pl.col("is_straggler").fill_null(False), pl.col("delay_caused_ns", "gain_ns").fill_null(0)
    )
    lanes = (
        lanes.join(found.drop("stage"), on=["member", "step"], how="left")
        .join(ranks.select("member", "stage"), on="member")
        .with_columns(whole, _NO_STEP_IS_NULL, step_ns=pl.coalesce("step_ns", "duration_ns"))
        .sort("member", "step")
    )
    stages = (
        lanes.drop_nulls("stage")
        .group_by("job", "step", "stage")
        .agg(pl.col(FIGURES).max(), ranks=pl.col("rank").drop_nulls().unique().sort())
    )
    order = (~pl.col("is_straggler"), -pl.col("delay_caused_ns"), "member")
    return {
        JOBS: JOBS.conform(_jobs(lanes, jobs, outcomes)),
        STRAGGLERS: STRAGGLERS.conform(ranks.sort(order)),
        RANK_STEPS: RANK_STEPS.conform(lanes),
        STAGE_STEPS: STAGE_STEPS.conform(stages.sort("job", "step", "stage")),
    }


def _jobs(
    lanes: pl.DataFrame, jobs: pl.DataFrame, outcomes: Mapping[int, JobResult]
) -> pl.DataFrame:
    verdicts = pl.DataFrame(
        [(job, one.verdict, one.missing_wait_ns) for job, one in outcomes.items()],
        {name: JOBS.schema[name] for name in ("job", "verdict", "missing_wait_ns")},
        orient="row",
    )
    everyone = pl.int_ranges(0, pl.max_horizontal("least_size", pl.col("seen").list.max() + 1, 0))
    return (
        lanes.group_by("job")
        .agg(
            pl.col("world_size", "least_size").max(),
            pl.col("matched").sum(),
            unmatched=pl.coalesce("unmatched", "collectives").sum(),
            rank_count=pl.col("member").n_unique(),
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
