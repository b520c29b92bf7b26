"""The `segments` stage: each profile's own account of time, then the run's, which settles it."""

import polars as pl

from pipeline.context import RunContext
from pipeline.stage import Options, Stage
from pipeline.table import STREAMING, Scans, Tables
from stages.analyze.segments import OWN_ACCOUNT
from stages.cluster.assign_jobs import assign_jobs
from stages.cluster.rank_summary import RANK_SUMMARY
from stages.model.tables.account import OWN_STEP_TIME, SEGMENTS, STEP_TIME, UNSPLIT_SEGMENTS
from stages.model.tables.rank_summary import DEVICE_STEPS


def settle_account(tables: Scans, options: Options, context: RunContext) -> Tables:
    """Sort the profiles into jobs, and give the final rows of `segments` and `step_time`."""
    times = tables[OWN_STEP_TIME].collect(engine=STREAMING)
    rank_steps = tables[DEVICE_STEPS].collect(engine=STREAMING)
    paths = {one.id: one.path for one in context.profiles}
    sides = rank_steps.partition_by("side") if "side" in rank_steps else [rank_steps]
    jobs = [assign_jobs(one, paths).select("profile", "device", "job") for one in sides if len(one)]
    none = pl.DataFrame(schema=times.select("profile", "device", job="device").schema)
    times = times.join(
        pl.concat([none, *jobs]), ["profile", "device"], "left", maintain_order="left"
    )
    identity = [name for name in ("profile", "rank", "side") if name in times]
    return {
        SEGMENTS: tables[UNSPLIT_SEGMENTS].collect(engine=STREAMING),
        STEP_TIME: times.select(*identity, *STEP_TIME.schema),
    }


SEGMENTS_STAGE = (
    *OWN_ACCOUNT,
    RANK_SUMMARY,
    # It needs `segments` itself so that the rows which it adds are never stored alone.
    Stage(
        settle_account,
        (SEGMENTS, UNSPLIT_SEGMENTS, OWN_STEP_TIME, DEVICE_STEPS),
        (SEGMENTS, STEP_TIME),
        "run",
    ),
)
