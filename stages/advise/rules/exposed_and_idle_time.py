"""The rules `exposed_communication` and `device_idle`: all time in which nothing computes."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat

from stages.advise.device_view import DeviceView
from stages.advise.instances import wasted_bounds
from stages.advise.rule import During, Finding, NotApplicable, Outcome, Reach, Rule, RuleOptions
from stages.advise.rules.link_use import NEEDS, with_times
from stages.algorithms.intervals import END, Intervals, bounds
from stages.model.steps import step_at
from stages.model.tables.analysis import BREAKDOWN, IDLE_GAPS
from stages.model.tables.communication import COLLECTIVE_TIMES
from stages.model.tables.host import API, OPS, STEPS

_START = pl.col("start_ns")
_LEAST_NAMED_SHARE = 0.1


class LostTimeOptions(RuleOptions):
    min_share: NonNegativeFloat = Field(
        0.1, description="Fires when all causes together take this share of the captured time."
    )
    min_cause_share: NonNegativeFloat = Field(0.01, description="A smaller cause is not listed.")


def exposed_communication(view: DeviceView, options: LostTimeOptions) -> Outcome:
    """Communication that no computing hides, as waiting and as transfer."""
    key = "communication.exposed_communication"
    if not view.has_timeline:
        if not _reported(view, "communication_ns"):
            raise NotApplicable(view.say("communication.collectives.none"))
        exposed_ns, transit = view.total("not_overlapped_ns"), view[COLLECTIVE_TIMES]["transit_ns"]
        transfer_ns = min(int(transit.sum()), exposed_ns)
        totals = {"waiting": exposed_ns - transfer_ns, "transfer": transfer_ns}
        totals = totals if transit.count() else {"unsplit": exposed_ns}
        return _from_totals(view, options, key, totals, "uncovered")
    collectives = with_times(view)
    # A rank can move data only once its peers have come, so the transfer ends the collective.
    turn = END - pl.col("transit_ns").clip(0, pl.col("duration_ns"))
    split = collectives.drop_nulls("transit_ns")
    causes = {
        "transfer": split.with_columns(lost_from_ns=turn).filter(turn < END),
        "waiting": split.with_columns(lost_until_ns=turn).filter(turn > _START),
        "unsplit": collectives.filter(pl.col("transit_ns").is_null()),
    }
    taken, losses = Intervals.empty(), {}
    for cause, rows in causes.items():
        # Where collectives overlap, the time goes to the cause listed first. A summary file may
        # list collectives that a trimmed timeline lacks; those cost nothing.
        losses[cause] = view.busy & (view.lost(rows, "uncovered") - taken)
        taken |= losses[cause]
    return _by_cause(view, options, key, causes, losses, "uncovered")


def device_idle(view: DeviceView, options: LostTimeOptions) -> Outcome:
    """Time in which the device ran nothing, by cause."""
    key = "scheduling.device_idle"
    if not view.has_timeline:
        free_ns = _reported(view, "free_ns")
        totals = {"unexplained": free_ns, "step_edges": view.total("preparing_ns")}
        return _from_totals(view, options, key, totals, "idle")
    lead_ins, edges = _outside_the_kernels(view)
    gaps = pl.concat([lead_ins, view[IDLE_GAPS].select(lead_ins.columns)])
    gaps = gaps.with_columns(pl.col("duration_ns") - view.unselected.covered(*bounds(gaps)))
    launched = pl.min_horizontal(_START + pl.col("host_ns").fill_null(0), END)
    released = pl.min_horizontal(launched + pl.col("wait_ns").fill_null(0), END)
    rest = "other" if view.has_launches else "unexplained"
    late = gaps.filter(launched > _START).with_columns(lost_until_ns=launched)
    # `idle_gaps` gives a gap between two steps to the first, but the host was late in the second.
    launching_step = step_at(late["lost_until_ns"], view[STEPS])
    causes = {
        "host": late.with_columns(step=pl.coalesce(launching_step, "step")),
        "wait": gaps.filter(released > launched).with_columns(
            lost_from_ns=launched, lost_until_ns=released
        ),
        rest: gaps.filter(released < END).with_columns(lost_from_ns=released),
        "step_edges": edges,
    }
    losses = {cause: Intervals.union(*wasted_bounds(rows)) for cause, rows in causes.items()}
    causes = {cause: _costed(rows) for cause, rows in causes.items()}
    note = pl.struct("^.*_ns$").map_batches(partial(_host_work, view), pl.String)
    return [
        replace(one, note=note) if one.cause in ("host", "step_edges") else one
        for one in _by_cause(view, options, key, causes, losses, "idle")
    ]


def _costed(gaps: pl.DataFrame) -> pl.DataFrame:
    """Add `cost_ns`. A gap is idle throughout, so its cost needs no look at the kernels."""
    starts, ends = wasted_bounds(gaps)
    return gaps.with_columns(cost_ns=ends - starts)


def _outside_the_kernels(view: DeviceView) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The steps' idle time before the first kernel and after the last, which `idle_gaps` lacks.

    Returns the gaps that end at a kernel with a known launch time, and then the other gaps.
    """
    outside = Intervals.of(view[STEPS])
    if outside:
        outside = outside - view.spans - Intervals.of(view[IDLE_GAPS])
    rows = view.gap_instances(outside.starts, outside.ends)
    rows = view.with_kernels(rows, "launch_ns", next_ns="start_ns").with_columns(
        host_ns=pl.when(pl.col("next_ns") == END).then(
            (pl.col("launch_ns") - _START).clip(0, pl.col("duration_ns"))
        ),
        wait_ns=pl.lit(0, pl.Int64),
    )
    rows, known = rows.drop("launch_ns", "next_ns"), pl.col("host_ns").is_not_null()
    return rows.filter(known), rows.filter(~known)


def _host_work(view: DeviceView, gaps: pl.Series) -> pl.Series:
    """Say what the host did in each gap: the innermost op or call that fills half of the gap, or
    else the one that fills the most. Each gap is searched alone, so pass only a few."""
    starts, ends = wasted_bounds(gaps.struct.unnest())
    shortest_ns = min(ends - starts, default=0) * _LEAST_NAMED_SHARE
    columns = ("name", "start_ns", "duration_ns")
    ops = view[OPS].select("kind", *columns).filter(pl.col("kind") != "step")
    long = pl.concat(
        rows.select(columns).filter(pl.col("duration_ns") >= shortest_ns)
        for rows in (ops, view[API])
    )
    begun, ended = bounds(long)
    notes = []
    for start, end in zip(starts, ends, strict=True):
        shares = (np.minimum(ended, end) - np.maximum(begun, start)) / (end - start)
        named = long.with_columns(share=shares).filter(shares >= _LEAST_NAMED_SHARE)
        best = named.bottom_k(1, by=[-pl.col("share").clip(0, 0.5), "duration_ns", "start_ns"])
        key = "scheduling.device_idle." + ("host_in" if best.height else "host_elsewhere")
        notes.append(view.say(key, name=best["name"].first(), share=best["share"].first()))
    return pl.Series(notes, dtype=pl.String)


def _reported(view: DeviceView, column: str) -> int:
    if view[BREAKDOWN].is_empty() or not view.captured_ns:
        raise view.lacks("kernels")
    return view.total(column)


def _by_cause(
    view: DeviceView,
    options: LostTimeOptions,
    key: str,
    causes: dict[str, pl.DataFrame],
    losses: dict[str, Intervals],
    during: During,
) -> list[Finding]:
    totals = {cause: lost.length for cause, lost in losses.items()}
    return [
        view.finding(f"{key}.{cause}", causes[cause], values, during=during, lost=losses[cause])
        for cause, values in _listed(view, options, totals)
    ]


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
    """The causes that are large enough to report, each with the values for its messages."""
    total_ns = sum(totals.values())
    if view.share(total_ns) < options.min_share:
        return []
    return [
        (cause, {"part": part_ns, "total": total_ns, "share": view.share(total_ns)})
        for cause, part_ns in totals.items()
        if part_ns and view.share(part_ns) >= options.min_cause_share
    ]


EXPOSED_COMMUNICATION = Rule(exposed_communication, NEEDS, LostTimeOptions, reach=Reach.SYMPTOM)
DEVICE_IDLE = Rule(device_idle, (IDLE_GAPS, API), LostTimeOptions, reach=Reach.SYMPTOM)
