"""The two ways in which a device does not compute, whatever other rules explain of them."""

import polars as pl
from pydantic import Field, NonNegativeFloat

from stages.advise.capture import END, Capture, stretches, without
from stages.advise.rule import During, Finding, NotApplicable, Outcome, Reach, Rule, RuleOptions
from stages.advise.rules.communication import NEEDS, with_times
from stages.analyze.intervals import Intervals
from stages.tables.analysis import BREAKDOWN, IDLE_GAPS
from stages.tables.communication import COLLECTIVE_TIMES
from stages.tables.host import STEPS

_START = pl.col("start_ns")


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
    taken, losses = Intervals.union([], []), {}
    for cause, rows in causes.items():
        # Where collectives overlap, the earlier cause has the time. A summary file may list
        # collectives that a trimmed timeline lacks, and those have none.
        losses[cause] = capture.busy & without(capture.lost(rows, "uncovered"), taken)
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
    gaps = capture[IDLE_GAPS]
    launched = _START + pl.col("host_ns").fill_null(0)
    released = launched + pl.col("wait_ns").fill_null(0)
    rest = "other" if capture.has_launches else "unexplained"
    outside = (
        without(Intervals.of(capture[STEPS]), capture.spans | Intervals.of(gaps))
        if capture[STEPS].height
        else Intervals.union([], [])
    )
    causes = {
        "host": gaps.filter(launched > _START).with_columns(lost_until_ns=launched),
        "wait": gaps.filter(released > launched).with_columns(
            lost_from_ns=launched, lost_until_ns=released
        ),
        rest: gaps.filter(released < END).with_columns(lost_from_ns=released),
        "step_edges": capture.moments(outside.starts, outside.ends),
    }
    losses = {cause: Intervals.union(*stretches(rows)) for cause, rows in causes.items()}
    return _by_cause(capture, options, key, causes, losses, "idle")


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
DEVICE_IDLE = Rule(device_idle, (IDLE_GAPS,), LostTimeOptions, reach=Reach.SYMPTOM)
