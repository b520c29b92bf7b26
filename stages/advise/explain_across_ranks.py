"""Takes from a finding's own cost what another rank, or the cluster's verdict, explains."""

from collections.abc import Sequence

import polars as pl

from pipeline.table import TEXT
from stages.advise.beyond_peers import ON_LINKS
from stages.advise.cluster_verdicts import RULE, Verdict
from stages.advise.pricing import finding_id
from stages.advise.rules.exposed_and_idle_time import EXPOSED

_OWN = pl.col("own_cost_ns")
_STEPS = pl.col("step_count")
_WAITS = (pl.col("rule") == EXPOSED) & (pl.col("cause") != "transfer")
_UNEVEN = ("overloaded_stage", "uneven_work", "popular_expert")
"""Causes whose fix moves work between ranks, and removes none."""


def explain_across_ranks(findings: pl.DataFrame, verdicts: Sequence[Verdict]) -> pl.DataFrame:
    """`findings` with a lower `own_cost_ns` where that is due, and `part_of` naming the reason."""
    findings = _less_waiting(findings, verdicts)
    for verdict in verdicts:
        name = pl.lit(finding_id(RULE, verdict.row["cause"]))
        if verdict.row["cause"] == "slow_link":
            # A slow link slows the transfers of its whole group.
            theirs = ON_LINKS & (pl.col("job") == verdict.row["job"])
            findings = _lowered(findings, theirs, _OWN - verdict.row["gain_ns"] * _STEPS, name)
        for one in [] if verdict.why is None else verdict.why.to_dicts():
            same = (pl.col("rule") == one["rule"]) & (pl.col("cause") == one["cause"])
            theirs = same & pl.col("profile").is_in(verdict.profiles)
            findings = _lowered(findings, theirs, one["usual_ns"] * _STEPS, name)
    return findings


def _less_waiting(findings: pl.DataFrame, verdicts: Sequence[Verdict]) -> pl.DataFrame:
    """Take out of each finding of waiting the time that the job's other findings explain.

    If another device of the job loses 30 ms more to other causes, this device waits 30 ms for it.
    The same holds for the time that the cluster's causes cost a step.

    Evening out work leaves the mean computing as it is, so all of its gain comes out of the job's
    mean waiting. Each device has a part in proportion to its own waiting.
    """
    other_cost = pl.when(~_WAITS).then(_OWN).fill_null(0)
    findings = findings.with_columns(lost_ns=other_cost.sum().over("profile", "device"))
    by_devices = (pl.col("lost_ns").max().over("unit") - pl.col("lost_ns")).alias("explained_ns")
    largest = pl.col("id").sort_by("lost_ns", other_cost, "id").last().over("unit")
    findings = findings.with_columns(by_devices, reason=largest)
    for job in dict.fromkeys(one.row["job"] for one in verdicts):
        rows = [one.row for one in verdicts if one.row["job"] == job]
        in_job = pl.col("job") == job
        moved_ns = sum(row["gain_ns"] for row in rows if row["cause"] in _UNEVEN)
        removed_ns = sum(row["gain_ns"] for row in rows) - moved_ns
        part = _OWN / _OWN.filter(_WAITS & in_job).sum().clip(1)
        by_verdicts = removed_ns * _STEPS + moved_ns * pl.col("job_step_count") * part
        findings = findings.with_columns(
            explained_ns=pl.max_horizontal("explained_ns", pl.when(in_job).then(by_verdicts)),
            reason=pl.when(in_job)
            .then(pl.lit(finding_id(RULE, rows[0]["cause"])))
            .otherwise("reason"),
        )
    findings = _lowered(findings, _WAITS, _OWN - pl.col("explained_ns"), pl.col("reason"))
    return findings.drop("lost_ns", "explained_ns", "reason")


def _lowered(findings: pl.DataFrame, which: pl.Expr, own_ns: pl.Expr, by: pl.Expr) -> pl.DataFrame:
    own_ns = own_ns.clip(0).round().cast(pl.Int64)
    is_lower = which & (own_ns < _OWN)
    return findings.with_columns(
        own_cost_ns=pl.when(is_lower).then(own_ns).otherwise(_OWN),
        part_of=pl.when(is_lower).then(by.cast(TEXT)).otherwise("part_of"),
    )
