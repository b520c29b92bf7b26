"""Makes `compare_waterfall`: the change in step time, split into its causes.

A part of the step is split only as far as both sides recorded it.
"""

import polars as pl

from stages.compare.compare_options import CompareOptions
from stages.compare.compared_run import Runs
from stages.compare.detail_tables import kernel_rows
from stages.compare.overall import with_concurrent
from stages.compare.side_by_side import StepSums, apportion, side_by_side, with_difference
from stages.compare.step_parts import METRICS, ancestry, parts_of

_AREAS = {
    "computing": "computing",
    "uncovered_communication": "uncovered_communication",
    "idle": "free",
}
"""The parts of the step in the account, each with its value in the column `area`."""

# The waterfall has no parent rows, so these labels name the parent too.
_CAUSES = {
    "wait": "Uncovered Communication: Wait",
    "transmit": "Uncovered Communication: Transmit",
    "unsplit": "Uncovered Communication: Wait or Transmit",
    "idle": "Free Time",
    "idle_host": "Free: Waiting for the Host",
    "idle_stream": "Free: Waiting for a Stream",
    "idle_other": "Free: Other Gaps",
}


def waterfall(runs: Runs, overall: pl.DataFrame, options: CompareOptions) -> pl.DataFrame:
    by_metric = {row["metric"]: row for row in overall.iter_rows(named=True)}

    def leaves(metric: str) -> list[str]:
        parts = list(_AREAS) if metric == "step" else parts_of(metric)
        parts = [part for part in parts if part in by_metric]
        known = [part for part in parts if by_metric[part]["diff_ns"] is not None]
        whole = known not in ([], ["unsplit"]) and all(
            sum(by_metric[part][time] for part in known) == by_metric[metric][time]
            for time in ("base_ns", "other_ns")
        )
        return [leaf for part in known for leaf in leaves(part)] if whole else [metric]

    # Kernels of an NPU and of a GPU share no names, so categories stand for op types there.
    by_type = runs[0].platforms == runs[1].platforms and all(run.has("has_kernels") for run in runs)
    areas = {
        metric: next((_AREAS[one] for one in ancestry(metric) if one in _AREAS), None)
        for metric in leaves("step")
    }
    areas = {metric: area for metric, area in areas.items() if not by_type or area != "computing"}
    metric = pl.col("metric")
    rows = overall.filter(metric.is_in(list(areas))).with_columns(
        cause=metric.replace_strict(_CAUSES, default=pl.col("label")),
        area=metric.replace_strict(areas, default=None, return_dtype=pl.String),
        only_in=None,
    )
    if by_type:
        types = _op_types(runs, by_metric["computing"], options)
        rows = pl.concat([types, rows], how="diagonal_relaxed")
    rows = rows.filter((pl.col("base_ns") != 0) | (pl.col("other_ns") != 0))
    # If a kernel grew by as much as a gap shrank, the stable sort lists the kernel first.
    rows = rows.sort(pl.col("diff_ns").abs(), descending=True, maintain_order=True)
    return rows.with_columns(running_ns=by_metric["step"]["base_ns"] + pl.col("diff_ns").cum_sum())


def _op_types(runs: Runs, computing: dict[str, int], options: CompareOptions) -> pl.DataFrame:
    both = []
    for run in runs:
        sums = StepSums.of(run, kernel_rows(run, runs), ["op_type"]).rows
        sums = sums.select("step", "total_ns", "calls", cause=pl.col("op_type").cast(pl.String))
        both.append(StepSums(with_concurrent(sums, run, "metric"), run.samples))
    rows = side_by_side(both, ["metric", "cause"], options, with_noise=True)
    for run in runs:
        time = f"{run.side}_ns"
        means = apportion(computing[time], rows[f"{run.side}_sum"].to_list(), run.samples.height)
        rows = rows.with_columns(pl.Series(time, means))
    label = pl.when(pl.col("metric").is_not_null()).then(pl.lit(METRICS["concurrent"].label))
    return with_difference(rows).with_columns(
        cause=pl.coalesce("cause", label), area=pl.lit("computing")
    )
