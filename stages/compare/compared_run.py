"""One run of a comparison: the steps that count, and what its profiles recorded."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pipeline.errors import ConfigError
from pipeline.options import Side
from pipeline.table import Scans, Table
from stages.compare.compare_options import CompareOptions
from stages.model.tables.compare_sums import STEP_SAMPLES

_STEPS_LISTED = 30


@dataclass(frozen=True)
class ComparedRun:
    side: Side
    samples: pl.DataFrame
    """One row for each chosen step of each device."""
    scans: Scans
    stepless_profiles: int
    """How many profiles were left out because they mark no steps while others do."""

    @classmethod
    def of(cls, side: Side, scans: Scans, options: CompareOptions) -> "ComparedRun":
        samples = scans[STEP_SAMPLES].filter(pl.col("side") == side).collect()
        steps, stepless = samples["step"].drop_nulls().unique().sort(), 0
        if len(steps):
            stepless = samples.filter(pl.col("step").is_null())["profile"].n_unique()
            samples = samples.drop_nulls("step")
        if (chosen := options.step_of(side)) is not None:
            if chosen not in steps.to_list():
                raise ConfigError(_unknown_step(side, chosen, steps.to_list()))
            samples = samples.filter(pl.col("step") == chosen)
        return cls(side, samples, scans, stepless)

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


def _unknown_step(side: Side, chosen: int, steps: list[int]) -> str:
    flag = "--base-step" if side == "base" else "--comparison-step"
    if not steps:
        return f"{flag} {chosen}: the {side} side marks no steps. Leave it out to take all of it."
    listed = ", ".join(map(str, steps[:_STEPS_LISTED]))
    more = f" and more, up to {steps[-1]}" if len(steps) > _STEPS_LISTED else ""
    return f"{flag} {chosen}: the {side} side has no such step. It has {listed}{more}."
