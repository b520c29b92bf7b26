"""The `segments` stage: each profile's own account of time, then the run's, which settles it."""

import polars as pl

from pipeline.context import RunContext
from pipeline.stage import Options, Stage
from pipeline.table import STREAMING, Scans, Tables
from stages.analyze.segments import OWN_ACCOUNT
from stages.cluster.account_notice import ACCOUNT_NOTICE
from stages.cluster.assign_jobs import assign_jobs
from stages.cluster.capture_fit import landmarks_of
from stages.cluster.job_batches import CAPTURE, Jobs
from stages.cluster.job_names import job_names
from stages.cluster.rank_summary import RANK_SUMMARY
from stages.cluster.split_by_ranks import split_by_ranks
from stages.model.tables.account import OWN_STEP_TIME, SEGMENTS, STEP_TIME, UNSPLIT_SEGMENTS
from stages.model.tables.rank_summary import CALLS, CAPTURES, DEVICE_STEPS, MEMBERSHIPS, NO_STEP


def settle_account(tables: Scans, options: Options, context: RunContext) -> Tables:
    """Sort the profiles into jobs, and give the final rows of `segments` and `step_time`."""
    times, segments, device_steps = (
        tables[table].collect(engine=STREAMING)
        for table in (OWN_STEP_TIME, UNSPLIT_SEGMENTS, DEVICE_STEPS)
    )
    captures = _captures(tables, device_steps, times, context)
    times = times.join(captures.select(*CAPTURE, "job"), CAPTURE, "left", maintain_order="left")
    if (times["unsplit_ns"].sum() or times["fused_ns"].sum()) and (captures["size"] > 1).any():
        segments, times = split_by_ranks(Jobs(tables, device_steps, captures), segments, times)
    identity = [name for name in ("profile", "rank", "side") if name in times]
    return {
        SEGMENTS: segments,
        STEP_TIME: times.select(*identity, *STEP_TIME.schema),
        CAPTURES: captures,
    }


def _captures(
    tables: Scans, device_steps: pl.DataFrame, times: pl.DataFrame, context: RunContext
) -> pl.DataFrame:
    if device_steps.is_empty():
        return CAPTURES.empty()
    # `device_steps` has the times of steps with collectives only.
    spans = times.select(*CAPTURE, pl.col("step").fill_null(NO_STEP), "step_ns", began="start_ns")
    timed = device_steps.join(spans, [*CAPTURE, "step"], "left").with_columns(
        start_ns=pl.coalesce("start_ns", "began"),
        duration_ns=pl.coalesce("duration_ns", "step_ns"),
    )
    callers = device_steps.filter(pl.col("collectives") > 0).n_unique(CAPTURE)
    landmarks = landmarks_of(tables[CALLS]) if callers > 1 else {}
    paths = {one.id: one.path for one in context.profiles}
    captures = assign_jobs(timed, paths, landmarks)
    profiles = captures.group_by("job").agg(pl.col("profile").unique()).sort("job")
    names = job_names({job: [paths.get(one, one) for one in own] for job, own in profiles.rows()})
    return CAPTURES.conform(captures.with_columns(job_name=pl.col("job").replace_strict(names)))


SEGMENTS_STAGE = (
    *OWN_ACCOUNT,
    RANK_SUMMARY,
    # It needs `segments` itself so that the rows which it adds are never stored alone.
    Stage(
        settle_account,
        (SEGMENTS, UNSPLIT_SEGMENTS, OWN_STEP_TIME, DEVICE_STEPS, CALLS, MEMBERSHIPS),
        (SEGMENTS, STEP_TIME, CAPTURES),
        "run",
    ),
    ACCOUNT_NOTICE,
)
