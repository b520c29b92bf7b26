"""From each side's sums by step to one row of means, difference and ratio for each key."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.config.model import SIDES
from pipeline.table import STREAMING
from stages.compare import noise_verdict
from stages.compare.compare_options import CompareOptions
from stages.compare.compared_run import ComparedRun

_SUMMED = ("calls", "total_ns", "self_ns", "uncovered_ns", "size_bytes", "held_ns")
_RENAMED = {"total_ns": "ns", "size_bytes": "bytes"}


@dataclass(frozen=True)
class StepSums:
    """One side's sums for each key and step. The part of `total_ns` in `edge_ns`, if there is such
    a column, comes from where the capture starts or ends, and is left out of the test for noise."""

    rows: pl.DataFrame
    samples: pl.DataFrame
    """The steps of each device or process that were summed. Empty if the side recorded none."""

    @classmethod
    def of(
        cls,
        run: ComparedRun,
        rows: pl.LazyFrame,
        keys: Sequence[str],
        per_process: bool = False,
        recorded: pl.Expr | None = None,
    ) -> "StepSums":
        """Sum `rows` by step and `keys`. Means will be over the profiles that have rows, and those
        for which `recorded` is true. With `per_process`, a profile's devices count as one."""
        names = rows.collect_schema().names()
        figures = [pl.col(name).sum() for name in _SUMMED if name in names]
        if "min_ns" in names:
            figures += [pl.col("min_ns").min(), pl.col("max_ns").max()]
        queries = rows.group_by("step", *keys).agg(figures), rows.select("profile").unique()
        sums, present = pl.collect_all(queries, engine=STREAMING)
        counted = pl.col("profile").is_in(present["profile"].to_list())
        samples = run.samples.filter(counted if recorded is None else counted | recorded)
        return cls(sums, samples.unique(["profile", "step"]) if per_process else samples)


def side_by_side(
    both: Sequence[StepSums], keys: Sequence[str], options: CompareOptions, with_noise: bool = False
) -> pl.DataFrame:
    """One row for each key, with both sides' means. `base_sum` and `other_sum` are exact totals."""
    texts = [pl.col(key).cast(pl.String) for key in keys]
    rows = [sums.rows.with_columns(texts) for sums in both]
    joined = pl.concat(one.select(keys) for one in rows).unique().sort(keys).with_row_index("row")
    numbers = joined
    for side, sums, own in zip(SIDES, both, rows, strict=True):
        own = own.join(numbers, keys, nulls_equal=True).drop(keys)
        figures = _means(own, joined.height, sums.samples.height)
        if with_noise:
            figures = figures.hstack(_spread(own, joined.height, sums.samples, options.trim))
        if sums.samples.is_empty():
            figures = figures.clear(joined.height)
        joined = joined.hstack(figures.select(pl.all().name.prefix(f"{side}_")))
    base, other = pl.col("base_present"), pl.col("other_present")
    only_in = pl.when(base & ~other).then(pl.lit("base")).when(other & ~base).then(pl.lit("other"))
    joined = with_difference(joined.with_columns(only_in=only_in), _unit(joined))
    return noise_verdict.with_verdict(joined, options.confidence) if with_noise else joined


def _unit(rows: pl.DataFrame) -> str:
    return "ns" if "base_ns" in rows else "bytes"


def _means(rows: pl.DataFrame, height: int, samples: int) -> pl.DataFrame:
    summed = [name for name in _SUMMED if name in rows]
    figures = [pl.col(summed).sum(), pl.lit(True).alias("present")]
    if "min_ns" in rows:
        figures += [pl.col("min_ns").min(), pl.col("max_ns").max()]
    totals = (
        pl.select(row=pl.int_range(height, dtype=pl.UInt32))
        .join(rows.group_by("row").agg(figures), "row", "left", maintain_order="left")
        .with_columns(pl.col(summed).fill_null(0).cast(pl.Int64), pl.col("present").is_not_null())
    )
    if "total_ns" in rows:
        total = pl.col("total_ns")
        totals = totals.with_columns(sum=total, mean_ns=rounded_mean(total, pl.col("calls")))
    count = pl.lit(max(samples, 1))
    means = (rounded_mean(pl.col(name), count) for name in summed if name != "calls")
    # polars divides by a constant through its reciprocal, which makes 49 / 49 less than 1.
    totals = totals.with_columns(*means, (pl.col("calls") / count).round(9))
    return totals.drop("row").rename(_RENAMED, strict=False)


def _spread(rows: pl.DataFrame, height: int, samples: pl.DataFrame, trim: float) -> pl.DataFrame:
    steps = samples.group_by("step").len("devices").sort("step").with_row_index("column")
    cells = rows.join(steps, "step", nulls_equal=True)
    by_step = np.zeros((height, max(steps.height, 1)))
    steady = cells["total_ns"] - cells["edge_ns"] if "edge_ns" in cells else cells["total_ns"]
    means = steady / cells["devices"]
    by_step[cells["row"].to_numpy(), cells["column"].to_numpy()] = means.to_numpy()
    return noise_verdict.spread(by_step, trim)


def rounded_mean(total: pl.Expr, count: pl.Expr) -> pl.Expr:
    """`total / count`, rounded in integers so that it stays exact. Null for a count of 0."""
    return (total * 2 + count) // (count * 2)


def with_difference(rows: pl.DataFrame, unit: str = "ns") -> pl.DataFrame:
    base, other = pl.col(f"base_{unit}"), pl.col(f"other_{unit}")
    ratio = pl.when(base != 0).then(other / base).when((base == 0) & (other == 0)).then(1.0)
    return rows.with_columns((other - base).alias(f"diff_{unit}"), ratio=ratio)


def largest_first(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by the absolute difference, and then by the larger of the two figures."""
    unit = _unit(rows)
    sizes = [pl.col(f"diff_{unit}").abs(), pl.max_horizontal(f"base_{unit}", f"other_{unit}")]
    return rows.sort(sizes, descending=True, nulls_last=True, maintain_order=True)


def apportion(mean: int, sums: Sequence[int], count: int) -> list[int]:
    """Divide each of `sums` by `count`, rounding up or down so that the results total `mean`."""
    means = [one // count for one in sums]
    by_remainder = sorted(range(len(sums)), key=lambda index: -(sums[index] % count))
    for index in by_remainder[: mean - sum(means)]:
        means[index] += 1
    return means
