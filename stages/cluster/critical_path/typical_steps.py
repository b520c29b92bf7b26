"""Chooses the steps and devices of a job that get a critical path, within a budget of kernels."""

from collections.abc import Mapping

import polars as pl
from pydantic import Field, PositiveInt

from pipeline.stage import Options
from stages.cluster.job_batches import CAPTURE
from stages.model.mean_step import comparable_steps
from stages.model.tables.rank_summary import NO_STEP

_FURTHER_STEPS_DIVISOR = 5
"""A phase gets more than one step only while they fit in `max_kernels` divided by this."""


class CriticalPathOptions(Options):
    steps: PositiveInt = Field(
        3, description="The most steps of each phase of a job: those nearest to its median."
    )
    kernel_types: PositiveInt = Field(
        5, description="How many kernel types, the longest in sum, are replayed at twice the speed."
    )
    max_kernels: PositiveInt = Field(
        250_000,
        description="The most kernels in one replay. A larger job is replayed on the devices "
        "that wait least for others.",
    )
    max_jobs: PositiveInt = Field(8, description="Only this many jobs, the largest, are analysed.")


def typical_steps(
    times: pl.DataFrame, kernel_counts: Mapping[str, int], options: CriticalPathOptions
) -> pl.DataFrame:
    """The chosen rows of one job's `step_time`, with `NO_STEP` for a null step.

    A row also has `end_ns`; `is_last`, for a device's last step; `begin_ns`, which is the start of
    the step before if that was recorded, and else its own; and `fits`, which is false for a device
    beyond the budget. `kernel_counts` has each profile's number of kernels.
    """
    step, start = pl.col("step"), pl.col("start_ns")
    follows = (step.diff() == 1) & (start.shift() < start)
    count = pl.col("profile").cast(pl.String).replace_strict(kernel_counts, return_dtype=pl.Int64)
    rows = times.sort(*CAPTURE, "step").with_columns(
        end_ns=start + pl.col("step_ns"),
        begin_ns=pl.when(follows).then(start.shift()).otherwise(start).over(CAPTURE),
        is_last=step.eq_missing(step.max()).over(CAPTURE),
        kernels=count / pl.len().over("profile"),
    )
    rows = comparable_steps(rows).with_columns(
        step.fill_null(NO_STEP), pl.col("kernels") * (1 + (pl.col("begin_ns") < start))
    )
    time, devices = pl.col("step_ns"), pl.col("devices")
    # A capture's first step lacks the one before, and its last ends with the host's mark. Either
    # can show a gain that the next step would lose again, so steps between others come first.
    edge = (2 * (pl.col("begin_ns") == start) + pl.col("is_last")).max().alias("edge")
    steps = (
        rows.group_by("step")
        .agg(time.mean(), pl.col("kernels").sum(), pl.col("phase").max(), edge, devices=pl.len())
        .filter(devices == devices.max().over("phase"))
        .filter(pl.col("edge") == pl.col("edge").min().over("phase"))
        .sort((time - time.median().over("phase")).abs(), "step")
    )
    place, kernels_so_far = pl.int_range(pl.len()).over("phase"), pl.col("kernels").cum_sum()
    is_cheap = kernels_so_far.over("phase") <= options.max_kernels / _FURTHER_STEPS_DIVISOR
    chosen = steps.filter((place == 0) | (is_cheap & (place < options.steps)))
    return (
        rows.drop("phase")
        .join(chosen.select("step", "phase"), "step")
        .sort("step", "waiting_ns", *CAPTURE)
        .with_columns(fits=kernels_so_far.over("step") <= options.max_kernels)
        .sort("step", *CAPTURE)
    )
