"""Merges the findings of each job's ranks and the cluster's verdict into one list, `advice`."""

from collections.abc import Sequence

import polars as pl

from pipeline.context import RunContext
from pipeline.table import STREAMING, Scans, Tables
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.cluster_verdicts import RULE, Verdict, cluster_verdicts
from stages.advise.evidence import Row
from stages.advise.explain_across_ranks import explain_across_ranks
from stages.advise.job_wording import with_job_wording
from stages.advise.kernel_gain_limit import limit_kernel_gains
from stages.advise.order_advice import order_advice
from stages.advise.rule import PRIORITIES
from stages.advise.rules.exposed_and_idle_time import EXPOSED
from stages.advise.terminal_list import terminal_list
from stages.model.mean_step import comparable_steps, mean_steps
from stages.model.tables.account import COMMUNICATION_COLUMNS, COMMUNICATION_STATES, STEP_TIME
from stages.model.tables.advice import ADVICE, CHECKS, EVIDENCE, FINDINGS
from stages.model.tables.cluster import JOBS
from stages.model.tables.critical_path import REPLAY_GAINS

_DEVICE = ["profile", "device"]
_IN_STEP = 1.1
"""A device keeps in step with its job if its steps are at most this many times the job's mean."""


def merge_findings(scans: Scans, options: AdvisorOptions, context: RunContext) -> Tables:
    step_time = scans[STEP_TIME].collect()
    devices = _devices(comparable_steps(step_time, *_DEVICE))
    findings = _with_jobs(scans[FINDINGS].collect(engine=STREAMING), devices)
    # The two sides of a comparison number their jobs apart, and the cluster's tables do not.
    has_cluster = JOBS in scans and "side" not in findings
    jobs = {row["job"]: row for row in scans[JOBS].collect().to_dicts()} if has_cluster else {}
    verdicts = list(cluster_verdicts(scans, findings, devices, context)) if jobs else []
    rows = _merged(explain_across_ranks(findings, verdicts))
    if REPLAY_GAINS in scans:
        rows = limit_kernel_gains(rows, scans[REPLAY_GAINS].collect(), step_time, context.language)
    for row in rows:
        if row["in_account_ns"] is not None:
            row |= _sharers(row, devices, options.of(EXPOSED).min_cause_share)
    rows = [with_job_wording(row, jobs.get(row["job"]), context.language) for row in rows]
    advice = order_advice([one.row | {"unit": f"job {one.row['job']}"} for one in verdicts], rows)
    checks = scans[CHECKS].select("rule", "status").unique().collect()
    names = {number: job["name"] for number, job in jobs.items()}
    context.notices.append(terminal_list(advice, checks, names, options.shown, context))
    return {ADVICE: advice, EVIDENCE: _evidence(verdicts, options.instances)}


def _devices(step_time: pl.DataFrame) -> pl.DataFrame:
    """A row for each device, with its `job`, its steps and its means per step. The columns that
    begin with `job_` have the job's mean step, and the count of all its devices' steps."""
    job = [name for name in ("side", "job") if name in step_time]
    figures = pl.col("step_ns", *COMMUNICATION_COLUMNS)
    means = mean_steps(step_time, *job).select(*job, figures.name.prefix("job_"))
    return (
        step_time.group_by(*_DEVICE, *job)
        .agg(
            pl.col("step_ns", "computing_ns", *COMMUNICATION_COLUMNS).mean(),
            own_rank=pl.col("rank").first(),
            steps=pl.col("step").sort(),
            step_count=pl.len().cast(pl.Int64),
            has_kernels=(pl.col("source") == "events").any(),
        )
        .with_columns(job_step_count=pl.col("step_count").sum().over(job))
        .join(means, job, "left", nulls_equal=True)
    )


def _with_jobs(findings: pl.DataFrame, devices: pl.DataFrame) -> pl.DataFrame:
    """Add the columns of `devices`, each finding's `id`, and the `unit` that it is merged within:
    its job, or for a profile with no device time, the other such ranks."""
    columns = devices.select(*_DEVICE, "job", "step_count", "step_ns", "^job_.*$")
    rule, cause, profile = (pl.col(name).cast(pl.String) for name in ("rule", "cause", "profile"))
    unit = pl.coalesce(
        pl.format("job {}", "job"),
        pl.when(pl.col("rank").is_null()).then(profile).otherwise(pl.lit("ranks")),
    )
    return findings.join(columns, _DEVICE, "left").with_columns(
        id=pl.concat_str(rule, pl.when(cause != "").then(cause), separator="/", ignore_nulls=True),
        unit=pl.format("{} {}", "side", unit) if "side" in findings else unit,
    )


def _merged(findings: pl.DataFrame) -> list[Row]:
    """One row for each job, rule and cause, with the figures and words of the worst device."""
    urgency = pl.col("priority").cast(pl.String).cast(pl.Enum(PRIORITIES))
    costs = (-pl.col(name).fill_null(0) for name in ("cost_ns", "own_cost_ns"))
    # All ranks take part in communication, so its gain starts from the job's mean step.
    in_account = pl.coalesce(
        pl.when(id=f"{EXPOSED}/{state}").then(f"job_{state}_ns") for state in COMMUNICATION_STATES
    )
    gain = pl.coalesce(
        (in_account - pl.col("explained_ns") / pl.col("job_step_count")).clip(0),
        pl.col("own_cost_ns") / pl.col("step_count"),
    )
    # A device with far longer steps could lose more than the job's whole step. It gains its share.
    step = pl.max_horizontal(pl.coalesce("job_step_ns", "step_ns"), 1)
    is_longer = in_account.is_null() & (pl.col("step_ns") > _IN_STEP * pl.col("job_step_ns"))
    gain = pl.when(is_longer).then(gain * step / pl.col("step_ns")).otherwise(gain)
    return (
        findings.sort(*costs, urgency, pl.col("profile").cast(pl.String), "device")
        .group_by("unit", "id", maintain_order=True)
        .agg(
            pl.exclude("priority", "steps").first(),
            explained_ns=(pl.col("cost_ns") - pl.col("own_cost_ns")).sum(),
            priority=urgency.min().cast(pl.String),
            mean_cost_ns=pl.col("cost_ns").mean().round().cast(pl.Int64),
            profile_count=pl.col("profile").n_unique(),
            ranks=pl.col("rank").drop_nulls().unique().sort(),
            steps=pl.col("steps").list.explode().drop_nulls().unique().sort(),
        )
        .with_columns(
            gain_ns=gain.round().cast(pl.Int64),
            gain_share=(gain / step).clip(0, 1),
            in_account_ns=in_account,
        )
        .to_dicts()
    )


def _sharers(row: Row, devices: pl.DataFrame, least_share: float) -> Row:
    """The `ranks` and `profile_count` of an entry on exposed communication.

    Its gain is the job's mean, so a rank that adds to that mean is listed even if it has no finding
    of its own.
    """
    time = pl.col(f"{row['cause']}_ns")
    in_job = (pl.col(name).eq_missing(row[name]) for name in ("side", "job") if name in devices)
    sharers = devices.filter(time > 0, time >= least_share * pl.col("step_ns"), *in_job)
    return {
        "ranks": sorted({*row["ranks"], *sharers["own_rank"].drop_nulls()}),
        "profile_count": max(row["profile_count"], sharers["profile"].n_unique()),
    }


def _evidence(verdicts: Sequence[Verdict], limit: int) -> pl.DataFrame:
    key = ("profile", "rank", "device", "cause")
    rows = [
        one | {name: verdict.row[name] for name in key} | {"rule": RULE, "place": place}
        for verdict in verdicts
        for place, one in enumerate(verdict.evidence[:limit], 1)
    ]
    owner = {name: ADVICE.schema[name] for name in ("profile", "rank")}
    return pl.DataFrame(rows, schema={**owner, **EVIDENCE.schema})
