"""The mean step of a job, and what bounds it. Every summary of step time is made here."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from stages.model.kernel_kinds import KERNEL_KINDS
from stages.model.messages import say
from stages.model.messages.number_text import percent, ranges_text, time_text
from stages.model.tables.account import (
    COMMUNICATION_COLUMNS,
    FUSED,
    IDLE_CAUSES,
    STATE_COLUMNS,
    STATES,
)
from stages.model.tables.host import PHASES

_BOUNDING_SHARE = 1 / 3
"""Idle time or communication bounds a step if it takes this much of it."""

_DETAILS = [
    f"{name}_ns" for name in (*KERNEL_KINDS, FUSED, *(f"idle_{one}" for one in IDLE_CAUSES))
]
COMMUNICATION_NS = pl.sum_horizontal(COMMUNICATION_COLUMNS)


def comparable_steps(step_time: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The rows that a mean is taken of, for each value of `keys`.

    The one row of a device that marks no steps is its whole capture, so it is left out beside
    devices that mark them. So is a partial step, beside whole ones.
    """
    for wanted in (pl.col("step").is_not_null(), pl.col("is_partial").ne_missing(True)):
        has_any = wanted.any().over(keys) if keys else wanted.any()
        step_time = step_time.filter(wanted | ~has_any)
    return step_time


def mean_steps(step_time: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The figures of `step_time` as means over its rows, for each value of `keys`, in their order.

    `step_ns` is the sum of the rounded states. There are also `step_count`, `device_count`,
    `idle_other_ns` (idle for no known cause) and `bound`: `compute`, `communication`, `host`,
    `idle` (for another cause than the host), or `probably_host` (idle, in a profile with no launch
    times).
    """
    step_time = comparable_steps(step_time, *keys)
    figures = (
        pl.col(*STATE_COLUMNS, *_DETAILS).mean().round().cast(pl.Int64),
        pl.col("step").n_unique().alias("step_count"),
        pl.struct("profile", "device").n_unique().alias("device_count"),
    )
    means = step_time.group_by(keys).agg(figures).sort(keys) if keys else step_time.select(figures)
    means = means.filter(pl.col("step_count") > 0).with_columns(
        step_ns=pl.sum_horizontal(STATE_COLUMNS)
    )
    idle, by_host = pl.col("idle_ns"), pl.col("idle_host_ns")
    bound = (
        pl.when(pl.max_horizontal(idle, COMMUNICATION_NS) < _BOUNDING_SHARE * pl.col("step_ns"))
        .then(pl.lit("compute"))
        .when(idle < COMMUNICATION_NS)
        .then(pl.lit("communication"))
        .when(by_host.is_null())
        .then(pl.lit("probably_host"))
        .when(2 * by_host >= idle)
        .then(pl.lit("host"))
        .otherwise(pl.lit("idle"))
    )
    explained = pl.sum_horizontal(f"idle_{cause}_ns" for cause in IDLE_CAUSES)
    return means.with_columns(idle_other_ns=(idle - explained).clip(0), bound=bound)


def phase_steps(step_time: pl.DataFrame) -> pl.DataFrame:
    """One job's row of `mean_steps` for each phase, with `median_ns` and `p99_ns`.

    Those are taken over the steps, each as its mean over the devices. The p99 is the time of a
    real step: the shortest that 99% of them do not exceed.
    """
    rows = comparable_steps(step_time).drop_nulls("phase")
    time = pl.col("step_ns")
    spread = (
        rows.group_by("phase", "step")
        .agg(time.mean())
        .group_by("phase")
        .agg(median_ns=time.median(), p99_ns=time.sort().get((pl.len() * 99 + 99) // 100 - 1))
        .with_columns(pl.col("median_ns", "p99_ns").round().cast(pl.Int64))
    )
    order = pl.col("phase").cast(pl.String).cast(pl.Enum(PHASES))
    return mean_steps(rows, "phase").join(spread, "phase").sort(order)


def bound_sentence(mean: Mapping[str, Any], language: str) -> str:
    """One sentence on what bounds the step, for a row of `mean_steps`."""
    bounding_ns = {
        "compute": mean["computing_ns"],
        "communication": sum(mean[column] for column in COMMUNICATION_COLUMNS),
    }
    share = bounding_ns.get(mean["bound"], mean["idle_ns"]) / max(mean["step_ns"], 1)
    return say(f"account.bound.{mean['bound']}", language, step=mean["step_ns"], share=share)


def partial_sentence(step_time: pl.DataFrame, language: str) -> str:
    """Names the partial steps of a job, and says whether its means leave them out. Empty if there
    are none."""
    key = "account.only_partial" if step_time["is_partial"].all() else "account.partial"
    steps = step_time.filter("is_partial")["step"].unique().sort().to_list()
    return say(key, language, steps=ranges_text(steps)) if steps else ""


def state_heading(state: str, language: str) -> str:
    """The account's word for a state, with a capital."""
    word = say(f"account.state.{state}", language)
    return word[0].upper() + word[1:]


def split_text(mean: Mapping[str, Any], language: str) -> str:
    """The time and share of each state that a row of `mean_steps` has."""
    return ", ".join(
        f"{say(f'account.state.{state}', language)} {time_text(time_ns)} "
        f"({percent(time_ns / mean['step_ns'])})"
        for state in STATES
        if (time_ns := mean[f"{state}_ns"])
    )
