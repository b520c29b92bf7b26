"""The ratio of a variant to the base, with its interval: for each kernel, and for all together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from stages.compare.calls.kernel_times import KernelTimes
from stages.compare.calls.pairing import paired_kernels
from stages.compare.calls.series import FEWEST_CALLS

Basis = Literal["call", "step", "capture"]

_LEAST_SHARE_WITH_MARGIN = 0.9
"""The whole has an interval if the kernels that have one take this much of the time."""
_SAME_CALLS_WITHIN = 0.02
_MEDIANS_MISLEAD_FROM = 1.1
_WIDEST_FACTOR = 10
"""An interval that reaches further from its ratio says nothing, and is given as unknown."""


@dataclass(frozen=True)
class Ratios:
    kernels: pl.DataFrame
    """The variant's rows of `KernelTimes`, each with its pair's columns as `base_*`, and with
    `inputs_differ`, `ratio`, `ratio_low`, `ratio_high` and `verdict`."""
    base: pl.DataFrame
    """The base's rows."""
    missing: pl.DataFrame
    """Those of them that have no pair."""
    whole: Mapping[str, Any]
    """`basis`, `time_ns`, `base_time_ns`, and the ratio's four columns."""
    repetitions: float
    """How many times the capture is taken to repeat the work of the base's. 1 for steps."""
    medians_mislead: bool
    """Each side has one kernel, whose median does not show the change in its time."""


def ratios(own: KernelTimes, base: KernelTimes) -> Ratios:
    pairs = paired_kernels(own.kernels, base.kernels)
    theirs = base.kernels.select(pl.all().name.prefix("base_"))
    kernels = (
        own.kernels.join(pairs, "kernel", "left", maintain_order="left")
        .join(theirs, "base_kernel", "left", maintain_order="left")
        .pipe(_with_ratio, "median_ns", "median_margin")
    )
    missing = base.kernels.filter(~pl.col("kernel").is_in(pairs["base_kernel"].implode()))

    # Medians do not add up, but one kernel against another needs no sum.
    is_one_kernel = own.kernels.height == base.kernels.height == 1
    medians_mislead = is_one_kernel and _medians_mislead(own, base)
    figure = "median" if is_one_kernel and not medians_mislead else "mean"
    basis = _basis(own, base, is_one_kernel)
    repetitions = 1 if basis == "step" else _repetitions(kernels, own, base)
    weights: tuple[pl.Expr, pl.Expr] = pl.lit(1.0), pl.lit(1.0)
    if basis == "step":
        weights = _calls_in_a_step(own, base), _calls_in_a_step(base, own, is_base=True)
    elif basis == "capture":
        calls = pl.col("calls")
        weights = calls / own.device_count / repetitions, calls / base.device_count
    base_weights = base.kernels.select(base_kernel="kernel", base_weight=weights[1])
    kernels = kernels.join(base_weights, "base_kernel", "left", maintain_order="left")
    kernels = kernels.with_columns(inputs_differ=_inputs_differ(weights[0], pl.col("base_weight")))
    ours = _total(own, figure, weights[0])
    whole = ours.hstack(_total(base, figure, weights[1]).select(pl.all().name.prefix("base_")))
    row = _with_ratio(whole, "time_ns", "margin").row(0, named=True)
    row["basis"] = basis
    return Ratios(kernels, base.kernels, missing, row, repetitions, medians_mislead)


def _medians_mislead(own: KernelTimes, base: KernelTimes) -> bool:
    """Whether the means tell another story, as when only the calls on large tensors got slower.

    The means are capped, so that a few outliers do not count.
    """
    skews = []
    for times in (own, base):
        row = times.kernels.row(0, named=True)
        if row["calls"] - row["warmup_calls"] < FEWEST_CALLS or not row["median_ns"]:
            return False
        skews.append(row["capped_mean_ns"] / row["median_ns"])
    return bool(max(skews) > _MEDIANS_MISLEAD_FROM * min(skews))


def _inputs_differ(calls: pl.Expr, base_calls: pl.Expr) -> pl.Expr:
    """By shapes and types, or else by the calls in a step. An autotuner gives a kernel other layers
    in each run, which moves its median though nothing is slower."""
    stated = (pl.col(name) != pl.col(f"base_{name}") for name in ("input_shapes", "input_dtypes"))
    is_mixed = ~pl.col("same_work") | ~pl.col("base_same_work")
    is_other_mix = is_mixed & ((calls - base_calls).abs() > _SAME_CALLS_WITHIN * base_calls)
    return pl.max_horizontal(*stated, pl.when(is_other_mix).then(True))


def _with_ratio(rows: pl.DataFrame, time: str, margin: str) -> pl.DataFrame:
    """The sides are independent, so their relative margins add in squares."""
    ratio, low, high = pl.col("ratio"), pl.col("ratio_low"), pl.col("ratio_high")
    width = (pl.col(margin) ** 2 + pl.col(f"base_{margin}") ** 2).sqrt()
    factor = pl.when(width.exp() <= _WIDEST_FACTOR).then(width.exp())
    verdict = (
        pl.when(ratio.is_null())
        .then(None)
        .when(low.is_null())
        .then(pl.lit("untested"))
        .when(low > 1)
        .then(pl.lit("slower"))
        .when(high < 1)
        .then(pl.lit("faster"))
        .otherwise(pl.lit("noise"))
    )
    base_time = pl.col(f"base_{time}")
    # Sums of doubles depend on their order in the last bits, which must not reach the output.
    return (
        rows.with_columns(ratio=pl.when(base_time > 0).then(pl.col(time) / base_time))
        .with_columns(ratio_low=ratio / factor, ratio_high=ratio * factor)
        .with_columns(pl.col("ratio", "ratio_low", "ratio_high").round_sig_figs(9))
        .with_columns(verdict=verdict)
    )


def _basis(own: KernelTimes, base: KernelTimes, is_one_kernel: bool) -> Basis:
    """Marked steps show how many calls the work takes. Steps inferred from one kernel do not."""
    has_steps = bool(own.steps and base.steps)
    if is_one_kernel and not (has_steps and own.steps_are_marked and base.steps_are_marked):
        return "call"
    return "step" if has_steps else "capture"


def _calls_in_a_step(own: KernelTimes, facing: KernelTimes, is_base: bool = False) -> pl.Expr:
    """Each kernel's calls in a mean step. Both sides get the base's mix of their common phases."""
    base = own if is_base else facing
    mix = {p: steps for p, steps in base.steps.items() if p in own.steps and p in facing.steps}
    mix = mix or dict(own.steps)
    per_step = pl.lit(0.0)
    for phase, steps in mix.items():
        weight = steps / sum(mix.values()) / own.steps[phase]
        per_step = pl.when(pl.col("phase").eq_missing(phase)).then(weight).otherwise(per_step)
    return pl.col("step_calls") * per_step


def _repetitions(kernels: pl.DataFrame, own: KernelTimes, base: KernelTimes) -> float:
    """The typical ratio of the calls of paired kernels: the median, weighted by their time.

    So a benchmark of 200 rounds compares with one of 100, and an added call still counts.
    That needs pairs that take over half of the time on both sides. Without them, a loop over one
    fused kernel still compares with a loop over its parts, by their rounds. Otherwise it is 1.
    """
    pairs = kernels.drop_nulls("base_kernel")
    if min(pairs["share"].sum(), pairs["base_share"].sum()) <= 0.5:
        rounds, base_rounds = _rounds(own), _rounds(base)
        return rounds / base_rounds if rounds and base_rounds and (own.steps or base.steps) else 1
    share, ratio = pl.col("base_share"), pl.col("calls") / pl.col("base_calls")
    middle = pairs.sort(ratio).select(ratio.filter(2 * share.cum_sum() >= share.sum()).first())
    return float(middle.item()) * base.device_count / own.device_count


def _rounds(times: KernelTimes) -> float | None:
    """How often a device went round a loop: its inferred steps, or the calls of its main kernel.

    A marked step may hold any number of rounds.
    """
    if times.steps:
        return None if times.steps_are_marked else sum(times.steps.values()) / times.device_count
    main = times.kernels.row(0, named=True)
    is_loop = (main["share"] or 0) > 0.5 and 2 * main["calls"] > times.kernels["calls"].sum()
    return main["calls"] / times.device_count if is_loop else None


def _total(times: KernelTimes, figure: str, weight: pl.Expr) -> pl.DataFrame:
    """One row of `time_ns` and its `margin`. A device's kernels speed up and slow down together,
    so their margins add in full."""
    time, margin = pl.col(f"{figure}_ns") * weight, pl.col(f"{figure}_margin")
    known = time.filter(margin.is_not_null()).sum()
    has_margin = (known > 0) & (known >= _LEAST_SHARE_WITH_MARGIN * time.sum())
    return times.kernels.select(
        time_ns=time.sum(), margin=pl.when(has_margin).then((time * margin).sum() / known)
    )
