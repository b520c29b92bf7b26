"""Collectives, their groups and their links."""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.columns import (
    COLLECTIVE_ID,
    DEVICE,
    DURATION,
    KERNEL_ID,
    LAUNCH,
    OP_ID,
    START,
    STEP,
    STREAM,
)

GROUP = Column("group", TEXT, "The same on all its ranks: HCCL's hash in decimal, NCCL's name.")
KIND = Column(
    "kind",
    TEXT,
    "`all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `broadcast`, `reduce`, `gather`, "
    "`scatter`, `barrier`, `send`, `receive`, `send_receive` or `other`.",
)
LINK = Column("link", TEXT, "Such as `HCCS`, `PCIE`, `SIO`, `ROCE` or `ON_CHIP`.")

IS_FUSED = pl.col("found_in").eq_missing("fused_kernel")
"""Whether a collective is part of a kernel that computes too, and whose row has its time."""

COPY_TASKS = ["Memcpy", "Reduce_Inline"]
"""The names of the sub-tasks that copy data within a host."""

NOTIFY_BYTES = 4
"""Where `rdma_type` is not stated, an `RDMASend` of more than this is a payload."""

GROUPS = Table(
    "groups",
    "A communication group that the profile describes.",
    [
        GROUP,
        Column("name", pl.String, "The name that it was made with."),
        Column("role", TEXT, "Such as `dp`, `tp` or `pp`."),
        Column("ranks", pl.List(pl.Int32), "The job's ranks in it, by their rank in the group."),
    ],
    made_by=("metadata", "load"),
)

COLLECTIVES = Table(
    "collectives",
    "A collective or point-to-point op.",
    [
        DEVICE,
        Column(
            "collective_id",
            pl.Int64,
            "Its place in the device's start order, from 0. Those `found_in` kernels come last.",
        ),
        KERNEL_ID,
        STEP,
        STREAM,
        Column("name", TEXT, "On NPUs, the same on every rank of the group."),
        KIND,
        GROUP,
        Column("sequence", pl.Int64, "Its number within the group, where the files state one."),
        Column("peer", pl.Int32, "The job's rank at the other end of a send or a receive."),
        START,
        DURATION,
        LAUNCH,
        OP_ID,
        Column("dtype", TEXT, "Of the elements."),
        Column("count", pl.Int64, "How many elements."),
        Column("size_bytes", pl.Int64, "Their size."),
        Column("algorithm", TEXT, "The algorithm."),
        Column("retried", pl.Boolean, "Whether HCCL had to run it again."),
        Column(
            "found_in",
            TEXT,
            "`kernel` for one that the profile shows as a kernel; `fused_kernel` if that kernel "
            "computes too. Null for one that the profile names.",
        ),
    ],
    made_by=("task_join", "load"),
)

TRANSFERS = Table(
    "transfers",
    "A link-level task of a collective.",
    [
        DEVICE,
        COLLECTIVE_ID,
        STEP,
        Column("name", TEXT, "Such as `Memcpy`, `Reduce_Inline`, `Notify_Wait` or `RDMASend`."),
        Column("plane", pl.Int32, "Planes run in parallel."),
        Column("is_master", pl.Boolean, "Whether it is on the collective's main stream."),
        START,
        DURATION,
        Column("source", pl.Int32, "The sender's rank within the group."),
        Column("target", pl.Int32, "The receiver's rank within the group."),
        Column("transport", TEXT, "Such as `SDMA`, `RDMA` or `LOCAL`."),
        LINK,
        Column("rdma_type", TEXT, "`RDMA_SEND_NOTIFY` or `RDMA_SEND_PAYLOAD`."),
        Column("size_bytes", pl.Int64, "What it moved."),
    ],
    made_by=("task_join", "load"),
    part_of=(COLLECTIVES, "collective_id"),
)

COLLECTIVE_TIMES = Table(
    "collective_times",
    "Where a collective's time went, as its own rank saw it.",
    [
        DEVICE,
        COLLECTIVE_ID,
        STEP,
        Column("transit_ns", pl.Int64, "Moving data, on the main plane."),
        Column("wait_ns", pl.Int64, "In notify waits there."),
        Column("synchronization_ns", pl.Int64, "The part of the wait before the first transfer."),
        Column("sdma_bytes", pl.Int64, "Moved within the host, on all planes."),
        Column("sdma_ns", pl.Int64, "The summed time of that."),
        Column("rdma_bytes", pl.Int64, "Moved between hosts, on all planes."),
        Column("rdma_ns", pl.Int64, "The summed time of that."),
        Column(
            "stalled_ns",
            pl.Int64,
            "Some plane waited and none moved data. Unlike `wait_ns`, it sees a late peer on any "
            "plane. Null without `transfers`.",
        ),
        Column(
            "transfer_ns",
            pl.Int64,
            "Data moved on some plane. `segments` counts the rest as waiting. Null where this "
            "profile cannot tell.",
        ),
    ],
    made_by=("communication",),
    part_of=(COLLECTIVES, "collective_id"),
)

LINKS = Table(
    "links",
    "The traffic of one step, group and kind of collective over one link.",
    [
        DEVICE,
        STEP,
        GROUP,
        KIND,
        Column("source", pl.Int32, "The sender's rank within the group."),
        Column("target", pl.Int32, "The receiver's; the same for a copy on the chip."),
        Column("link", TEXT, "`LOCAL`, `HCCS`, `PCIE`, `SIO`, `RDMA` or `SDMA`."),
        Column("size_bytes", pl.Int64, "What was moved."),
        Column("transit_ns", pl.Int64, "The summed time of that."),
    ],
    made_by=("communication",),
)

# What the vendor's summary files say, for profiles that have no transfers.
REPORTED_TIMES = replace(COLLECTIVE_TIMES, name="reported_times", made_by=("load",), public=False)
REPORTED_LINKS = replace(LINKS, name="reported_links", made_by=("load",), public=False)
