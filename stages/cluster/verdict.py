"""Decides, over all the steps of a job, which ranks are at fault and why."""

from collections.abc import Callable, Sequence

import polars as pl

from stages.cluster.cluster_options import ClusterOptions
from stages.model.tables.cluster import EXCESS_OF_CAUSE

_LASTING_SHARE = 0.75
"""A straggler is late in this share of the steps; or in half, if it stands out twice as far."""
_MAD_TO_SIGMA = 1.4826
_MIN_PEERS = 4
_GAIN_SHARE = 1 / 3
"""Fixing a straggler must gain this much of `min_step_share`. Bubbles can hide the rest."""
_OVERLOAD_SHARE = 1 / 3
"""A rank is named for a popular expert if it has this share of the worst rank's overload."""

ReplayTogether = Callable[[Sequence[Sequence[int]]], Sequence[float]]
"""For each set of rank indexes, the gain per step from fixing them all."""

_BUSY = pl.col("busy") - pl.col("usual_busy")
_IDLE = pl.col("idle") - pl.col("usual_idle")


def judge_ranks(
    rank_steps: pl.DataFrame,
    fixes: pl.DataFrame,
    step_ns: float,
    options: ClusterOptions,
    replay: ReplayTogether,
) -> pl.DataFrame:
    """One row per rank index, with the columns of `stragglers`, `is_late`, `joint_gain_ns` and
    `has_popular_expert`.

    `fixes` has the gain per step of each job-wide fix, and `step_ns` is the mean step time.
    """
    floor = options.min_step_share * step_ns
    own = pl.col("busy") + pl.col("idle").fill_null(0)
    rank_steps = rank_steps.with_columns(own=own, excess=_BUSY + _IDLE.fill_null(0))
    late = pl.max_horizontal(floor, options.min_rank_excess * (own - pl.col("excess")))
    ranks = rank_steps.group_by("rank_index").agg(
        pl.col("stage").first(),
        pl.col("clock_offset_ns").drop_nulls().first(),
        pl.col("delay_caused_ns", "wait_ns", "excess", "own").mean(),
        pl.col("gain_ns").mean().clip(0),
        excess_computing_ns=_BUSY.mean(),
        excess_idle_ns=_IDLE.mean(),
        excess_transit_ns=pl.col("link_excess").mean(),
        excess_expert_ns=pl.when(pl.col("even_experts").sum() > 0).then(
            pl.col("expert_overload").mean()
        ),
        even_experts=pl.col("even_experts").mean(),
        steps=pl.col("excess").count(),
        late_share=(pl.col("excess") >= late / 2).mean(),
        link_share=(pl.col("link_excess") > 0).mean(),
        excess_variance=pl.col("excess").var(),
        own_variance=pl.col("own").var(),
        is_ever_heavy=(
            pl.col("excess") >= options.min_uneven_excess * (own - pl.col("excess"))
        ).any(),
        stage_excess=(pl.col("stage_busy") / pl.col("other_stages_busy") - 1).median(),
    )

    def gained(*names: str) -> pl.DataFrame:
        return fixes.filter(pl.col("fix").is_in(names), pl.col("gain_ns") >= floor)

    # One step is little evidence, so there the rank must be seen to have cost the others time.
    is_costly = (pl.col("delay_caused_ns") >= floor) & bool(len(gained("late_ranks")))
    is_slow = _is_slow(floor, options) & ((pl.col("steps") > 1) | is_costly)
    ranks = ranks.sort("rank_index").with_columns(
        is_straggler=(is_slow | _has_slow_link(floor)).fill_null(False)
    )
    ranks = _keep_costly(ranks, _GAIN_SHARE * floor, replay)
    largest = pl.max_horizontal(EXCESS_OF_CAUSE.values())
    fault = pl.coalesce(
        pl.when(pl.col(name) == largest).then(pl.lit(cause))
        for cause, name in EXCESS_OF_CAUSE.items()
    )
    # If two stages are overloaded, fixing one alone gains nothing, but balancing all does.
    costly = pl.col("stage").is_in(gained("stage")["stage"].to_list()) | bool(
        len(gained("balanced_stages"))
    )
    other_ranks = rank_steps.join(ranks.filter("is_straggler"), on="rank_index", how="anti")
    uneven = bool(len(gained("late_ranks", "even_work"))) and _is_uneven(
        other_ranks, floor, options
    )
    is_popular = _has_popular_expert(options) & bool(len(gained("even_experts")))
    return ranks.with_columns(has_popular_expert=is_popular).with_columns(
        cause=pl.when("is_straggler")
        .then(fault)
        .when("has_popular_expert")
        .then(pl.lit("popular_expert"))
        .when(costly, pl.col("stage_excess") >= options.min_stage_excess)
        .then(pl.lit("overloaded_stage"))
        .when(pl.col("is_ever_heavy") & uneven)
        .then(pl.lit("uneven_work"))
    )


def _keep_costly(ranks: pl.DataFrame, least_gain: float, replay: ReplayTogether) -> pl.DataFrame:
    """Clear `is_straggler` where a fix gains too little, both alone and with the other stragglers.

    Stragglers can hide each other. `joint_gain_ns` is then the gain from fixing them all.
    `is_late` stays set for a rank that lags at no cost.
    """
    is_costly = pl.col("gain_ns") >= least_gain
    late = ranks.filter("is_straggler")
    costly, joint_ns = late.filter(is_costly), 0.0
    if len(late) > max(len(costly), 1):
        with_all, without = replay([one["rank_index"].to_list() for one in (late, costly)])
        if with_all - without >= least_gain:
            joint_ns, is_costly = with_all, pl.lit(True)
    return ranks.with_columns(
        pl.col("is_straggler") & is_costly, is_late="is_straggler", joint_gain_ns=joint_ns
    )


def _is_slow(floor: float, options: ClusterOptions) -> pl.Expr:
    """Whether a rank lags its peers by `floor` ns, in most steps, and beyond their variation."""
    excess, steps = pl.col("excess"), pl.col("steps")

    def among_peers(name: str) -> pl.Expr:
        value = pl.col(name)
        others = value.count().over("stage").cast(pl.Int64) - 1
        return ((value.sum().over("stage") - value) / others.clip(1)).clip(0)

    # With only two ranks, each one's excess is the other's negated, so its variance says nothing
    # about the peer. The variance of the peer's own time is used then.
    variance = pl.min_horizontal(among_peers("excess_variance"), 2 * among_peers("own_variance"))
    has_many_peers = excess.count().over("stage") > _MIN_PEERS
    across = (excess - excess.median()).abs().median().over("stage") * _MAD_TO_SIGMA
    error = (
        pl.when(steps > 1)
        .then((variance / steps).sqrt())
        .when(has_many_peers)
        .then(across)
        .otherwise(0)
    )
    clear = excess / error.clip(1) / options.min_significance
    often = pl.col("late_share")
    lasting = (often >= _LASTING_SHARE) | ((often >= 0.5) & (often * steps >= 2) & (clear >= 2))
    much = (excess >= floor) & (excess >= options.min_rank_excess * (pl.col("own") - excess))
    return much & lasting & (clear >= 1)


def _has_popular_expert(options: ClusterOptions) -> pl.Expr:
    """Whether a rank has much of its stage's overload, where experts are out of balance."""
    overload = pl.col("excess_expert_ns")
    is_unbalanced = overload.sum() >= options.min_expert_excess * pl.col("even_experts").mean()
    has_much = overload >= _OVERLOAD_SHARE * overload.max()
    return (is_unbalanced & has_much).over("stage").fill_null(False)


def _has_slow_link(floor: float) -> pl.Expr:
    return (pl.col("excess_transit_ns") >= floor) & (pl.col("link_share") >= _LASTING_SHARE)


def _is_uneven(rank_steps: pl.DataFrame, floor: float, options: ClusterOptions) -> bool:
    """Whether, in the mean over the steps, the busiest of these ranks is far above its peers."""
    worst = rank_steps.drop_nulls("excess").sort("excess", "rank_index").group_by("step").last()
    if len(worst) < 2:
        return False
    excess, own = worst.sort("step").select(pl.col("excess", "own").mean()).row(0)
    return bool(excess >= max(floor, options.min_uneven_excess * (own - excess)))
