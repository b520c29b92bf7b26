"""Sums a profile's device work by step: step times, kernels and collectives."""

import numpy as np
import polars as pl

from stages.algorithms.intervals import Intervals, bounds
from stages.compare.kernel_categories import with_categories
from stages.model.tables.compare_sums import SUMS

_SAMPLE = ["device", "step"]


def vendor_times(breakdown: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """The vendor's view of each step: free time counts only from its first kernel to its last."""
    rows = breakdown.select(
        *(*_SAMPLE, "overlapped_ns", "free_ns", "free_copy_ns"),
        between_steps_ns=pl.col("between_steps_ns").fill_null(0),
        free_host_ns="idle_host_ns",
        free_stream_ns="idle_wait_ns",
    )
    if not rows["between_steps_ns"].sum():
        return rows
    to_the_end = pl.col("duration_ns").cum_sum(reverse=True).over(_SAMPLE, order_by="start_ns")
    between = (
        gaps.join(rows.select(*_SAMPLE, "between_steps_ns"), _SAMPLE, nulls_equal=True)
        .filter(to_the_end <= pl.col("between_steps_ns"))
        .group_by(_SAMPLE)
        .agg(pl.col("host_ns", "wait_ns").sum())
    )
    return rows.join(between, _SAMPLE, "left", nulls_equal=True).with_columns(
        pl.col("free_ns") - pl.col("between_steps_ns"),
        pl.col("free_host_ns") - pl.col("host_ns").fill_null(0),
        pl.col("free_stream_ns") - pl.col("wait_ns").fill_null(0),
    )


def in_accounted_steps(kernels: pl.DataFrame, segments: pl.DataFrame) -> pl.DataFrame:
    """Give a kernel that no step launched the step that the account charges its time to."""
    if kernels["step"].null_count() in (0, kernels.height):
        return kernels
    keys = ["device", "kernel_id"]
    charged = segments.filter(pl.col("state") != "idle").group_by(keys).agg(pl.col("step").min())
    steps = kernels.select(keys).join(charged, keys, "left", maintain_order="left")["step"]
    return kernels.with_columns(pl.col("step").fill_null(steps))


def with_uncovered(collectives: pl.DataFrame, kernels: pl.DataFrame) -> pl.DataFrame:
    """Add `uncovered_ns`: the part of each collective in which no compute kernel ran."""
    starts, ends = bounds(collectives)
    uncovered = ends - starts
    for device in collectives["device"].unique():
        mine = np.flatnonzero(collectives["device"].eq_missing(device).to_numpy())
        computing = Intervals.of(kernels.filter(pl.col("device").eq_missing(device)))
        uncovered[mine] -= computing.covered(starts[mine], ends[mine])
    return collectives.with_columns(uncovered_ns=uncovered)


def kernel_sums(kernels: pl.DataFrame, on_gpu: bool, categorised: bool) -> pl.DataFrame:
    """Sum by step, name, core and shapes. `categorised` needs the column `family`."""
    traits = ["name", "op_type", *(["family", "kind"] if categorised else [])]
    sums = kernels.group_by("step", "task_type", "input_shapes", *traits).agg(*SUMS)
    if not categorised:
        return sums
    known = with_categories(sums.select(traits).unique(), on_gpu)
    return sums.join(known, traits, nulls_equal=True)


def collective_sums(collectives: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    # A group's name differs from one job to the next, and from one rank's group to its peer's.
    used = collectives.sort("start_ns", "device").select(
        pl.col("group").unique(maintain_order=True)
    )
    labels = used.with_columns(numbered_group=pl.format("group {}", pl.int_range(pl.len()))).join(
        groups.select("group", "role").unique("group", keep="first"), "group", "left"
    )
    return (
        collectives.join(labels, "group", nulls_equal=True)
        .group_by("step", "kind", "role", "numbered_group")
        .agg(*SUMS, pl.col("uncovered_ns").sum())
    )


def transfer_sums(transfers: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    keys = ["device", "collective_id"]
    return (
        transfers.select(*keys, "name", "duration_ns")
        .join(collectives.select(*keys, "step", "kind"), keys)
        .drop_nulls("name")
        .group_by("step", "kind", "name")
        .agg(*SUMS)
    )
