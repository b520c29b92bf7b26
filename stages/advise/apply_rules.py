"""Runs every rule on each device of a profile, and makes `findings`, `evidence` and `checks`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from pipeline.context import Context
from pipeline.errors import debugging, place_of
from pipeline.table import Table, Tables
from pipeline.windows import Large, Windows
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.catalogue import subject_of
from stages.advise.device_view import DeviceView, Sources
from stages.advise.evidence import EvidencePicker, Row
from stages.advise.large_table import LargeTable
from stages.advise.pricing import PricedFinding, assign_own_costs, price
from stages.advise.rule import (
    PRIORITIES,
    Finding,
    NotApplicable,
    NotChecked,
    NothingFound,
    Rule,
    Suspected,
    priority_of,
)
from stages.advise.rules.exposed_and_idle_time import EXPOSED
from stages.advise.sampled_causes import with_samples
from stages.algorithms.arrays import filled
from stages.algorithms.intervals import Intervals
from stages.model.steps import in_whole_steps, is_in_whole_step
from stages.model.tables.account import OWN_STEP_TIME
from stages.model.tables.advice import (
    CHECKS,
    EVIDENCE,
    FINDINGS,
    SUSPECTS,
    UNSETTLED_CHECKS,
    UNSETTLED_EVIDENCE,
    UNSETTLED_FINDINGS,
)
from stages.model.tables.device import KERNELS
from stages.model.tables.host import MEMORY
from stages.model.tables.platform import platform_of
from stages.model.tables.structure import STEP_LABELS

# A rule's status for a profile is the first of these that it has on any device.
_STATUSES = ("failed", "suspected", "found", "not_checked", "nothing_found", "not_applicable")


@dataclass
class RuleResult:
    """What one rule gave on one device. `status` and `detail` are those of `checks`."""

    status: str
    detail: str | None = None
    found: list[tuple[PricedFinding, Row, list[Row]]] = field(default_factory=list)
    """Each finding, with its row of `findings` and its rows of `evidence`."""
    suspected: Suspected | None = None


def advise(tables: Tables, options: AdvisorOptions, context: Context) -> Tables:
    """Find what wastes the step, how much time that costs, and what to do."""
    return _advise(in_whole_steps(tables), {}, options, context)


def advise_spilled(
    large: Large, small: Tables, options: AdvisorOptions, windows: Windows
) -> Tables:
    tables = {table: LargeTable(rows) for table, rows in large.items()}
    if (is_kept := is_in_whole_step(small[STEP_LABELS])) is not None:
        tables |= {t: rows.filter(is_kept) for t, rows in tables.items() if t is not MEMORY}
    return _advise(in_whole_steps(small), tables, options, windows.context)


def _advise(tables: Tables, large: Sources, options: AdvisorOptions, context: Context) -> Tables:
    views = _device_views({**tables, **large}, platform_of(tables), context)
    by_device = [_on_device(one, options, context) for one in views]
    findings: list[Row] = []
    evidence, checks, suspects = [], [], []
    for name, rule in options.all_rules().items():
        results = [one[name] for one in by_device if name in one]
        verdict = min(results, key=lambda r: _STATUSES.index(r.status), default=None)
        verdict = verdict or RuleResult("switched_off")
        if verdict.status != "suspected":
            subject = subject_of(name, rule, context.language)
            checks.append(
                {
                    "rule": name,
                    "status": verdict.status,
                    "subject": subject,
                    "detail": verdict.detail,
                }
            )
        if rule.on_host and results:
            results = [max(results, key=lambda r: [p.cost_ns or 0 for p, _, _ in r.found])]
        for result in results:
            suspects += [result.suspected.rows] if result.suspected else []
            for priced, row, instances in result.found:
                findings.append(
                    row | {"own_cost_ns": priced.own_cost_ns, "part_of": priced.part_of}
                )
                evidence += instances
    findings.sort(key=lambda row: (-(row["cost_ns"] or 0), PRIORITIES.index(row["priority"])))
    # Other ranks may split a device's `unsplit` or fused time, so the run publishes the finding.
    times = tables[OWN_STEP_TIME]
    is_open = filled(times["unsplit_ns"], 0) + filled(times["fused_ns"], 0) > 0
    open_devices = set(times["device"].filter(is_open))

    def is_unsettled(row: Row) -> bool:
        return row["rule"] == EXPOSED and row["device"] in open_devices

    def may_change(check: Row) -> bool:
        has_run = check["status"] in ("found", "nothing_found", "not_checked")
        return check["rule"] == EXPOSED and has_run and times["fused_ns"].sum() > 0

    return {
        **_parted(findings, is_unsettled, FINDINGS, UNSETTLED_FINDINGS),
        **_parted(evidence, is_unsettled, EVIDENCE, UNSETTLED_EVIDENCE),
        **_parted(checks, may_change, CHECKS, UNSETTLED_CHECKS),
        SUSPECTS: pl.concat(suspects) if suspects else SUSPECTS.empty(),
    }


def _parted(
    rows: list[Row], is_unsettled: Callable[[Row], bool], settled: Table, unsettled: Table
) -> Tables:
    parts: dict[Table, list[Row]] = {settled: [], unsettled: []}
    for row in rows:
        parts[unsettled if is_unsettled(row) else settled].append(row)
    return {
        table: pl.DataFrame(own, schema=table.schema) if own else table.empty()
        for table, own in parts.items()
    }


def _device_views(tables: Sources, platform: str, context: Context) -> Iterator[DeviceView]:
    """One view for each device. The stage cannot have device scope: a rule about the host is
    reported for one device only, and a profile with no device is checked too."""

    def device_columns(rows: pl.DataFrame | LargeTable) -> Iterator[pl.Series]:
        parts = [rows] if isinstance(rows, pl.DataFrame) else rows.frames(["device"])
        return (part["device"] for part in parts)

    def devices_in(*which: Table) -> set[int]:
        columns = (own for one in which if one in tables for own in device_columns(tables[one]))
        return {device for own in columns for device in own.unique() if device is not None}

    devices = sorted(devices_in(KERNELS, OWN_STEP_TIME) or devices_in(MEMORY))
    if not devices:
        yield DeviceView(tables, None, platform, context.language)

    def rows_of(frame: pl.DataFrame | LargeTable, device: int) -> pl.DataFrame | LargeTable:
        if "device" not in frame:
            return frame
        if len(devices) == 1:
            extremes = {one for own in device_columns(frame) for one in (own.min(), own.max())}
            if len(extremes - {None}) <= 1:
                return frame
        return frame.filter(pl.col("device") == device)

    for one in devices:
        own = {table: rows_of(frame, one) for table, frame in tables.items()}
        yield DeviceView(own, one, platform, context.language)


def _on_device(
    view: DeviceView, options: AdvisorOptions, context: Context
) -> dict[str, RuleResult]:
    evidence = EvidencePicker(view, options.instances)
    results = {}
    for name, rule in options.enabled().items():
        try:
            results[name] = _apply(name, rule, view, options, evidence)
        except NotChecked as reason:
            results[name] = RuleResult("not_checked", str(reason))
        except NotApplicable as reason:
            results[name] = RuleResult("not_applicable", str(reason))
        except (Exception, pl.exceptions.PanicException) as error:
            if debugging():
                raise
            # One rule, maybe a user's, must not end the rest.
            results[name] = _failure(name, rule, options.key_of(name), error, context)
    suspected = (one.suspected.lost for one in results.values() if one.suspected)
    taken = Intervals.merged(suspected)
    assign_own_costs(view, [p for one in results.values() for p, _, _ in one.found], taken)
    return results


def _apply(
    name: str, rule: Rule, view: DeviceView, options: AdvisorOptions, evidence: EvidencePicker
) -> RuleResult:
    if view.platform not in rule.platforms:
        raise NotApplicable(view.say("advisor.platform.other", this=view.platform.upper()))
    outcome = rule.check(view, options.of(name))
    if isinstance(outcome, Suspected):
        return RuleResult("suspected", suspected=outcome)
    if isinstance(outcome, NothingFound):
        return RuleResult("nothing_found", outcome.detail)
    findings = list(outcome) if isinstance(outcome, Iterable) else [outcome] if outcome else []
    if not all(isinstance(one, Finding) for one in findings):
        kind = type(outcome).__name__
        raise TypeError(f"a rule returns a Finding, a list of them or None, not this {kind}")
    if len({one.cause for one in findings}) < len(findings):
        raise ValueError("the findings of one rule must differ in their cause")
    priced = [price(view, name, rule.reach, one) for one in findings]
    found = [
        (one, with_samples(_row(view, one), one.lost, view, options), evidence.of(one))
        for one in priced
    ]
    for one in priced:
        # There may be one for each kernel, and the evidence has been picked.
        one.finding = replace(one.finding, instances=None)
    return RuleResult("found" if found else "nothing_found", found=found)


def _row(view: DeviceView, priced: PricedFinding) -> Row:
    finding, cost_ns = priced.finding, priced.cost_ns
    share = view.share(cost_ns) if cost_ns is not None and view.captured_ns else None
    estimate = finding.estimate or view.say(f"advisor.estimate.{finding.during or 'none'}")
    if priced.lost is not None and finding.during != "always" and not view.has_timeline:
        estimate += " " + view.say("advisor.estimate.no_timeline")
    if finding.priority not in (*PRIORITIES, None):
        raise ValueError(f"a priority is one of {', '.join(PRIORITIES)}, not {finding.priority!r}")
    instances = finding.instances
    return {
        "device": view.device,
        "rule": priced.rule,
        "cause": finding.cause,
        "priority": finding.priority or priority_of(share or 0),
        "cost_ns": cost_ns,
        "share": share,
        "count": finding.count or (None if instances is None else instances.height),
        "steps": _steps(view, instances),
        "title": finding.title,
        "detail": finding.detail,
        "advice": finding.advice,
        "estimate": estimate,
    }


def _steps(view: DeviceView, instances: pl.DataFrame | None) -> Sequence[int]:
    """The steps that have an instance, or all steps if the instances have no `step` column."""
    rows = instances if instances is not None and "step" in instances else view[OWN_STEP_TIME]
    return sorted(step for step in rows["step"].unique() if step is not None)


def _failure(name: str, rule: Rule, key: str, error: BaseException, context: Context) -> RuleResult:
    cause = f"{type(error).__name__}: {error} ({place_of(error, rule.check)})"
    context.problems.damage(
        context.profile.path,
        f"failed_rule:{name}",
        1,
        f"The advisor's rule '{name}' failed, so its findings are missing: {cause}. Report this "
        f"to its author, or switch it off with advisor.rules.{key}.enabled=false.",
    )
    return RuleResult("failed", cause)
