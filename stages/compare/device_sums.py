"""Sums a profile's device work by step: step times, kernels and collectives."""

import numpy as np
import polars as pl

from stages.algorithms.intervals import Intervals, bounds
from stages.compare.kernel_categories import with_categories
from stages.model.tables.compare_sums import SUMS

_SAMPLE = ["device", "step"]


def step_times(breakdown: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """The breakdown, without the idle time between one step's last kernel and the next step.

    A capture's last step has no such time, so with it 3 steps would look shorter than 5.
    """
    rows = breakdown.with_columns(pl.col("between_steps_ns").fill_null(0))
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
        pl.col("span_ns", "free_ns") - pl.col("between_steps_ns"),
        pl.col("idle_host_ns") - pl.col("host_ns").fill_null(0),
        pl.col("idle_wait_ns") - pl.col("wait_ns").fill_null(0),
    )


def with_uncovered(
    collectives: pl.DataFrame, times: pl.DataFrame, kernels: pl.DataFrame
) -> pl.DataFrame:
    """Add `uncovered_ns` (no compute kernel ran) and `moving_ns` (the part of that in transit).

    Data moves only once all peers have arrived, so the transit is at the collective's end.
    """
    keys = ["device", "collective_id"]
    collectives = collectives.join(
        times.select(*keys, "transit_ns"), keys, "left", maintain_order="left"
    )
    starts, ends = bounds(collectives)
    turns = np.clip(ends - collectives["transit_ns"].fill_null(0).to_numpy(), starts, ends)
    uncovered, moving = ends - starts, ends - turns
    for device in collectives["device"].unique():
        mine = np.flatnonzero(collectives["device"].eq_missing(device).to_numpy())
        computing = Intervals.of(kernels.filter(pl.col("device").eq_missing(device)))
        uncovered[mine] -= computing.covered(starts[mine], ends[mine])
        moving[mine] -= computing.covered(turns[mine], ends[mine])
    return collectives.with_columns(uncovered_ns=uncovered, moving_ns=moving)


def with_transmit(samples: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    """Add `transmit_ns`: the part of each step's uncovered communication that moved data.

    It is scaled from a share, since collectives can overlap and some have no known transit time.
    """
    share = pl.col("moving_ns").sum() / pl.col("uncovered_ns").sum()
    shares = collectives.drop_nulls("transit_ns").group_by(_SAMPLE).agg(share=share.fill_nan(None))
    whole = pl.col("not_overlapped_ns")
    transmit = pl.when(whole == 0).then(0).otherwise((whole * pl.col("share")).round())
    joined = samples.join(shares, _SAMPLE, "left", nulls_equal=True)
    return joined.with_columns(transmit_ns=transmit.cast(pl.Int64))


def kernel_sums(kernels: pl.DataFrame, on_gpu: bool, categorised: bool) -> pl.DataFrame:
    """Sum by step, name, core and shapes. `categorised` needs the columns `family` and `cube`."""
    traits = ["name", "op_type", *(["family", "cube"] if categorised else [])]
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
