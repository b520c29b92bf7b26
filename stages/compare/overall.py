"""Makes `compare_overall` (the step split into its parts) and `compare_peak_memory`."""

import polars as pl

from pipeline.config.model import SIDES
from stages.compare.compare_options import CompareOptions
from stages.compare.compared_run import ComparedRun, Runs
from stages.compare.side_by_side import StepSums, apportion, side_by_side, with_difference
from stages.compare.step_parts import (
    ALWAYS_SHOWN,
    CATEGORIES,
    METRICS,
    NEED_CORES,
    ancestry,
    parts_of,
)
from stages.model.mean_step import COMMUNICATION_NS
from stages.model.tables.compare_sums import KERNEL_SUMS, PEAKS

_HOLD_EDGES = ("step", "idle", "idle_host", "outside_e2e")
_PEAKS = {
    "peak_allocated": "Peak Allocated Memory",
    "peak_reserved": "Peak Reserved Memory",
    "peak_process": "Peak Process Memory",
}


def by_launching_op(runs: Runs) -> bool:
    """Whether both sides can categorise kernels by their ops. If only one did, its matmul time
    would include the casts and copies that a matmul op launches, and the other's would not."""
    return all(run.kernels_have("has_launchers") for run in runs)


def _step_parts() -> dict[str, pl.Expr]:
    """Each metric from the columns of a sample, or from their means."""
    step, idle, free = pl.col("step_ns"), pl.col("idle_ns"), pl.col("free_ns")
    uncovered = pl.when(idle.is_not_null()).then(COMMUNICATION_NS)
    return {
        "step": step,
        "computing": pl.col("computing_ns"),
        "uncovered_communication": uncovered,
        "wait": pl.col("waiting_ns"),
        "transmit": pl.col("transfer_ns"),
        "unsplit": pl.col("unsplit_ns"),
        **_with_causes("idle"),
        **_with_causes("free"),
        "e2e": step - idle + free,
        "outside_e2e": idle - free,
        "communication": uncovered + pl.col("overlapped_ns"),
        "overlapped": pl.col("overlapped_ns"),
        "not_overlapped": uncovered,
        "idle_copies": pl.col("free_copy_ns"),
    }


def _with_causes(metric: str) -> dict[str, pl.Expr]:
    whole, host = pl.col(f"{metric}_ns"), pl.col(f"{metric}_host_ns")
    stream = pl.when(host.is_not_null()).then(pl.col(f"{metric}_stream_ns").fill_null(0))
    parts = {"host": host, "stream": stream, "other": whole - host - stream}
    return {metric: whole} | {f"{metric}_{cause}": part for cause, part in parts.items()}


def _known_parts(times: pl.DataFrame) -> list[str]:
    known = [name for name in _step_parts() if not times[name].has_nulls()]
    if times["unsplit"].sum() and not times["wait"].sum() and not times["transmit"].sum():
        return [name for name in known if name not in ("wait", "transmit")]
    return known


def with_concurrent(kernels: pl.DataFrame, run: ComparedRun, key: str) -> pl.DataFrame:
    """Add a `concurrent` row for each step: computing time less summed kernel time, so 0 or
    less."""
    less = kernels.select("step", total_ns=-pl.col("total_ns"))
    both = pl.concat([run.samples.select("step", total_ns="computing_ns"), less])
    rest = both.group_by("step").agg(pl.col("total_ns").sum())
    return pl.concat(
        [kernels, rest.with_columns(pl.lit("concurrent").alias(key))], how="diagonal_relaxed"
    )


def _sums(run: ComparedRun, runs: Runs, options: CompareOptions) -> tuple[StepSums, list[str]]:
    """A side's sums by metric and step, and the metrics that are known for all its samples."""
    times = run.samples.select("edge_ns", number="step", **_step_parts())
    known = _known_parts(times)
    rows = (
        times.unpivot(
            known, index=["number", "edge_ns"], variable_name="metric", value_name="total_ns"
        )
        .rename({"number": "step"})
        .with_columns(
            pl.col("edge_ns") * pl.col("metric").is_in(_HOLD_EDGES), calls=pl.lit(None, pl.Int64)
        )
    )
    if options.wants("overall", "waterfall") and run.has("has_kernels") and run.has("has_starts"):
        category = "category" if by_launching_op(runs) else "own_category"
        keyed = run.rows(KERNEL_SUMS).with_columns(metric=pl.col(category).cast(pl.String))
        leaves = StepSums.of(run, keyed, ["metric"]).rows.select(
            "step", "metric", "total_ns", "calls"
        )
        wholes = {name: METRICS[name].parent for name in CATEGORIES}
        families = leaves.with_columns(pl.col("metric").replace(wholes))
        families = families.filter(pl.col("metric") != "computing")
        counts = leaves.with_columns(metric=pl.lit("computing"), total_ns=0)
        parts = [rows, with_concurrent(leaves, run, "metric"), families, counts]
        rows = pl.concat(parts, how="diagonal_relaxed")
        known += [name for name in CATEGORIES if run.has("has_cores") or name not in NEED_CORES]
    every = pl.DataFrame({"metric": list(METRICS), "step": run.samples["step"][0], "total_ns": 0})
    rows = pl.concat([rows, every], how="diagonal_relaxed")
    sums = rows.group_by("step", "metric").agg(pl.col("total_ns", "calls", "edge_ns").sum())
    return StepSums(sums, run.samples), known


def overall(runs: Runs, options: CompareOptions) -> pl.DataFrame:
    both, known = zip(*(_sums(run, runs, options) for run in runs), strict=True)
    layout = pl.DataFrame(
        [(name, *metric, len(ancestry(name)) - 1) for name, metric in METRICS.items()],
        schema={"metric": pl.String, "label": pl.String, "parent": pl.String, "depth": pl.Int32},
        orient="row",
    )
    figures = side_by_side(both, ["metric"], options, with_noise=True)
    rows = layout.join(figures, "metric", maintain_order="left")
    metric = pl.col("metric")
    for run, names in zip(runs, known, strict=True):
        time, calls = pl.col(f"{run.side}_ns"), pl.col(f"{run.side}_calls")
        counted = metric.is_in(["computing", *CATEGORIES]) & (metric != "concurrent")
        rows = (
            rows.with_columns(pl.Series(f"{run.side}_ns", _rounded_means(rows, run)))
            .with_columns(pl.when(metric.is_in(names)).then(pl.col(f"^{run.side}_.*$")).name.keep())
            .with_columns(
                pl.when(counted & run.has("has_kernels") & run.has("has_starts")).then(calls),
                (time / time.filter(metric == "e2e").first().replace(0, None)).alias(
                    f"{run.side}_share"
                ),
            )
        )
    rows = with_difference(rows).with_columns(
        pl.when(pl.col("diff_ns").is_not_null()).then(pl.col("noise_ns", "verdict")).name.keep()
    )
    has_time = pl.any_horizontal(pl.col("base_ns", "other_ns").fill_null(0) != 0)
    return rows.filter(has_time | metric.is_in(ALWAYS_SHOWN))


def _rounded_means(rows: pl.DataFrame, run: ComparedRun) -> list[int]:
    """The side's mean for each of `METRICS`. Those of the account are as `mean_steps` gives them,
    and the categories are rounded so that they add up to the computing time."""
    sums = dict(rows.select("metric", f"{run.side}_sum").iter_rows())
    means = dict(rows.select("metric", f"{run.side}_ns").iter_rows())
    if run.mean_step is not None:
        own = run.samples.select(pl.col("^(free|overlapped)_.*$").mean().round().cast(pl.Int64))
        figures = pl.DataFrame([own.row(0, named=True) | run.mean_step]).cast({pl.Null: pl.Int64})
        stated = figures.select(**_step_parts()).row(0, named=True)
        means |= {metric: mean for metric, mean in stated.items() if mean is not None}
    for metric in ("computing", *CATEGORIES):
        parts = parts_of(metric)
        amounts = [sums[part] for part in parts]
        if parts and sum(amounts) == sums[metric]:
            rounded = apportion(means[metric], amounts, run.samples.height)
            means.update(zip(parts, rounded, strict=True))
    return list(means.values())


def peak_memory(runs: Runs) -> pl.DataFrame:
    rows = pl.DataFrame({"metric": list(_PEAKS), "label": list(_PEAKS.values())})
    for run in runs:
        peaks = run.rows(PEAKS).group_by(pl.col("metric").cast(pl.String))
        highest = peaks.agg(pl.col("size_bytes").max().alias(f"{run.side}_bytes")).collect()
        rows = rows.join(highest, "metric", "left", maintain_order="left")
    recorded = pl.any_horizontal(pl.col(f"{side}_bytes").is_not_null() for side in SIDES)
    return with_difference(rows.filter(recorded), "bytes")
