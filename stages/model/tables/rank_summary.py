"""What each profile leaves for the run: small, so that thousands can be read together."""

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.cluster import RANK_STATISTIC
from stages.model.tables.columns import DEVICE, DURATION, START, STEP, STREAM
from stages.model.tables.communication import GROUP, KIND, LINKS

NO_STEP = -1
"""Stands for the step of a profile that has none, so that it can be joined on."""

FIGURES = (
    *("step_ns", "computing_ns", "communication_ns", "overlapped_ns", "not_overlapped_ns"),
    *("free_ns", "bubble_ns"),
)


def _private(name: str, doc: str, *columns: Column) -> Table:
    return Table(name, doc, columns, made_by=("cluster",), public=False)


LANES = _private(
    "cluster_lanes",
    "One step on one device. Its time is spent computing, idle, or held up by a collective.",
    DEVICE,
    STEP,
    START,
    DURATION,
    Column("busy_ns", pl.Int64, "Computing."),
    Column("idle_ns", pl.Int64, "Neither computing nor held up."),
    Column("has_kernels", pl.Boolean, "If not, the split of the two is a guess."),
    Column("collectives", pl.Int64, "How many it has."),
    *(column for column in BREAKDOWN.columns if column.name in FIGURES),
    Column("platform", TEXT),
    Column("host", TEXT),
    Column("world_size", pl.Int32),
    Column("least_size", pl.Int32, "The job has at least the ranks that groups and links name."),
    Column("stated_stage", pl.Int32),
)

ARRIVALS = _private(
    "cluster_arrivals",
    "A collective, and where its lane was when it issued it and when it went on.",
    DEVICE,
    STEP,
    STREAM,
    Column("name", TEXT),
    KIND,
    GROUP,
    Column("sequence", pl.Int64),
    Column("peer", pl.Int32),
    Column("size_bytes", pl.Int64),
    START,
    DURATION,
    Column("stalled_ns", pl.Int64, "How long its links stood waiting, where they were timed."),
    Column("queued_ns", pl.Int64, "How long before its start it was issued."),
    Column("held_ns", pl.Int64, "How long the lane stood still for it; 0 if it did not."),
    Column("overrun_ns", pl.Int64, "By how much it seems to end after the lane went on."),
    Column("issue_busy_ns", pl.Int64, "The lane's computing before the issue."),
    Column("issue_idle_ns", pl.Int64),
    Column("end_busy_ns", pl.Int64, "The lane's computing before the end."),
    Column("end_idle_ns", pl.Int64),
    Column("pause_ns", pl.Int64, "The longest idle stretch since the previous collective began."),
    Column("pause_lead_ns", pl.Int64, "From the end of that to the start."),
)

MEMBERSHIPS = _private(
    "cluster_memberships",
    "A group that the profile describes. Its ranks are left out: they grow with the job.",
    GROUP,
    Column("role", TEXT),
    Column("size", pl.Int32),
    Column("position", pl.Int32, "The profile's rank within the group."),
)

TRAFFIC = _private(
    "cluster_traffic",
    "`links`, summed over the steps.",
    *(column for column in LINKS.columns if column is not STEP),
    Column("source_rank", pl.Int32, "The job's rank, if the profile describes the group."),
    Column("target_rank", pl.Int32),
)

SAMPLES = _private(
    "cluster_samples",
    "`rank_statistic`, with durations at even steps of their order: all, if they are few.",
    *RANK_STATISTIC.columns,
    Column("samples", pl.List(pl.Int64)),
)
