"""The cases that are replayed, and what each gains in each step."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Floats, Ints, occurrence
from stages.algorithms.group_ids import classes, low_median, median_of_others, most, total
from stages.cluster.hidden_waits import HiddenWaits
from stages.cluster.options import ClusterOptions
from stages.cluster.replay import Case, Replay
from stages.cluster.slow_transfers import Transit
from stages.cluster.step_batch import Batch, column

_MIN_STEP_SHARE = 0.001
"""A rank that is late by less is not worth a replay."""


@dataclass(frozen=True)
class Loads:
    """By lane, with NaN for unknown."""

    peers: Ints
    """The same for the lanes of one step and stage."""
    stage: Ints
    busy: Floats
    idle: Floats
    usual_busy: Floats
    """The median of its peers."""
    usual_idle: Floats
    stage_busy: Floats
    other_stages_busy: Floats
    """The median of the other stages."""
    balanced_busy: Floats
    """The mean of all stages."""
    link_excess: Floats


def loads_of(
    batch: Batch, peers: Ints, stages: Ints, hidden: HiddenWaits, transit: Transit
) -> Loads:
    lanes, stage = batch.lanes, stages[batch.lane_member]
    count = column(lanes, "collectives")
    # A step that the capture cut short is nobody's measure.
    whole = 2 * count > most(count, peers)
    has_kernels = lanes["has_kernels"].to_numpy()
    reported = lanes["computing_ns"].cast(pl.Float64).to_numpy()
    busy = np.where(whole, np.where(has_kernels, column(lanes, "busy_ns"), reported), np.nan)
    waited = np.bincount(batch.lane[hidden.op], hidden.wait, len(lanes))
    idle = np.where(whole & has_kernels, column(lanes, "idle_ns") - waited, np.nan)
    stage_busy = np.where(stage >= 0, low_median(busy, classes(batch.lane_step, stage)), np.nan)
    _, first, own = np.unique(
        classes(batch.lane_step, stage), return_index=True, return_inverse=True
    )
    mine = transit.culprit == batch.member
    return Loads(
        *(peers, stage, busy, idle, median_of_others(busy, peers), median_of_others(idle, peers)),
        stage_busy,
        median_of_others(stage_busy[first], batch.lane_step[first])[own],
        _mean(stage_busy[first], batch.lane_step[first])[own],
        np.bincount(batch.lane, transit.excess * mine, len(lanes)).astype(np.float64),
    )


def balanced(batch: Batch, loads: Loads, transit: Transit) -> Case:
    """The job with no fault at all."""
    return Case(
        _ratio(low_median(loads.stage_busy, batch.lane_step), loads.busy),
        _ratio(loads.usual_idle, loads.idle).clip(max=1),
        transit.time - transit.excess,
    )


def gains(
    batch: Batch, replay: Replay, loads: Loads, transit: Transit, options: ClusterOptions
) -> tuple[Floats, pl.DataFrame]:
    """The gain of each lane's rank alone; and that of each other `fix` and `stage`, in all."""
    same = np.ones(len(loads.busy))
    busy, idle = _ratio(loads.usual_busy, loads.busy), _ratio(loads.usual_idle, loads.idle)
    excess = np.nan_to_num(loads.busy * (1 - busy)) + np.nan_to_num(loads.idle * (1 - idle))
    busy, idle = (np.where(excess > 0, one, 1) for one in (busy, idle))
    share = (excess.clip(0) + loads.link_excess) / column(batch.lanes, "duration_ns").clip(1)
    order = np.argsort(-share, kind="stable")
    place = np.empty_like(order)
    place[order] = occurrence(batch.lane_step[order])
    place[(share < _MIN_STEP_SHARE) | (place >= options.replayed_ranks)] = -1

    def at_median(lanes: Flags) -> Case:
        fixed = np.zeros((len(batch.rank) + 1, batch.lane_step.max() + 1), bool)
        fixed[batch.lane_member[lanes], batch.lane_step[lanes]] = True
        time = transit.time - transit.excess * fixed[transit.culprit, batch.step]
        return Case(np.where(lanes, busy, 1), np.where(lanes, idle, 1), time)

    def other_fixes() -> Iterator[tuple[str, int | None, Case]]:
        yield "late_ranks", None, at_median(share >= options.min_step_share)
        even = (_ratio(_mean(own, loads.peers), own) for own in (loads.busy, loads.idle))
        yield "even_work", None, Case(next(even), next(even), transit.time)
        if transit.excess.any():
            yield "links", None, Case(same, same, transit.time - transit.excess)
        lighter = _ratio(loads.other_stages_busy, loads.stage_busy).clip(max=1)
        heavy = np.unique(loads.stage[lighter * (1 + options.min_stage_excess / 2) < 1]).tolist()
        for stage in heavy:
            yield (
                "stage",
                stage,
                Case(np.where(loads.stage == stage, lighter, 1), same, transit.time),
            )
        if heavy:
            spread = _ratio(loads.balanced_busy, loads.stage_busy)
            yield "balanced_stages", None, Case(spread, same, transit.time)

    # Steps do not depend on each other, so one case can fix another rank in each.
    fixes = list(other_fixes())
    places = range(place.max() + 1)
    (before,) = replay.step_ends([Case(same, same, transit.time)])
    by_place = [before - one for one in replay.step_ends(at_median(place == n) for n in places)]
    by_lane = np.array([*by_place, np.zeros_like(before)])[place, batch.lane_step]
    # The replay lacks the delay that went through missing ranks. The latest rank is taken to have
    # caused that too, up to its own excess.
    lacking = (replay.seen_ends - before).clip(0) * batch.has_gaps
    is_latest = (place == 0) & (share >= options.min_step_share)
    rest = np.clip(excess + loads.link_excess - by_lane, 0, lacking[batch.lane_step])
    rows = [
        (fix, stage, float((before - after).sum()))
        for (fix, stage, _), after in zip(
            fixes, replay.step_ends(case for _, _, case in fixes), strict=True
        )
    ]
    schema = {"fix": pl.String, "stage": pl.Int32, "gain_ns": pl.Float64}
    rows.append(("missing_ranks", None, float(lacking.sum())))
    return by_lane + rest * is_latest, pl.DataFrame(rows, schema, orient="row")


def _ratio(wanted: Floats, own: Floats) -> Floats:
    """1 where either is unknown."""
    return np.asarray(np.divide(wanted, own, np.ones(len(own)), where=(own > 0) & (wanted >= 0)))


def _mean(values: Floats, kinds: Ints) -> Floats:
    known = total(~np.isnan(values), kinds)
    return np.where(known > 0, total(np.nan_to_num(values), kinds) / known.clip(1), np.nan)
