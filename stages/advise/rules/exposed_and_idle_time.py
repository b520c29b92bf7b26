"""The rules `exposed_communication` and `device_idle`: all time in which nothing computes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat

from stages.advise.device_view import SPAN, DeviceView
from stages.advise.rule import (
    During,
    Finding,
    NotApplicable,
    NotChecked,
    Outcome,
    Reach,
    Rule,
    RuleOptions,
)
from stages.algorithms.arrays import filtered, is_known
from stages.algorithms.intervals import Intervals, bounds
from stages.model.tables.account import COMMUNICATION_STATES, OWN_STEP_TIME
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API, OPS

EXPOSED = "exposed_communication"
_LEAST_NAMED_SHARE = 0.1


class LostTimeOptions(RuleOptions):
    min_share: NonNegativeFloat = Field(
        0.1, description="Fires when all causes together take this share of the captured time."
    )
    min_cause_share: NonNegativeFloat = Field(0.01, description="A smaller cause is not listed.")


def exposed_communication(view: DeviceView, options: LostTimeOptions) -> Outcome:
    """Communication that no computing hides, as waiting and as transfer."""
    key = f"communication.{EXPOSED}"
    if not view.total("step_ns"):
        raise view.lacks("kernels")
    fused_ns = view.total("fused_ns")
    if not (view.exposed_ns or fused_ns or view[BREAKDOWN]["communication_ns"].sum()):
        raise NotApplicable(view.say("communication.collectives.none"))
    totals = {state: view.total(f"{state}_ns") for state in COMMUNICATION_STATES}
    if not view.has_timeline:
        return _from_totals(view, options, key, totals, "uncovered")
    found = []
    for state, values in _listed(view, options, totals):
        segments = view.segments(state)
        costs = by_collective(segments)
        is_theirs = pl.col("kernel_id").is_in(costs["kernel_id"].implode())
        collectives = view.rows(KERNELS, "kernel_id", "name", "op_id", *SPAN, where=is_theirs)
        instances = collectives.join(costs, "kernel_id", maintain_order="left")
        lost = Intervals.of(segments)
        found.append(
            view.finding(f"{key}.{state}", instances, values, during="uncovered", lost=lost)
        )
    if not found and fused_ns >= options.min_share * view.total("step_ns") and fused_ns:
        raise NotChecked(view.say("communication.collectives.fused"))
    return found


def by_collective(segments: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The `step` and `cost_ns` of each collective, by `kernel_id`, from its segments."""
    return segments.group_by(*keys, "kernel_id").agg(
        pl.col("step").min(), cost_ns=pl.col("duration_ns").sum()
    )


def device_idle(view: DeviceView, options: LostTimeOptions) -> Outcome:
    """Time in which the device ran nothing, by cause."""
    key = "scheduling.device_idle"
    if not view.total("step_ns"):
        raise view.lacks("kernels")
    if not view.has_timeline:
        totals = {"unexplained": view.total("idle_ns")}
        return _with_what_to_record(view, _from_totals(view, options, key, totals, "idle"))
    if view.total("idle_ns") < options.min_share * view.captured_ns:
        return None
    cause = pl.col("cause")
    is_launched = pl.col("kernel_id").is_in(view.unlaunched_ids).not_().fill_null(False)
    unknown = view.segments("idle", cause.is_null(), ~is_launched)
    is_first = unknown["start_ns"].to_numpy() < (view.busy.starts[0] if view.busy else 0)
    is_edge = ~is_known(unknown["kernel_id"]) | is_first
    causes = {
        "host": view.segments("idle", cause == "host"),
        "wait": view.segments("idle", cause == "stream"),
        "other": view.segments("idle", cause.is_null(), is_launched),
        "unexplained": filtered(unknown, ~is_edge),
        "step_edges": filtered(unknown, is_edge),
    }
    totals = {name: int(rows["duration_ns"].sum()) for name, rows in causes.items()}
    note = pl.struct("start_ns", "duration_ns").map_batches(partial(_host_work, view), pl.String)
    found = [
        view.finding(
            f"{key}.{name}",
            causes[name].with_columns(cost_ns="duration_ns"),
            values,
            during="idle",
            lost=Intervals.of(causes[name]),
            note=note if name in ("host", "step_edges") else None,
        )
        for name, values in _listed(view, options, totals)
    ]
    return _with_what_to_record(view, found)


def _with_what_to_record(view: DeviceView, found: list[Finding]) -> list[Finding]:
    advice = str(view.lacks("launches"))
    return [replace(one, advice=advice) if one.cause == "unexplained" else one for one in found]


def _host_work(view: DeviceView, gaps: pl.Series) -> pl.Series:
    """Say what the host did in each gap: the innermost op or call that fills half of the gap, or
    else the one that fills the most. Each gap is searched alone, so pass only a few."""
    starts, ends = bounds(gaps.struct.unnest())
    shortest_ns = min(ends - starts, default=0) * _LEAST_NAMED_SHARE
    columns = ("name", "start_ns", "duration_ns")
    is_long = pl.col("duration_ns") >= shortest_ns
    ops = view.rows(OPS, *columns, where=is_long & (pl.col("kind") != "step"))
    long = pl.concat([ops, view.rows(API, *columns, where=is_long)])
    begun, ended = bounds(long)
    notes = []
    for start, end in zip(starts, ends, strict=True):
        shares = (np.minimum(ended, end) - np.maximum(begun, start)) / (end - start)
        named = long.with_columns(share=shares).filter(shares >= _LEAST_NAMED_SHARE)
        best = named.bottom_k(1, by=[-pl.col("share").clip(0, 0.5), "duration_ns", "start_ns"])
        key = "scheduling.device_idle." + ("host_in" if best.height else "host_elsewhere")
        notes.append(view.say(key, name=best["name"].first(), share=best["share"].first()))
    return pl.Series(notes, dtype=pl.String)


def _from_totals(
    view: DeviceView, options: LostTimeOptions, key: str, totals: dict[str, int], during: During
) -> list[Finding]:
    estimate = view.say("advisor.estimate.reported")
    return [
        view.finding(
            f"{key}.{cause}", None, values, during=during, cost_ns=totals[cause], estimate=estimate
        )
        for cause, values in _listed(view, options, totals)
    ]


def _listed(
    view: DeviceView, options: LostTimeOptions, totals: dict[str, int]
) -> list[tuple[str, dict[str, float]]]:
    return listed_causes(totals, view.captured_ns, view[OWN_STEP_TIME].height, options)


def listed_causes(
    totals: Mapping[str, int], captured_ns: int, steps: int, options: LostTimeOptions
) -> list[tuple[str, dict[str, float]]]:
    """The causes that are large enough to report, each with the values for its messages."""
    total_ns = sum(totals.values())
    if total_ns < options.min_share * captured_ns:
        return []
    shared = {"total": total_ns / steps, "share": total_ns / captured_ns}
    return [
        (cause, {"part": part_ns / steps, **shared})
        for cause, part_ns in totals.items()
        if part_ns and part_ns >= options.min_cause_share * captured_ns
    ]


EXPOSED_COMMUNICATION = Rule(exposed_communication, (), LostTimeOptions, reach=Reach.SYMPTOM)
DEVICE_IDLE = Rule(device_idle, (API,), LostTimeOptions, reach=Reach.SYMPTOM)
