"""RDMA packets that were lost and sent again, which takes seconds.

One rank cannot tell that from a late peer, since the wait for the peer's answer counts as its
transfer. So each profile names its suspects, and the run asks the other ranks about them.
"""

from typing import Any

import polars as pl
from pydantic import Field, PositiveFloat

from pipeline.table import Scans, Table, Tables
from stages.advise.device_view import DeviceView
from stages.advise.instances import wasted_bounds, with_waste
from stages.advise.rule import NPU, Outcome, Rule, RuleOptions, Suspected, priority_of, share_of
from stages.advise.rules.exposed_and_idle_time import EXPOSED
from stages.advise.rules.link_use import NEEDS, with_traffic
from stages.algorithms.arrays import filtered
from stages.algorithms.intervals import own_starts
from stages.model.messages import say
from stages.model.tables.advice import CHECKS, EVIDENCE, FINDINGS, SUSPECTS
from stages.model.tables.communication import COLLECTIVES

_SAME = ("name", "group", "step")


class RetransmissionOptions(RuleOptions):
    min_duration_ms: PositiveFloat = Field(
        4_000, description="Fires when an RDMA transfer takes longer, and no rank is done sooner."
    )


def retransmission(view: DeviceView, options: RetransmissionOptions) -> Outcome:
    """A collective that takes seconds on all its ranks, in an RDMA transfer."""
    limit_ns = options.min_duration_ms * 1e6
    rows = with_traffic(view)
    rows = filtered(rows, (rows["rdma_ns"] > limit_ns) & (rows["duration_ns"] >= limit_ns))
    if rows.is_empty():
        return None
    rows = with_waste(rows, pl.col("rdma_ns")).sort("lost_from_ns", "collective_id")
    lost = view.lost(rows, "uncovered")
    starts, ends = wasted_bounds(rows)
    # Time in which two suspects overlap is the cost of the earlier one.
    rows = rows.with_columns(
        size_bytes="rdma_bytes",
        cost_ns=lost.covered(own_starts(starts, ends), ends),
        captured_ns=view.captured_ns,
    )
    return Suspected(SUSPECTS.conform(rows), lost)


def confirm_suspects(
    scans: Scans, options: RetransmissionOptions, late_peers: bool, limit: int, language: str
) -> Tables:
    """Make `findings`, `evidence` and `checks` from the suspects of all ranks. If some rank
    finished the collective quickly, that rank came late: with `late_peers`, it counts as a wait."""
    suspects = scans[SUSPECTS].collect()
    rows: dict[Table, list[dict[str, Any]]] = {FINDINGS: [], EVIDENCE: [], CHECKS: []}
    if suspects.is_empty():
        return {table: table.empty() for table in rows}
    owner = [name for name in ("profile", "rank", "side") if name in suspects]
    same = [*_SAME, *owner[2:]]
    shortest = (
        scans[COLLECTIVES]
        .join(suspects.lazy(), on=same, how="semi", nulls_equal=True)
        .group_by(same)
        .agg(shortest_ns=pl.col("duration_ns").min())
    )
    judged = (
        suspects.join(shortest.collect(), on=same, how="left", nulls_equal=True)
        .with_columns(resent=pl.col("shortest_ns") >= options.min_duration_ms * 1e6)
        .sort(pl.col("profile").cast(pl.String), "device", -pl.col("cost_ns"), "start_ns")
    )
    for whose, own in judged.group_by(owner, maintain_order=True):
        identity = dict(zip(owner, whose, strict=True))
        status = "found" if own["resent"].any() else "nothing_found"
        subject = say("advisor.subject.retransmission", language)
        rows[CHECKS].append(
            identity | {"rule": "retransmission", "status": status, "subject": subject}
        )
        for (_, resent), part in own.group_by("device", "resent", maintain_order=True):
            if resent or late_peers:
                finding = _finding(part, language)
                key = {name: finding[name] for name in ("rule", "cause")}
                rows[FINDINGS].append(identity | finding)
                worst = part.head(limit).with_row_index("place", 1)
                rows[EVIDENCE] += [one | key for one in worst.to_dicts()]
    dtypes = {name: suspects.schema[name] for name in owner}
    return {
        table: pl.DataFrame(own, schema={**dtypes, **table.schema}) for table, own in rows.items()
    }


def _finding(suspects: pl.DataFrame, language: str) -> dict[str, Any]:
    resent = suspects["resent"][0]
    rule, cause = ("retransmission", "") if resent else (EXPOSED, "late_peer")
    key = f"communication.{rule}.{cause}".rstrip(".")
    cost_ns = int(suspects["cost_ns"].sum())
    share = share_of(cost_ns, suspects["captured_ns"][0])
    values = {"count": suspects.height, "longest": suspects["duration_ns"].max()}
    parts = ("title", "detail", "advice", "estimate")
    return {
        "device": suspects["device"][0],
        "rule": rule,
        "cause": cause,
        "priority": priority_of(share),
        "cost_ns": cost_ns,
        "own_cost_ns": cost_ns,
        "share": share,
        "count": suspects.height,
        "steps": sorted(suspects["step"].unique().drop_nulls()),
        **{part: say(f"{key}.{part}", language, **values) for part in parts},
    }


RETRANSMISSION = Rule(retransmission, NEEDS, RetransmissionOptions, platforms=NPU)
