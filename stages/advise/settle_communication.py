"""Publishes `exposed_communication` for the devices whose time only other ranks could split."""

from collections.abc import Iterator

import polars as pl

from pipeline.context import RunContext
from pipeline.table import STREAMING, Scans, Tables
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.evidence import Row
from stages.advise.rule import priority_of, share_of
from stages.advise.rules.exposed_and_idle_time import EXPOSED, by_collective, listed_causes
from stages.model.mean_step import comparable_steps
from stages.model.messages import say
from stages.model.tables.account import COMMUNICATION_STATES, SEGMENTS, STEP_TIME
from stages.model.tables.advice import (
    CHECKS,
    EVIDENCE,
    FINDINGS,
    UNSETTLED_CHECKS,
    UNSETTLED_EVIDENCE,
    UNSETTLED_FINDINGS,
)
from stages.model.tables.communication import COLLECTIVES

NEEDS = (UNSETTLED_FINDINGS, UNSETTLED_EVIDENCE, UNSETTLED_CHECKS, STEP_TIME, SEGMENTS, COLLECTIVES)
_DEVICE = ["profile", "device"]
_FINDING = [*_DEVICE, "cause"]


def settle_communication(scans: Scans, options: AdvisorOptions, context: RunContext) -> Tables:
    """Give those devices' `findings`, `evidence` and `checks`, with the costs of `step_time`."""
    unsettled = scans[UNSETTLED_FINDINGS].collect(engine=STREAMING)
    checks = scans[UNSETTLED_CHECKS].collect(engine=STREAMING)
    if unsettled.is_empty() and checks.is_empty():
        return {table: table.empty() for table in (FINDINGS, EVIDENCE, CHECKS)}
    steps = comparable_steps(scans[STEP_TIME].collect(), *_DEVICE)
    times = steps.partition_by(_DEVICE, as_dict=True)
    alone = unsettled.partition_by(_DEVICE, as_dict=True)
    # A device that waits only inside fused kernels has found nothing by itself.
    fused = steps.filter(pl.col("fused_ns") > 0).join(
        checks, "profile", "semi", maintain_order="left"
    )
    rows = [
        row
        for device in dict.fromkeys([*alone, *fused.select(_DEVICE).rows()])
        for row in _settled(
            alone.get(device, unsettled.clear()), times[device], options, context.language
        )
    ]
    findings = pl.DataFrame(rows, schema=unsettled.schema)
    instances = _instances(scans, findings, steps)
    counts = instances.group_by(_FINDING).agg(count=pl.len().cast(pl.Int64))
    stacks = scans[UNSETTLED_EVIDENCE].select(*_DEVICE, "name", "start_ns", "call_stack")
    owner = [name for name in ("profile", "rank", "side") if name in findings]
    worst = (
        instances.with_columns(place=pl.int_range(1, pl.len() + 1).over(_FINDING))
        .filter(pl.col("place") <= options.instances)
        .join(
            stacks.unique([*_DEVICE, "name", "start_ns"]).collect(engine=STREAMING),
            [*_DEVICE, "name", "start_ns"],
            "left",
            maintain_order="left",
        )
    )
    worst = findings.select(*owner, "device", "rule", "cause").join(
        worst, _FINDING, maintain_order="left_right"
    )
    return {
        FINDINGS: findings.update(counts, on=_FINDING),
        EVIDENCE: worst.select(owner).hstack(EVIDENCE.conform(worst)),
        CHECKS: _settled_checks(checks, findings, steps),
    }


def _settled_checks(
    checks: pl.DataFrame, findings: pl.DataFrame, steps: pl.DataFrame
) -> pl.DataFrame:
    """Fused kernels stay unchecked unless the ranks of their job were seen to wait."""
    job = [name for name in ("side", "job") if name in steps]
    compared = steps.filter(
        pl.col("waiting_ns").sum().over(job) > 0, pl.len().over(*job, "step") > 1
    )
    is_found, is_compared = (
        pl.col("profile").is_in(rows["profile"].implode()) for rows in (findings, compared)
    )
    status = pl.col("status")
    settled = (
        pl.when(is_found | (status == "found"))
        .then(pl.lit("found"))
        .when(is_compared)
        .then(pl.lit("nothing_found"))
        .otherwise(status.cast(pl.String))
        .cast(CHECKS.schema["status"])
    )
    return checks.with_columns(status=settled, detail=pl.when(settled == status).then("detail"))


def _settled(
    own: pl.DataFrame, steps: pl.DataFrame, options: AdvisorOptions, language: str
) -> Iterator[Row]:
    """One device's findings. `own` are those that its profile made alone."""
    alone = {row["cause"]: row for row in own.to_dicts()}
    totals = {state: int(steps[f"{state}_ns"].sum()) for state in COMMUNICATION_STATES}
    captured_ns = int(steps["step_ns"].sum())
    owner = {name: steps[name][0] for name in ("profile", "rank", "side", "device") if name in own}
    for state, values in listed_causes(totals, captured_ns, steps.height, options.of(EXPOSED)):
        cost_ns, known = totals[state], alone.get(state) if state != "unsplit" else None
        # Other findings keep their claim on the known part, and share in the part that was split.
        known_ns, own_ns = (known["cost_ns"], known["own_cost_ns"]) if known else (0, 0)
        unsplit = alone.get("unsplit")
        own_share = unsplit["own_cost_ns"] / unsplit["cost_ns"] if unsplit else 1
        key = f"communication.{EXPOSED}"
        has_segments = "events" in steps["source"]
        estimate = f"{key}.{state}.estimate" if has_segments else "advisor.estimate.reported"
        share = share_of(cost_ns, captured_ns)
        row = owner | {
            "rule": EXPOSED,
            "part_of": (known or unsplit or {}).get("part_of"),
            "cause": state,
            "priority": priority_of(share),
            "cost_ns": cost_ns,
            "own_cost_ns": own_ns + round((cost_ns - known_ns) * own_share),
            "share": share,
            "steps": sorted(steps.filter(pl.col(f"{state}_ns") > 0)["step"].drop_nulls()),
            "title": say(f"{key}.{state}.title", language),
            "detail": say(f"{key}.{state}.detail", language, **values),
            "advice": say(f"{key}.{state}.advice", language),
            "estimate": say(estimate, language),
        }
        if known and (seen := known["sampled"]) and 2 * known_ns >= cost_ns:
            row |= {"detail": f"{row['detail']} {seen}", "advice": known["advice"], "sampled": seen}
        yield row


def _instances(scans: Scans, findings: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """The collectives that have time in each finding's state, the costliest first."""
    segments = (
        scans[SEGMENTS]
        .filter(pl.col("state").is_in(COMMUNICATION_STATES))
        .select(*_DEVICE, "step", "kernel_id", "duration_ns", cause="state")
        .join(findings.lazy(), _FINDING, "semi")
        .join(steps.lazy(), [*_DEVICE, "step"], "semi", nulls_equal=True)
        .collect(engine=STREAMING)
    )
    keys = [*_DEVICE, "kernel_id"]
    return (
        scans[COLLECTIVES]
        .select(*keys, pl.col("name").cast(pl.String), "start_ns", "duration_ns", "size_bytes")
        .join(by_collective(segments, *_FINDING).lazy(), keys)
        .collect(engine=STREAMING)
        .sort(-pl.col("cost_ns"), "start_ns", "kernel_id")
    )
