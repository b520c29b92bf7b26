"""Chooses the steps of two runs that are compared: whole ones, and of one phase."""

import polars as pl

from pipeline.config.model import SIDES
from pipeline.errors import ConfigError
from stages.compare.compare_options import CompareOptions
from stages.model.mean_step import phase_steps
from stages.model.tables.comparison import COMPARE_PHASES
from stages.model.tables.host import PHASES

_MAX_UNKNOWN_SHARE = 0.1
"""With more of the time in steps of no known phase, all steps are compared, or the gate would
miss a change in those."""


def phases_of(samples: pl.DataFrame) -> list[str]:
    return [phase for phase in PHASES if phase in samples["phase"]]


def compared_phase(base: pl.DataFrame, other: pl.DataFrame, options: CompareOptions) -> str | None:
    """The phase that was asked for; else, of those that both sides' samples have, the one that
    takes the most of the base's time. None if there is no choice to make."""
    if options.phase is not None:
        for side, samples in zip(SIDES, (base, other), strict=True):
            if options.phase not in phases_of(samples):
                has = " and ".join(phases_of(samples)) or "no known phase"
                raise ConfigError(
                    f"compare.phase: the {side} side has no {options.phase} step. It has {has}."
                )
        return options.phase
    shared = [phase for phase in phases_of(base) if phase in phases_of(other)]
    if base["phase"].n_unique() == other["phase"].n_unique() == 1:
        return None
    time = base["step_ns"] if "step_ns" in base else base["mark_ns"].fill_null(1)
    if int(time.filter(base["phase"].is_null()).sum()) > _MAX_UNKNOWN_SHARE * int(time.sum()):
        return None
    return max(shared, key=lambda phase: time.filter(base["phase"] == phase).sum(), default=None)


def phases_side_by_side(base: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """The rows of `compare_phases`, from each side's samples of all phases."""
    figures = {"steps": "step_count", "ns": "step_ns", "median_ns": "median_ns", "p99_ns": "p99_ns"}
    rows = pl.DataFrame({"phase": PHASES})
    for side, samples in zip(SIDES, (base, other), strict=True):
        own = phase_steps(samples.drop_nulls("source")).select(
            pl.col("phase").cast(pl.String),
            **{f"{side}_{name}": column for name, column in figures.items()},
        )
        rows = rows.join(own, "phase", "left", maintain_order="left")
    base_ns, other_ns = pl.col("base_ns"), pl.col("other_ns")
    rows = rows.filter(base_ns.is_not_null() | other_ns.is_not_null())
    return COMPARE_PHASES.conform(
        rows.with_columns(diff_ns=other_ns - base_ns, ratio=other_ns / base_ns)
    )
