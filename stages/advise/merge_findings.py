"""Merges the findings of each job's ranks and the cluster's verdict into one list, `advice`."""

from collections.abc import Sequence

import polars as pl

from pipeline.context import RunContext
from pipeline.table import STREAMING, Scans, Tables
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.catalogue import RULES
from stages.advise.cluster_verdicts import RULE, Verdict, cluster_verdicts
from stages.advise.evidence import Row
from stages.advise.explain_across_ranks import explain_across_ranks
from stages.advise.kernel_gain_limit import limit_kernel_gains
from stages.advise.pricing import finding_id
from stages.advise.rule import PRIORITIES, Reach, priority_of
from stages.advise.rules.exposed_and_idle_time import EXPOSED
from stages.advise.terminal_list import terminal_list
from stages.model.mean_step import comparable_steps, mean_steps
from stages.model.messages import say
from stages.model.tables.account import COMMUNICATION_COLUMNS, COMMUNICATION_STATES, STEP_TIME
from stages.model.tables.advice import ADVICE, CHECKS, EVIDENCE, FINDINGS
from stages.model.tables.cluster import JOBS
from stages.model.tables.critical_path import REPLAY_GAINS
from stages.model.whole_job import is_whole_job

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
        more = _advice_from_the_job(row, jobs.get(row["job"]))
        row["advice"] = " ".join([row["advice"], *(say(key, context.language) for key in more)])
        row["detail"] = row["detail"] and _placed_detail(row, context.language)
    advice = _ordered([one.row | {"unit": f"job {one.row['job']}"} for one in verdicts], rows)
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


def _placed_detail(row: Row, language: str) -> str:
    """The worst device's detail, with its rank and with how its figures relate to the gain."""
    detail = str(row["detail"])
    is_of_job = row["in_account_ns"] is not None and row["job_step_count"] > row["step_count"]
    if row["rank"] is not None and (row["profile_count"] > 1 or is_of_job):
        detail = say("advisor.on_rank", language, **row)
    if is_of_job:
        mean, explained = row["in_account_ns"], row["in_account_ns"] - row["gain_ns"]
        key = f"advisor.in_mean_step.{'part' if explained else 'whole'}"
        return f"{say(key, language, mean=mean, explained=explained)} {detail}"
    if _is_symptom(row["rule"]) and (row["own_cost_ns"] or 0) < (row["cost_ns"] or 0):
        return f"{detail} {say('advisor.gain_leaves_out', language)}"
    return detail


def _advice_from_the_job(row: Row, job: Row | None) -> list[str]:
    """The keys of the sentences that depend on which ranks have a profile."""
    is_whole = job is not None and is_whole_job(job)
    if row["id"] == f"{EXPOSED}/waiting":
        if job is None:
            names = ["no_cluster"]
        else:
            names = ["pipeline"] if (job["stage_count"] or 0) > 1 else []
            if is_whole is False or job["rank_count"] == 1:
                names.append("some_missing")
            else:
                names = [*(names or ["all_there"]), *([] if is_whole else ["size_unknown"])]
        return [f"communication.{EXPOSED}.waiting.{name}" for name in names]
    if row["id"] in (f"{EXPOSED}/unsplit", "retransmission") and job and not is_whole:
        return [f"communication.{row['id'].replace('/', '.')}.some_missing"]
    return []


def _ordered(verdicts: list[Row], rows: list[Row]) -> pl.DataFrame:
    """Fold symptoms under their causes, and number the rows."""
    by_id = {(row["unit"], finding_id(row["rule"], row["cause"])): row for row in verdicts + rows}
    for row in rows:
        if row["gain_share"] is not None and _is_symptom(row["rule"]):
            row["priority"] = priority_of(row["gain_share"])
        cause = by_id.get((row["unit"], row["part_of"])) if _is_explained(row) else None
        # Two findings can each explain the other, on different devices.
        if cause and _root(cause) is not row:
            row["under"] = cause

    def order(row: Row) -> tuple[object, ...]:
        gains = (-(row[name] or 0) for name in ("gain_share", "own_cost_ns"))
        return ("under" in row, *gains, PRIORITIES.index(row["priority"]), row["id"], row["unit"])

    listed = [*verdicts, *sorted(rows, key=order)]
    for number, row in enumerate(listed, 1):
        row["fix_order"] = number
        if "under" in row:
            row |= {
                "gain_ns": None,
                "gain_share": None,
                "folded_under": _root(row).get("fix_order"),
            }
    listed.sort(key=lambda row: (-(row["cost_ns"] or 0), row["fix_order"]))
    return pl.DataFrame(
        [
            {name: row.get(name) for name in ADVICE.schema} | {"place": place}
            for place, row in enumerate(listed, 1)
        ],
        schema=ADVICE.schema,
    )


def _is_symptom(rule: str) -> bool:
    return rule in RULES and RULES[rule].reach != Reach.CAUSE


def _is_explained(row: Row) -> bool:
    """Whether others have most of its cost, and what is left has a low priority."""
    is_mostly = 2 * (row["own_cost_ns"] or 0) < (row["cost_ns"] or 0)
    return is_mostly and priority_of(row["gain_share"] or 0) == "low"


def _root(row: Row) -> Row:
    while "under" in row:
        row = row["under"]
    return row


def _evidence(verdicts: Sequence[Verdict], limit: int) -> pl.DataFrame:
    key = ("profile", "rank", "device", "cause")
    rows = [
        one | {name: verdict.row[name] for name in key} | {"rule": RULE, "place": place}
        for verdict in verdicts
        for place, one in enumerate(verdict.evidence[:limit], 1)
    ]
    owner = {name: ADVICE.schema[name] for name in ("profile", "rank")}
    return pl.DataFrame(rows, schema={**owner, **EVIDENCE.schema})
