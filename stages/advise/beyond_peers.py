"""What a rank has beyond its peers: time in kernels, and time lost to findings."""

import polars as pl

from pipeline.table import STREAMING, Scans
from stages.advise.evidence import Row
from stages.model.tables.cluster import RANK_STATISTIC

KERNEL_RULES = ("ai_cpu", "block_count", "pipe_bound", "frequency_drop", "unaligned_shape")
"""The rules whose whole cost is time in compute kernels."""
ON_KERNELS = pl.col("rule").is_in(KERNEL_RULES) | (pl.col("cause") == "memory_bound")
ON_LINKS = pl.col("rule").is_in(
    ["small_packets", "byte_alignment", "low_bandwidth", "bandwidth_contention", "retransmission"]
) | (pl.col("cause") == "transfer")
_ON_HOST = ~ON_KERNELS & ~ON_LINKS & (pl.col("rule") != "exposed_communication")
_LEAST_PART = 0.1
"""A finding explains a straggler only if it has this share of the rank's excess."""


def kernels_beyond_peers(
    scans: Scans, devices: pl.DataFrame, profile: str, peers: pl.DataFrame
) -> pl.DataFrame:
    """For each kernel type, per step: the profile's `calls` and `time`, the peers' medians as
    `usual_calls` and `usual`, and the `excess`. The largest excess comes first."""
    others = [one for one in peers.filter("has_kernels")["profile"].unique() if one != profile]
    steps = devices.group_by("profile").agg(pl.col("step_count").sum())
    rows = (
        scans[RANK_STATISTIC]
        # Ranks that share one profile have no statistics of their own to compare.
        .filter(pl.col("profile").is_in([profile, *others]), bool(others), subject="kernel")
        .group_by("profile", "name")
        .agg(calls=pl.col("count").sum(), time=pl.col("total_ns").sum())
        .collect(engine=STREAMING)
        .join(steps, "profile")
        .with_columns(pl.col("calls", "time") / pl.col("step_count"))
    )
    theirs = rows.filter(pl.col("profile") != profile)
    count = theirs["profile"].n_unique()
    usual = theirs.group_by("name").agg(
        usual_calls=_median_of("calls", count), usual=_median_of("time", count)
    )
    return (
        rows.filter(profile=profile)
        .select("name", "calls", "time")
        .join(usual, "name", "full", coalesce=True)
        .fill_null(0)
        .with_columns(excess=pl.col("time") - pl.col("usual"))
        .sort(-pl.col("excess"), pl.col("name").cast(pl.String))
    )


def findings_beyond_peers(
    findings: pl.DataFrame, rank: Row, peers: pl.DataFrame, cause: str, excess_ns: float
) -> pl.DataFrame:
    """The rank's findings that explain its `excess_ns` a step, the best first. `usual_ns` is what
    its peers lose to each in a step."""
    rows = findings.filter(ON_KERNELS if cause == "slow_kernels" else _ON_HOST).with_columns(
        lost_ns=pl.col("own_cost_ns") / pl.col("step_count")
    )
    usual = (
        rows.drop_nulls("lost_ns")
        .join(peers, ["profile", "device"], "semi")
        .group_by("rule", "cause")
        .agg(usual_ns=_median_of("lost_ns", peers.height))
    )
    beyond = pl.col("lost_ns") - pl.col("usual_ns")
    return (
        rows.filter(profile=rank["profile"], device=rank["device"])
        .join(usual, ["rule", "cause"], "left")
        .with_columns(pl.col("usual_ns").fill_null(0))
        .filter(beyond > 0, beyond >= _LEAST_PART * excess_ns)
        .sort(-beyond, pl.col("rule", "cause").cast(pl.String))
    )


def _median_of(column: str, count: int) -> pl.Expr:
    """The median over `count` peers, of which those with no row have 0."""
    return pl.col(column).extend_constant(0, count - pl.len().cast(pl.Int64)).median()
