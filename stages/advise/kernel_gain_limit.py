"""Keeps the gain of a finding on slow kernels within what the replay of the step allows."""

from collections.abc import Sequence

import polars as pl

from stages.advise.beyond_peers import KERNEL_RULES
from stages.advise.evidence import Row
from stages.advise.rule import priority_of
from stages.model.mean_step import comparable_steps
from stages.model.messages import say


def limit_kernel_gains(
    rows: Sequence[Row], gains: pl.DataFrame, step_time: pl.DataFrame, language: str
) -> list[Row]:
    """The merged findings. In a host-bound step, kernels waste time that no fix to them wins."""
    limits = _limits(gains, step_time)

    def limited(row: Row) -> Row:
        most_ns, lost_ns = limits.get(row["job"]), row["gain_ns"] or 0
        is_on_kernels = row["rule"] in KERNEL_RULES or row["id"] == "fusible_sequence/memory_bound"
        if not is_on_kernels or most_ns is None or lost_ns <= most_ns:
            return row
        share = row["gain_share"] * most_ns / lost_ns
        why = say("critical_path.limits_finding", language, lost=lost_ns, gain=most_ns)
        return row | {
            "gain_ns": most_ns,
            "gain_share": share,
            "priority": priority_of(share),
            "detail": f"{row['detail']} {why}",
        }

    return [limited(row) for row in rows]


def _limits(gains: pl.DataFrame, step_time: pl.DataFrame) -> dict[int, int]:
    """What a mean step would gain if kernels took no time, for each job replayed in whole."""
    phases = (
        comparable_steps(step_time, "job")
        .group_by("job", "phase")
        .agg(count=pl.len(), devices=pl.struct("profile", "device").n_unique())
        .join(gains.filter(change="free_kernels"), ["job", "phase"], "left", nulls_equal=True)
    )
    count, is_whole = pl.col("count"), pl.col("device_count").eq_missing(pl.col("devices"))
    means = (
        phases.filter(is_whole.all().over("job"))
        .group_by("job")
        .agg((pl.col("gain_ns") * count).sum() // count.sum())
    )
    return dict(means.rows())
