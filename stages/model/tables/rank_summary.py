"""Private per-profile tables of the cluster analysis, small enough to read for thousands."""

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.cluster import RANK_STATISTIC
from stages.model.tables.columns import DEVICE, DURATION, START, STEP, STREAM
from stages.model.tables.communication import GROUP, KIND, LINKS

NO_STEP = -1
"""Stands for the step of a profile that has none, so that it can be joined on."""

VENDOR_COLUMNS = ("communication_ns", "overlapped_ns", "not_overlapped_ns", "free_ns", "bubble_ns")
"""The columns of `breakdown` that `rank_steps` repeats."""
BREAKDOWN_COLUMNS = ("computing_ns", *VENDOR_COLUMNS)


def _private(name: str, doc: str, *columns: Column, maker: str = "segments") -> Table:
    return Table(name, doc, columns, made_by=(maker,), public=False)


DEVICE_STEPS = _private(
    "cluster_device_steps",
    "One step on one device. Its time is spent computing, idle, or blocked by a collective.",
    DEVICE,
    STEP,
    START,
    DURATION,
    Column("busy_ns", pl.Int64, "Time in which a compute kernel runs."),
    Column("idle_ns", pl.Int64, "Neither computing nor blocked by a collective."),
    Column("expert_ns", pl.Int64, "The part of `busy_ns` in the kernels of experts."),
    Column("expert_tokens", pl.Int64, "Their tokens, where shapes show them."),
    Column("other_matmul_ns", pl.Int64, "The summed duration of the other matrix products."),
    Column("has_kernels", pl.Boolean, "If false, `busy_ns` and `idle_ns` are estimates."),
    Column("collectives", pl.Int64, "How many collective calls the step has."),
    *(column for column in BREAKDOWN.columns if column.name in BREAKDOWN_COLUMNS),
    Column("platform", TEXT),
    Column("host", TEXT),
    Column("world_size", pl.Int32),
    Column("least_size", pl.Int32, "The job has at least the ranks that groups and links name."),
    Column("stated_stage", pl.Int32),
)

CAPTURES = Table(
    "cluster_captures",
    "The job of one device of a profile. A device that a rank merely touches has no row.",
    [
        Column("profile", TEXT),
        Column("rank", pl.Int32),
        DEVICE,
        Column("job", pl.Int32),
        Column("job_name", pl.String),
        Column("size", pl.Int64, "How many rank indexes the job has."),
        Column("rank_index", pl.Int64, "Null for the further devices of a lone capture."),
    ],
    made_by=("segments",),
    public=False,
    run_wide=True,
)

CALLS = _private(
    "cluster_arrivals",
    "A device's call of a collective, send or receive, and how far into its step the device was.",
    DEVICE,
    STEP,
    STREAM,
    Column("name", TEXT),
    KIND,
    GROUP,
    Column("sequence", pl.Int64),
    Column("peer", pl.Int32),
    Column("found_in", TEXT),
    Column("size_bytes", pl.Int64),
    START,
    DURATION,
    Column("transfer_ns", pl.Int64, "How long it moved data, where its own profile can tell."),
    Column("queued_ns", pl.Int64, "How long before its start it was issued."),
    Column("held_ns", pl.Int64, "How long it blocked the device; 0 if it did not."),
    Column("overrun_ns", pl.Int64, "By how much it seems to end after the device resumed."),
    Column("issue_busy_ns", pl.Int64, "The step's computing time before it was issued."),
    Column("issue_idle_ns", pl.Int64),
    Column("issue_expert_ns", pl.Int64, "The part of `issue_busy_ns` in the kernels of experts."),
    Column("end_busy_ns", pl.Int64, "The step's computing time before it ended."),
    Column("end_idle_ns", pl.Int64),
    Column("pause_ns", pl.Int64, "The longest idle stretch since the previous collective began."),
    Column("pause_lead_ns", pl.Int64, "From the end of that stretch to this call's start."),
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

DURATION_SAMPLES = _private(
    "cluster_samples",
    "`rank_statistic`, with evenly spaced samples of the sorted durations, or all if they are few.",
    *RANK_STATISTIC.columns,
    Column("samples", pl.List(pl.Int64)),
    maker="cluster",
)
