"""Lays the variants' ratios out as the leaderboard's tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from pipeline.problems import printable
from pipeline.table import Table
from stages.compare.calls.kernel_times import KernelTimes
from stages.compare.calls.ratios import Ratios
from stages.compare.leaderboard.variants import Variant
from stages.model.tables.leaderboard import (
    KERNEL_KEY,
    LEADERBOARD,
    LEADERBOARD_BINS,
    LEADERBOARD_COUNTERS,
    LEADERBOARD_VARIANTS,
    SHARE_COUNTERS,
)

LEAST_MOVE = 0.05
"""A counter has moved if it changed by this share of the kernel's cycles."""
GROUPS_BINNED = 20
_BINS = 40
_OF_THE_BASE = {"ratio": 1.0, "ratio_low": None, "ratio_high": None, "verdict": "base"}


def board_tables(
    variants: Sequence[Variant],
    base: str,
    times: Mapping[str, KernelTimes],
    ratios: Mapping[str, Ratios],
) -> dict[Table, pl.DataFrame]:
    ranking = _ranking(variants, base, ratios)
    names = [name for name in ranking["variant"] if name in ratios]
    rows = pl.concat(
        (ratios[name].kernels.with_columns(variant=pl.lit(name)) for name in names), how="diagonal"
    ).with_row_index("row")
    is_base = pl.col("variant") == base
    rows = rows.with_columns(
        pl.when(is_base).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in _OF_THE_BASE.items()
    )
    counters = _counters(rows)
    change = (pl.col("value") - pl.col("base_value")).abs()
    moved = (
        counters.drop_nulls("moved")
        .sort("row", -change, "counter")
        .group_by("row")
        .agg(moved_counters=pl.col("counter").filter("moved"))
    )
    board = rows.join(moved, "row", "left", maintain_order="left").with_columns(
        pl.col("median_ns", "mean_ns", "base_median_ns").round(), pl.col("share").round(9)
    )
    return {
        LEADERBOARD: LEADERBOARD.conform(board),
        LEADERBOARD_VARIANTS: ranking,
        LEADERBOARD_COUNTERS: LEADERBOARD_COUNTERS.conform(counters),
        LEADERBOARD_BINS: LEADERBOARD_BINS.conform(_bins(rows, times)),
    }


def status_of(variant: Variant, has_kernels: bool) -> str:
    if has_kernels:
        return "ranked"
    return "failed" if variant.failures else "no_kernels" if variant.profiles else "no_profile"


def _ranking(variants: Sequence[Variant], base: str, ratios: Mapping[str, Ratios]) -> pl.DataFrame:
    rows = []
    for variant in variants:
        row: dict[str, Any] = {
            "variant": variant.name,
            "path": printable(variant.path),
            "status": status_of(variant, variant.name in ratios),
            "profile_count": len(variant.profiles),
        }
        if own := ratios.get(variant.name):
            row |= own.whole
            row |= {name: round(row[name]) for name in ("time_ns", "base_time_ns")}
            row |= {name: own.kernels[name].sum() for name in ("calls", "warmup_calls")}
            row["kernel_count"] = own.kernels.height
            row["missing_kernels"] = own.missing["name"].unique(maintain_order=True).to_list()
        rows.append(row)
    _set_base_row(rows, base)
    ratio = pl.col("ratio")
    return (
        pl.DataFrame(rows, LEADERBOARD_VARIANTS.schema)
        .sort(ratio, pl.col("variant") != base, nulls_last=True, maintain_order=True)
        .with_columns(place=pl.when(ratio.is_not_null()).then(pl.int_range(1, pl.len() + 1)))
    )


def _set_base_row(rows: Sequence[dict[str, Any]], base: str) -> None:
    """The base's time is given as most of the others are compared with it."""
    own = next(row for row in rows if row["variant"] == base)
    others = [row for row in rows if row is not own and "basis" in row] or [own]
    uses = Counter((row["basis"], row["base_time_ns"]) for row in others)
    (basis, time_ns), _ = uses.most_common(1)[0]
    own.update(_OF_THE_BASE, basis=basis, time_ns=time_ns, base_time_ns=time_ns)


def _counters(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each kernel and counter. `moved` is null unless both sides recorded it."""
    value, base_value = pl.col("value"), pl.col("base_value")
    parts = [
        rows.select(
            *("row", "variant", *KERNEL_KEY),
            counter=pl.lit(name),
            value=pl.col(name) if name in rows else pl.lit(None, pl.Float64),
            base_value=f"base_{name}" if f"base_{name}" in rows else pl.lit(None, pl.Float64),
        ).drop_nulls("value")
        for name in SHARE_COUNTERS
    ]
    return (
        pl.concat(parts)
        .filter((value != 0).any().over("counter"))
        .with_columns(value.round(6), base_value.round(6))
        .with_columns(moved=(value - base_value).abs().round(6) >= LEAST_MOVE)
        .sort("row", maintain_order=True)
    )


def _bins(rows: pl.DataFrame, times: Mapping[str, KernelTimes]) -> pl.DataFrame:
    """Histograms up to the p99, for the groups of paired kernels that take the most time."""
    pair = pl.coalesce("base_kernel", "kernel")
    largest = (
        rows.group_by(pair=pair)
        .agg(pl.sum("share").round(9))
        .sort(-pl.col("share"), "pair")
        .head(GROUPS_BINNED)
        .with_row_index("group")
    )
    lowest, tick, width = pl.col("min_ns"), pl.col("tick_ns"), pl.col("width_ns")
    # A bin is a whole number of ticks wide, and no duration lies on its edge.
    shown = rows.with_columns(pair=pair).join(largest, "pair")
    shown = shown.select(
        *("group", "row", "kernel", "p99_ns"),
        origin=lowest - tick // 2,
        width_ns=((pl.col("p99_ns") - lowest) // (tick * _BINS) + 1) * tick,
    )
    duration, origin = pl.col("duration_ns"), pl.col("origin")
    return (
        pl.concat(one.durations for one in times.values())
        .join(shown, "kernel")
        .filter(duration <= pl.col("p99_ns"))
        .group_by("group", "row", "width_ns", from_ns=origin + (duration - origin) // width * width)
        .agg(pl.sum("calls"))
        .sort("group", "row", "from_ns")
    )
