"""Builds the scenarios to replay, and works out how much step time each would gain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Floats, Ints, occurrence
from stages.algorithms.group_ids import (
    group_ids,
    low_median,
    max_by_id,
    median_of_others,
    sum_by_id,
)
from stages.cluster.cluster_options import ClusterOptions
from stages.cluster.expert_balance import ExpertBalance
from stages.cluster.hidden_waits import HiddenWaits
from stages.cluster.replay import Replay, Scenario
from stages.cluster.slow_transfers import Transit
from stages.cluster.step_batch import StepBatch, int_column

_MIN_STEP_SHARE = 0.001
"""A rank that is late by less is not worth a replay."""


@dataclass(frozen=True)
class Loads:
    """Each rank's work beside that of others. One entry per rank step, with NaN for unknown."""

    peers: Ints
    """An id shared by the rank steps of peers in one step."""
    stage: Ints
    busy: Floats
    """Its computing time, were the experts' work spread evenly."""
    idle: Floats
    usual_busy: Floats
    """The median computing time of the rank's peers."""
    usual_idle: Floats
    stage_busy: Floats
    """The median computing time in the rank's stage."""
    other_stages_busy: Floats
    """The median `stage_busy` of the other stages."""
    balanced_busy: Floats
    """The mean `stage_busy` of all stages."""
    link_excess: Floats
    """The transfer time that the rank's own slow link adds."""
    expert_overload: Floats
    """Its expert time beyond an even share, in the layers in which it is the busiest rank."""
    even_experts: Floats
    """Its expert time with an even share."""


def loads_of(
    batch: StepBatch,
    peers: Ints,
    stages: Ints,
    hidden: HiddenWaits,
    transit: Transit,
    experts: ExpertBalance,
) -> Loads:
    rank_steps, stage = batch.rank_steps, stages[batch.rank_of_rank_step]
    count = int_column(rank_steps, "collectives")
    # A step that the capture cut short is left out of all comparisons.
    whole = 2 * count > max_by_id(count, peers)
    has_kernels = rank_steps["has_kernels"].to_numpy()
    reported = rank_steps["computing_ns"].cast(pl.Float64).to_numpy()
    busy = np.where(
        whole, np.where(has_kernels, int_column(rank_steps, "busy_ns"), reported), np.nan
    )
    busy -= experts.excess
    waited = np.bincount(batch.rank_step[hidden.call], hidden.wait, len(rank_steps))
    idle = np.where(whole & has_kernels, int_column(rank_steps, "idle_ns") - waited, np.nan)
    stage_busy = np.where(
        stage >= 0, low_median(busy, group_ids(batch.step_of_rank_step, stage)), np.nan
    )
    _, first, own = np.unique(
        group_ids(batch.step_of_rank_step, stage), return_index=True, return_inverse=True
    )
    mine = transit.culprit == batch.rank_index
    return Loads(
        *(peers, stage, busy, idle, median_of_others(busy, peers), median_of_others(idle, peers)),
        stage_busy,
        median_of_others(stage_busy[first], batch.step_of_rank_step[first])[own],
        _mean(stage_busy[first], batch.step_of_rank_step[first])[own],
        np.bincount(batch.rank_step, transit.excess * mine, len(rank_steps)).astype(np.float64),
        experts.overload,
        experts.even,
    )


def balanced(batch: StepBatch, loads: Loads, transit: Transit, experts: ExpertBalance) -> Scenario:
    """The scenario with no fault: equal computing on all ranks, no stall and no slow link."""
    return Scenario(
        _ratio(low_median(loads.stage_busy, batch.step_of_rank_step), loads.busy),
        _ratio(loads.usual_idle, loads.idle).clip(max=1),
        transit.time - transit.excess,
        experts.change,
    )


def gains(
    batch: StepBatch,
    replay: Replay,
    loads: Loads,
    transit: Transit,
    experts: ExpertBalance,
    options: ClusterOptions,
    rank_sets: Sequence[Sequence[int]],
) -> tuple[Floats, pl.DataFrame]:
    """Replay each fix, and return the step time gained.

    The array has, per rank step, the gain from fixing that rank alone. The frame has the `gain_ns`
    of each other `fix` and `stage`, summed over the steps. Each of `rank_sets` lists rank indexes
    to fix together; its `fix` is `rank_set`, and its `stage` is its place in the list.
    """
    same = np.ones(len(loads.busy))
    busy, idle = _ratio(loads.usual_busy, loads.busy), _ratio(loads.usual_idle, loads.idle)
    excess = np.nan_to_num(loads.busy * (1 - busy)) + np.nan_to_num(loads.idle * (1 - idle))
    busy, idle = (np.where(excess > 0, one, 1) for one in (busy, idle))
    share = (excess.clip(0) + loads.link_excess) / int_column(batch.rank_steps, "duration_ns").clip(
        1
    )
    order = np.argsort(-share, kind="stable")
    place = np.empty_like(order)
    place[order] = occurrence(batch.step_of_rank_step[order])
    place[(share < _MIN_STEP_SHARE) | (place >= options.replayed_ranks)] = -1

    def at_median(rank_steps: Flags) -> Scenario:
        """The scenario with these rank steps at their peers' median and their links fixed."""
        fixed = np.zeros((len(batch.rank) + 1, batch.step_of_rank_step.max() + 1), bool)
        fixed[batch.rank_of_rank_step[rank_steps], batch.step_of_rank_step[rank_steps]] = True
        time = transit.time - transit.excess * fixed[transit.culprit, batch.step]
        return Scenario(np.where(rank_steps, busy, 1), np.where(rank_steps, idle, 1), time)

    def other_fixes() -> Iterator[tuple[str, int | None, Scenario]]:
        yield "late_ranks", None, at_median(share >= options.min_step_share)
        for number, ranks in enumerate(rank_sets):
            yield "rank_set", number, at_median(np.isin(batch.rank_of_rank_step, ranks))
        even = (_ratio(_mean(own, loads.peers), own) for own in (loads.busy, loads.idle))
        yield "even_work", None, Scenario(next(even), next(even), transit.time)
        if experts.change.any():
            yield "even_experts", None, Scenario(same, same, transit.time, experts.change)
        if transit.excess.any():
            yield "links", None, Scenario(same, same, transit.time - transit.excess)
        lighter = _ratio(loads.other_stages_busy, loads.stage_busy).clip(max=1)
        heavy = np.unique(loads.stage[lighter * (1 + options.min_stage_excess / 2) < 1]).tolist()
        for stage in heavy:
            yield (
                "stage",
                stage,
                Scenario(np.where(loads.stage == stage, lighter, 1), same, transit.time),
            )
        if heavy:
            spread = _ratio(loads.balanced_busy, loads.stage_busy)
            yield "balanced_stages", None, Scenario(spread, same, transit.time)

    # Steps are independent, so scenario n can fix the nth slowest rank of every step at once.
    fixes = list(other_fixes())
    places = range(place.max() + 1)
    (before,) = replay.step_ends([Scenario(same, same, transit.time)])
    by_place = [before - one for one in replay.step_ends(at_median(place == n) for n in places)]
    by_rank_step = np.array([*by_place, np.zeros_like(before)])[place, batch.step_of_rank_step]
    # The replay lacks the delay that went through missing ranks. The latest rank is taken to have
    # caused that too, up to its own excess.
    lacking = (replay.seen_ends - before).clip(0) * batch.has_missing_ranks
    is_latest = (place == 0) & (share >= options.min_step_share)
    rest = np.clip(excess + loads.link_excess - by_rank_step, 0, lacking[batch.step_of_rank_step])
    rows = [
        (fix, stage, float((before - after).sum()))
        for (fix, stage, _), after in zip(
            fixes, replay.step_ends(scenario for _, _, scenario in fixes), strict=True
        )
    ]
    schema = {"fix": pl.String, "stage": pl.Int32, "gain_ns": pl.Float64}
    rows.append(("missing_ranks", None, float(lacking.sum())))
    return by_rank_step + rest * is_latest, pl.DataFrame(rows, schema, orient="row")


def _ratio(wanted: Floats, own: Floats) -> Floats:
    """The factor that turns `own` into `wanted`; 1 where either is unknown."""
    return np.asarray(np.divide(wanted, own, np.ones(len(own)), where=(own > 0) & (wanted >= 0)))


def _mean(values: Floats, kinds: Ints) -> Floats:
    known = sum_by_id(~np.isnan(values), kinds)
    return np.where(known > 0, sum_by_id(np.nan_to_num(values), kinds) / known.clip(1), np.nan)
