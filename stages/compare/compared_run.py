"""One run of a comparison: the steps that count, and what its profiles recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from pipeline.config.model import SIDES
from pipeline.errors import ConfigError, ProfileError
from pipeline.options import Side
from pipeline.table import Scans, Table
from stages.compare.compare_options import CompareOptions
from stages.compare.like_steps import compared_phase
from stages.model.mean_step import mean_steps
from stages.model.tables.account import STATES, STEP_TIME
from stages.model.tables.compare_sums import STEP_SAMPLES

_STEPS_LISTED = 30


@dataclass(frozen=True)
class ComparedRun:
    side: Side
    samples: pl.DataFrame
    """One row for each chosen step of each device, with its columns of `step_time`."""
    scans: Scans
    stepless_profiles: int
    """How many profiles were left out because they mark no steps while others do."""
    by_span: bool = False
    """Whether each step is cut to the span of its kernels. See `compared_runs`."""
    partial_steps: Sequence[int] = ()
    """The steps that were left out because the capture cut them short."""
    phase: str | None = None
    """The phase that `samples` were narrowed to."""
    other_phases: pl.DataFrame | None = None
    """The samples that were left out for that."""

    @classmethod
    def of(cls, side: Side, scans: Scans, options: CompareOptions) -> "ComparedRun":
        samples = scans[STEP_SAMPLES].filter(pl.col("side") == side).collect()
        steps, stepless = samples["step"].drop_nulls().unique().sort(), 0
        is_kept = samples["step"].is_not_null() if len(steps) else samples["has_starts"]
        if is_kept.any():
            stepless = samples.filter(~is_kept)["profile"].n_unique()
            samples = samples.filter(is_kept)
        if (chosen := options.step_of(side)) is not None:
            if chosen not in steps.to_list():
                raise ConfigError(_unknown_step(side, chosen, steps.to_list()))
            samples = samples.filter(pl.col("step") == chosen)
        is_cut = pl.col("is_partial").any().over("profile", "step") & ~pl.col("is_partial").all()
        partial = samples.filter(is_cut)["step"].unique().sort().to_list()
        samples = samples.filter(~is_cut)
        if options.needs_step_time:
            samples = _with_step_time(samples, scans[STEP_TIME].filter(pl.col("side") == side))
        return cls(side, samples, scans, stepless, partial_steps=partial)

    def in_phase(self, phase: str) -> "ComparedRun":
        is_chosen = pl.col("phase").eq_missing(phase)
        chosen, others = self.samples.filter(is_chosen), self.samples.filter(~is_chosen)
        return replace(self, samples=chosen, phase=phase, other_phases=others)

    @property
    def all_phases(self) -> pl.DataFrame:
        """The samples before they were narrowed to one phase."""
        others = self.other_phases
        return self.samples if others is None else pl.concat([self.samples, others])

    def without_first_step(self) -> "ComparedRun":
        """Without a first step that lacks the idle time before it, if two others are left."""
        rest = self.samples.filter(~pl.col("lacks_lead"))
        return replace(self, samples=rest) if rest["step"].n_unique() > 1 else self

    @cached_property
    def mean_step(self) -> dict[str, Any] | None:
        """Its row of `mean_steps`; None unless the account has every one of its samples."""
        if "idle_ns" not in self.samples or not self.has("idle_ns"):
            return None
        return mean_steps(self.samples).row(0, named=True)

    @property
    def has_no_whole_step(self) -> bool:
        return self.has("is_partial")

    @property
    def is_marked(self) -> bool:
        """Whether its step times reach from mark to mark, and not just from kernel to kernel."""
        return self.has("mark_ns") and "reported" not in self.samples["source"]

    def cut_to_spans(self) -> "ComparedRun":
        """Without the idle time before each step's first kernel and after its last."""
        samples = self.samples.with_columns(
            idle_ns="free_ns",
            idle_host_ns="free_host_ns",
            idle_stream_ns="free_stream_ns",
            edge_ns=0,
        )
        states = pl.sum_horizontal((f"{state}_ns" for state in STATES), ignore_nulls=False)
        samples = samples.with_columns(step_ns=pl.coalesce(states, "step_ns"))
        return replace(self, samples=samples, by_span=True)

    @cached_property
    def steps(self) -> list[int]:
        return self.samples["step"].drop_nulls().unique().sort().to_list()

    @cached_property
    def platforms(self) -> list[str]:
        return sorted(self.samples["platform"].unique())

    def has(self, column: str) -> bool:
        """Whether this column of `samples` is never null and, if it is a flag, always true."""
        values = self.samples[column]
        return not values.has_nulls() and (values.dtype != pl.Boolean or values.all())

    def kernels_have(self, flag: str) -> bool:
        """Whether the profiles that have kernels all have this flag set."""
        return self.samples.filter("has_kernels")[flag].all()

    def rows(self, table: Table) -> pl.LazyFrame:
        """This side's rows of a table of `compare_sums`, in the chosen steps."""
        rows = self.scans[table].filter(pl.col("side") == self.side)
        if not self.steps:
            return rows.with_columns(step=pl.lit(None, pl.Int64))
        chosen = self.samples.lazy().select("profile", "step").unique()
        return rows.join(chosen, ["profile", "step"], "semi", maintain_order="left")


Runs = tuple[ComparedRun, ComparedRun]
"""The base, then the other."""


def compared_runs(scans: Scans, options: CompareOptions) -> Runs:
    """Both sides, with whole steps of one phase."""
    base, other = _measured_alike(scans, options)
    phase = compared_phase(base.samples, other.samples, options)
    return (base.in_phase(phase), other.in_phase(phase)) if phase else (base, other)


def _measured_alike(scans: Scans, options: CompareOptions) -> Runs:
    """Both sides, with step times that are measured alike.

    Of steps that were inferred from kernels, only the first lacks the idle time before it. It is
    left out unless it weighs the same on both sides.

    With no marks, nothing shows the idle time before the first step or after the last. Such a side
    would look faster than a marked one, and than one with more steps. In those cases the time
    between steps is left out on both sides.
    """
    base, other = (ComparedRun.of(side, scans, options) for side in SIDES)
    for run in (base, other):
        if run.samples.is_empty():
            raise ProfileError(f"The {run.side} side has no profile left. Check `select`.")
    alike = len(base.steps) == len(other.steps) and options.base_step == options.comparison_step
    if not (alike and all(run.samples["lacks_lead"].any() for run in (base, other))):
        base, other = base.without_first_step(), other.without_first_step()
    if not options.needs_step_time or (base.is_marked and other.is_marked):
        return base, other
    if alike and not base.is_marked and not other.is_marked:
        return base, other
    return base.cut_to_spans(), other.cut_to_spans()


def _with_step_time(samples: pl.DataFrame, step_time: pl.LazyFrame) -> pl.DataFrame:
    """A capture with no kernels and no totals has no row of `step_time`: its step is its mark."""
    figures = step_time.select("profile", *STEP_TIME.schema).drop("phase", "is_partial")
    figures = figures.cast({"device": pl.Int64})
    rows = samples.join(figures.collect(), ["profile", "device", "step"], "left", nulls_equal=True)
    # The vendor's view has no row for a step with no kernels.
    vendor = pl.col("overlapped_ns", "free_ns", "free_host_ns", "free_stream_ns", "free_copy_ns")
    is_empty = pl.col("source").eq_missing("events") & pl.col("free_ns").is_null()
    return rows.with_columns(
        pl.when(~is_empty).then(vendor).otherwise(0).name.keep(),
        pl.col("step_ns").fill_null(pl.col("mark_ns")),
        pl.col("edge_ns").fill_null(0),
    )


def _unknown_step(side: Side, chosen: int, steps: list[int]) -> str:
    flag = "--base-step" if side == "base" else "--comparison-step"
    if not steps:
        return f"{flag} {chosen}: the {side} side marks no steps. Leave it out to take all of it."
    listed = ", ".join(map(str, steps[:_STEPS_LISTED]))
    more = f" and more, up to {steps[-1]}" if len(steps) > _STEPS_LISTED else ""
    return f"{flag} {chosen}: the {side} side has no such step. It has {listed}{more}."
