"""Turns the causes that the cluster analysis names into entries of the list of what to fix."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from pipeline.context import RunContext
from pipeline.profile import names_by_id
from pipeline.table import STREAMING, Scans
from stages.advise.beyond_peers import ON_LINKS, findings_beyond_peers, kernels_beyond_peers
from stages.advise.evidence import Row
from stages.advise.rule import priority_of
from stages.model.busiest_experts import busiest_ranks, rank_loads
from stages.model.messages import say
from stages.model.messages.number_text import ranges_text, shortened
from stages.model.rank_label import rank_label
from stages.model.tables.cluster import (
    CLUSTER_GROUPS,
    EXCESS_OF_CAUSE,
    JOBS,
    LINK_MATRIX,
    RANK_STATISTIC,
    STRAGGLERS,
    WHAT_IF,
)
from stages.model.tables.layers import EXPERT_LOAD
from stages.model.tables.platform import PLATFORM

RULE = "cluster"
NEEDS = (
    JOBS,
    STRAGGLERS,
    WHAT_IF,
    CLUSTER_GROUPS,
    LINK_MATRIX,
    RANK_STATISTIC,
    PLATFORM,
    EXPERT_LOAD,
)

# For a cause with no straggler, the fix of `what_if` that keeps the total work.
_FIXES = {
    "overloaded_stage": "balanced_stages",
    "uneven_work": "even_work",
    "slow_link": "links",
    "popular_expert": "even_experts",
}
_LEAST_SHARE = 0.01
"""A cause other than the verdict is listed only if it gains this share of the step."""
_NAMED = 3
_SLOWER = 1.05


@dataclass
class Verdict:
    """One cause in one job."""

    row: Row
    """Its row of `advice`."""
    profiles: list[str]
    """The profiles of the ranks that it blames."""
    evidence: list[Row] = field(default_factory=list)
    why: pl.DataFrame | None = None
    """The findings that those ranks have beyond their peers, from `findings_beyond_peers`."""


def cluster_verdicts(
    scans: Scans, findings: pl.DataFrame, devices: pl.DataFrame, context: RunContext
) -> Iterator[Verdict]:
    """Each job's causes, its verdict first. `devices` has each one's `job` and `step_count`."""
    jobs = scans[JOBS].filter(~pl.col("verdict").is_in(["healthy", "unknown"])).collect()
    for job in jobs.to_dicts():
        yield from _JobVerdicts(job, scans, findings, devices, context).all()


class _JobVerdicts:
    def __init__(
        self,
        job: Row,
        scans: Scans,
        findings: pl.DataFrame,
        devices: pl.DataFrame,
        context: RunContext,
    ) -> None:
        self._job, self._scans, self._language = job, scans, context.language
        self._names = names_by_id(context.profiles)
        self._findings = findings.filter(job=job["job"])
        self._devices = devices.filter(job=job["job"])
        # A rank with no kernels has nothing to show, so another goes first.
        self._ranks = (
            scans[STRAGGLERS]
            .filter(job=job["job"])
            .collect()
            .join(self._devices.drop("job"), ["profile", "device"], "left", maintain_order="left")
            .sort("has_kernels", descending=True, nulls_last=True, maintain_order=True)
        )
        self._fixes = scans[WHAT_IF].filter(job=job["job"]).collect()

    def all(self) -> Iterator[Verdict]:
        verdict = self._job["verdict"]
        for cause in dict.fromkeys([verdict, *self._fixes["cause"].drop_nulls()]):
            blamed = self._ranks.filter(cause=cause)
            if cause == "popular_expert" and blamed.is_empty():
                # The rank is a straggler too, and has that as its cause.
                blamed = self._ranks.top_k(1, by="excess_expert_ns")
            fix, gain_ns = self._gain(cause, blamed)
            if cause == verdict and gain_ns != self._job["gain_ns"]:
                # The job's own figure is that of fixing the straggler with the other late ranks.
                fix, gain_ns = "late_ranks" if fix == "rank" else fix, self._job["gain_ns"]
            if cause == verdict or gain_ns >= _LEAST_SHARE * self._job["step_ns"]:
                yield self._verdict(cause, blamed, fix, gain_ns)

    def _say(self, key: str, /, **values: object) -> str:
        return say(f"verdict.{key}", self._language, **values)

    def _gain(self, cause: str, blamed: pl.DataFrame) -> tuple[str, int]:
        """The fix of `what_if` that prices a cause, and what a step gains by it."""

        def gain_of(fix: str) -> int:
            return max(self._fixes.filter(fix=fix)["gain_ns"], default=0)

        if cause not in EXCESS_OF_CAUSE or blamed.is_empty():
            return _FIXES[cause], gain_of(_FIXES[cause])
        alone_ns = max(blamed["gain_ns"])
        stragglers = self._ranks.filter("is_straggler")
        if stragglers.height < 2:
            return "rank", alone_ns
        late = pl.max_horizontal(*EXCESS_OF_CAUSE.values(), 1).sum()
        part = blamed.select(late).item() / stragglers.select(late).item()
        together_ns = round(gain_of("late_ranks") * part)
        return ("late_ranks", together_ns) if together_ns > alone_ns else ("rank", alone_ns)

    def _verdict(self, cause: str, blamed: pl.DataFrame, fix: str, gain_ns: int) -> Verdict:
        lead = (self._ranks if blamed.is_empty() else blamed).row(0, named=True)
        ranks = blamed["rank"]
        if fix == "links":
            groups = self._scans[CLUSTER_GROUPS].filter("is_slow", job=lead["job"]).collect()
            ranks = groups["ranks"].explode()
        numbers = ranks.drop_nulls().unique().sort().to_list()
        who = f"who.{'many' if len(numbers) > 1 else 'one'}"
        who = self._say(who, ranks=ranges_text(numbers) or rank_label(lead, self._names))
        share = min(gain_ns / max(lead["job_step_ns"] or self._job["step_ns"], 1), 1)
        row = {
            **{key: lead[key] for key in ("profile", "rank", "device", "job")},
            **dict.fromkeys(("cost_ns", "own_cost_ns", "mean_cost_ns"), gain_ns * _steps(lead)),
            "rule": RULE,
            "cause": cause,
            "priority": priority_of(share),
            "share": share,
            "gain_ns": gain_ns,
            "gain_share": share,
            "profile_count": max(blamed["profile"].n_unique(), len(numbers)),
            "ranks": numbers,
            "steps": [step for step in lead["steps"] or () if step is not None],
            "title": self._say(f"{cause}.title", who=who),
            "advice": self._say(f"{cause}.advice", tool=self._tool(lead, cause)),
            "estimate": self._say(f"estimate.{fix}"),
        }
        verdict = Verdict(row, blamed["profile"].to_list())
        row["detail"] = " ".join(self._explain(verdict, lead, is_placed=fix != "links"))
        return verdict

    def _explain(self, verdict: Verdict, lead: Row, is_placed: bool) -> list[str]:
        """Add the evidence for the cause to the verdict, and return the sentences on it."""
        cause = verdict.row["cause"]
        peers = self._peers(cause, lead)
        if cause in EXCESS_OF_CAUSE:
            excess_ns = lead[EXCESS_OF_CAUSE[cause]] or 0
        elif cause == "popular_expert":
            excess_ns = lead["excess_expert_ns"] or 0
        else:
            usual_ns = peers.select(pl.col("computing_ns").median()).item()
            excess_ns = (lead["computing_ns"] or 0) - (usual_ns or 0)
        key = f"{cause}.{'detail' if is_placed else 'unplaced'}"
        seen = [
            self._say(
                key, rank=rank_label(lead, self._names), stage=lead["stage"], excess=excess_ns
            )
        ]
        if cause == "slow_link":
            seen += self._add_links(verdict)
            own = self._findings.filter(ON_LINKS, profile=lead["profile"], device=lead["device"])
            seen += own.sort("cost_ns", "id")["sampled"].drop_nulls().tail(1).to_list()
        if cause == "popular_expert":
            seen += self._add_layers(verdict, _steps(lead))
        if cause in ("slow_kernels", "overloaded_stage") and lead["has_kernels"]:
            kernels = kernels_beyond_peers(self._scans, self._devices, lead["profile"], peers)
            seen += self._add_kernels(verdict, kernels, _steps(lead))
            if cause == "slow_kernels" and _only_a_few_are_slow(kernels):
                verdict.row["advice"] = self._say("slow_kernels.few_kernels")
        if cause in ("slow_kernels", "stalled_host"):
            why = findings_beyond_peers(self._findings, lead, peers, cause, excess_ns)
            seen += self._add_why(verdict, why)
        return seen

    def _add_why(self, verdict: Verdict, why: pl.DataFrame) -> list[str]:
        """Take the advice of the rank's own best finding, and return the sentence on them all."""
        verdict.why = why
        if why.is_empty():
            return []
        sampled = why["sampled"].head(1).drop_nulls().to_list()
        if why["rule"][0] != "device_idle" or sampled:
            verdict.row["advice"] = why["advice"][0]
        return [self._say("why", titles="; ".join(why["title"].head(_NAMED))), *sampled]

    def _peers(self, cause: str, lead: Row) -> pl.DataFrame:
        """The ranks to hold the blamed one against: those of its stage, or of the other stages."""
        others = self._ranks.filter(pl.col("cause").ne_missing(cause))
        alike = others.filter(pl.col("stage").eq_missing(lead["stage"]))
        return others if cause == "overloaded_stage" or alike.is_empty() else alike

    def _tool(self, lead: Row, cause: str) -> str:
        platforms = self._scans[PLATFORM].filter(profile=lead["profile"]).collect(engine=STREAMING)
        if "gpu" in platforms["platform"]:
            return "nvidia-smi / rocm-smi"
        return "npu-smi info / hccn_tool" if cause == "slow_link" else "npu-smi info"

    def _add_kernels(self, verdict: Verdict, kernels: pl.DataFrame, step_count: int) -> list[str]:
        """Make the kernels with an excess the evidence, and return the sentence on the worst."""
        excess = pl.col("excess")
        worst = kernels.filter(excess > 0, excess >= 0.01 * excess.max()).to_dicts()
        verdict.evidence = [
            {
                "name": one["name"],
                "duration_ns": round(one["time"] / one["calls"]),
                "cost_ns": round(one["excess"] * step_count),
                "note": self._say("kernels.note", **one),
            }
            for one in worst
        ]
        named = [
            self._say("kernels.one", name=shortened(str(one["name"]), 40), excess=one["excess"])
            for one in worst[:_NAMED]
        ]
        return [self._say("kernels.listed", kernels=", ".join(named))] if named else []

    def _add_layers(self, verdict: Verdict, step_count: int) -> list[str]:
        """Make each layer's busiest rank the evidence, and return the sentence on the worst."""

        def words(key: str, values: Row) -> str:
            return self._say(f"popular_expert.{key}", **values)

        layers = busiest_ranks(rank_loads(self._scans[EXPERT_LOAD], self._ranks))
        verdict.evidence = [
            {
                "name": words("layer", one),
                "duration_ns": round(one["expert_ns"]),
                "cost_ns": round(one["excess_ns"] * step_count),
                "note": words("time", one | {"rank": rank_label(one, self._names)})
                + (words("tokens", one) if one["tokens"] is not None else ""),
            }
            for one in layers.filter(pl.col("profile").is_in(verdict.profiles)).to_dicts()
        ]
        return [words("worst", one) for one in verdict.evidence[:1]]

    def _add_links(self, verdict: Verdict) -> list[str]:
        """Make the slow links the evidence, and return the sentence on the one that lost most."""
        ranks = verdict.row["ranks"]
        theirs = pl.col("source").is_in(ranks) | pl.col("target").is_in(ranks)
        lost = pl.col("transit_ns") * (1 - pl.col("gb_s") / pl.col("typical_gb_s"))
        links = self._scans[LINK_MATRIX].filter("is_slow", theirs, job=self._job["job"])
        verdict.evidence = [
            {
                "name": f"{one['source']} → {one['target']}",
                "duration_ns": one["transit_ns"],
                "size_bytes": one["size_bytes"],
                "note": self._say("slow_link.link", **one),
            }
            for one in links.sort(-lost, "source", "target").collect().to_dicts()
        ]
        return [one["note"] for one in verdict.evidence[:1]]


def _steps(rank: Row) -> int:
    return int(rank["step_count"] or 1)


def _only_a_few_are_slow(kernels: pl.DataFrame) -> bool:
    """Whether the kernels that are slower than on the peers are under half of the peers' time."""
    slower = kernels.filter(pl.col("time") > _SLOWER * pl.col("usual"))
    return 2 * slower["usual"].sum() < kernels["usual"].sum()
