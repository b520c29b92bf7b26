"""The two ways in which a device does not compute, whatever other rules explain of them."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat

from stages.advise.device_view import Capture
from stages.advise.instances import stretches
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


def exposed_communication(capture: Capture, options: LostTimeOptions) -> Outcome:
    """Communication that no computing hides, as waiting and as transfer."""
    key = "communication.exposed_communication"
    if not capture.timed:
        if not _reported(capture, "communication_ns"):
            raise NotApplicable(capture.say("communication.collectives.none"))
        exposed_ns, transit = (
            capture.total("not_overlapped_ns"),
            capture[COLLECTIVE_TIMES]["transit_ns"],
        )
        transfer_ns = min(int(transit.sum()), exposed_ns)
        totals = {"waiting": exposed_ns - transfer_ns, "transfer": transfer_ns}
        known = transit.null_count() < len(transit)
        return _from_totals(
            capture, options, key, totals if known else {"unsplit": exposed_ns}, "uncovered"
        )
    collectives = with_times(capture)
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
        # Where collectives overlap, the earlier cause has the time. A summary file may list
        # collectives that a trimmed timeline lacks, and those have none.
        losses[cause] = capture.busy & (capture.lost(rows, "uncovered") - taken)
        taken |= losses[cause]
    return _by_cause(capture, options, key, causes, losses, "uncovered")


def device_idle(capture: Capture, options: LostTimeOptions) -> Outcome:
    """Time in which the device ran nothing, by cause."""
    key = "scheduling.device_idle"
    if not capture.timed:
        totals = {
            "unexplained": _reported(capture, "free_ns"),
            "step_edges": capture.total("preparing_ns"),
        }
        return _from_totals(capture, options, key, totals, "idle")
    lead_ins, edges = _outside_the_kernels(capture)
    gaps = pl.concat([lead_ins, capture[IDLE_GAPS].select(lead_ins.columns)])
    gaps = gaps.with_columns(pl.col("duration_ns") - capture.left_out.covered(*bounds(gaps)))
    launched = pl.min_horizontal(_START + pl.col("host_ns").fill_null(0), END)
    released = pl.min_horizontal(launched + pl.col("wait_ns").fill_null(0), END)
    rest = "other" if capture.has_launches else "unexplained"
    late = gaps.filter(launched > _START).with_columns(lost_until_ns=launched)
    # `idle_gaps` gives a gap between two steps to the first, but the host was late in the second.
    launching_step = step_at(late["lost_until_ns"], capture[STEPS])
    causes = {
        "host": late.with_columns(step=pl.coalesce(launching_step, "step")),
        "wait": gaps.filter(released > launched).with_columns(
            lost_from_ns=launched, lost_until_ns=released
        ),
        rest: gaps.filter(released < END).with_columns(lost_from_ns=released),
        "step_edges": edges,
    }
    losses = {cause: Intervals.union(*stretches(rows)) for cause, rows in causes.items()}
    causes = {cause: _costed(rows) for cause, rows in causes.items()}
    note = pl.struct("^.*_ns$").map_batches(partial(_host_work, capture), pl.String)
    return [
        replace(one, note=note) if one.cause in ("host", "step_edges") else one
        for one in _by_cause(capture, options, key, causes, losses, "idle")
    ]


def _costed(gaps: pl.DataFrame) -> pl.DataFrame:
    """All of an idle stretch is lost, which spares the evidence a search of the timeline."""
    starts, ends = stretches(gaps)
    return gaps.with_columns(cost_ns=ends - starts)


def _outside_the_kernels(capture: Capture) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The steps' time before the first kernel and after the last, which is in no idle gap.

    First what a kernel with a known launch ends, as rows like the gaps'. Then the rest.
    """
    outside = Intervals.of(capture[STEPS])
    if outside:
        outside = outside - capture.spans - Intervals.of(capture[IDLE_GAPS])
    rows = capture.moments(outside.starts, outside.ends)
    rows = capture.with_kernels(rows, "launch_ns", next_ns="start_ns").with_columns(
        host_ns=pl.when(pl.col("next_ns") == END).then(
            (pl.col("launch_ns") - _START).clip(0, pl.col("duration_ns"))
        ),
        wait_ns=pl.lit(0, pl.Int64),
    )
    rows, known = rows.drop("launch_ns", "next_ns"), pl.col("host_ns").is_not_null()
    return rows.filter(known), rows.filter(~known)


def _host_work(capture: Capture, gaps: pl.Series) -> pl.Series:
    """For each of a few gaps, the innermost op or call that fills half of it, else the longest."""
    starts, ends = stretches(gaps.struct.unnest())
    shortest_ns = min(ends - starts, default=0) * _LEAST_NAMED_SHARE
    columns = ("name", "start_ns", "duration_ns")
    ops = capture[OPS].select("kind", *columns).filter(pl.col("kind") != "step")
    long = pl.concat(
        rows.select(columns).filter(pl.col("duration_ns") >= shortest_ns)
        for rows in (ops, capture[API])
    )
    begun, ended = bounds(long)
    notes = []
    for start, end in zip(starts, ends, strict=True):
        shares = (np.minimum(ended, end) - np.maximum(begun, start)) / (end - start)
        named = long.with_columns(share=shares).filter(shares >= _LEAST_NAMED_SHARE)
        best = named.bottom_k(1, by=[-pl.col("share").clip(0, 0.5), "duration_ns", "start_ns"])
        key = "scheduling.device_idle." + ("host_in" if best.height else "host_elsewhere")
        notes.append(capture.say(key, name=best["name"].first(), share=best["share"].first()))
    return pl.Series(notes, dtype=pl.String)


def _reported(capture: Capture, column: str) -> int:
    if capture[BREAKDOWN].is_empty() or not capture.captured_ns:
        raise capture.lacks("kernels")
    return capture.total(column)


def _by_cause(
    capture: Capture,
    options: LostTimeOptions,
    key: str,
    causes: dict[str, pl.DataFrame],
    losses: dict[str, Intervals],
    during: During,
) -> list[Finding]:
    totals = {cause: lost.length for cause, lost in losses.items()}
    return [
        capture.finding(f"{key}.{cause}", causes[cause], values, during=during, lost=losses[cause])
        for cause, values in _listed(capture, options, totals)
    ]


def _from_totals(
    capture: Capture, options: LostTimeOptions, key: str, totals: dict[str, int], during: During
) -> list[Finding]:
    estimate = capture.say("advisor.estimate.reported")
    return [
        capture.finding(
            f"{key}.{cause}", None, values, during=during, cost_ns=totals[cause], estimate=estimate
        )
        for cause, values in _listed(capture, options, totals)
    ]


def _listed(
    capture: Capture, options: LostTimeOptions, totals: dict[str, int]
) -> list[tuple[str, dict[str, float]]]:
    """The causes to report, each with the figures for its words."""
    total_ns = sum(totals.values())
    if capture.share(total_ns) < options.min_share:
        return []
    return [
        (cause, {"part": part_ns, "total": total_ns, "share": capture.share(total_ns)})
        for cause, part_ns in totals.items()
        if part_ns and capture.share(part_ns) >= options.min_cause_share
    ]


EXPOSED_COMMUNICATION = Rule(exposed_communication, NEEDS, LostTimeOptions, reach=Reach.SYMPTOM)
DEVICE_IDLE = Rule(device_idle, (IDLE_GAPS, API), LostTimeOptions, reach=Reach.SYMPTOM)
