"""Combines the results of a job's batches into its verdict and its rows of the public tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pipeline.table import Table
from stages.cluster.analyse_batch import CHAINS_PER_RANK, BatchResult, longest_chains
from stages.cluster.cluster_options import ClusterOptions
from stages.cluster.verdict import ReplayTogether, judge_ranks
from stages.model.tables.cluster import BLAME_CHAIN, CLUSTER_COLLECTIVES, CLUSTER_GROUPS, WHAT_IF

KNOWN_TRANSIT = pl.when((pl.col("transit_ns") > 0) | (pl.col("unsplit_ns") == 0)).then("transit_ns")
"""`transit_ns`, but null where no call could be split."""


@dataclass(frozen=True)
class JobResult:
    ranks: pl.DataFrame
    """One row per rank index."""
    rank_steps: pl.DataFrame
    """One row per rank index and step."""
    cause: str | None
    """The cause with the most to gain, if there is any."""
    gain_ns: int | None
    missing_wait_ns: int
    tables: dict[Table, pl.DataFrame]


def job_result(
    job_ranks: pl.DataFrame,
    memberships: pl.DataFrame,
    batch_results: Sequence[BatchResult],
    step_ns: float,
    options: ClusterOptions,
    replay: ReplayTogether,
) -> JobResult:
    """Combine the batches of one job. `step_ns` is its mean step time."""
    rank_steps = pl.concat(one.rank_steps for one in batch_results).sort("rank_index", "step")
    steps, job = rank_steps["step"].n_unique(), job_ranks["job"][0]
    fixes = pl.concat(one.fixes for one in batch_results)
    fixes = fixes.group_by("fix", "stage").agg(pl.col("gain_ns").sum().clip(0) / steps)
    ranks = judge_ranks(rank_steps, fixes, step_ns, options, replay)
    named = job_ranks.select("rank_index", "rank", "profile", "device")
    what_if = _what_if(ranks.join(named, on="rank_index"), fixes, options.min_step_share * step_ns)
    cause, gain_ns = _main_cause(what_if, ranks)
    missing_wait_ns = round(fixes.filter(fix="missing_ranks")["gain_ns"].item())
    is_matched = rank_steps["matched"].sum() > 0
    chains = longest_chains(pl.concat(one.chains for one in batch_results), CHAINS_PER_RANK)
    time = pl.col("transfer_ns")
    tables = {
        WHAT_IF: what_if.with_columns(step_ns=round(step_ns)) if is_matched else None,
        BLAME_CHAIN: _blame_chain(chains, named, steps),
        CLUSTER_GROUPS: _groups(batch_results, named, memberships, steps),
        CLUSTER_COLLECTIVES: pl.concat(one.collectives for one in batch_results).with_columns(
            gb_s=pl.when(time > 0).then(pl.col("size_bytes") / time)
        ),
    }
    return JobResult(
        ranks,
        rank_steps,
        cause,
        gain_ns,
        missing_wait_ns,
        {
            t: t.conform(rows.with_columns(job=job))
            for t, rows in tables.items()
            if rows is not None
        },
    )


def _main_cause(what_if: pl.DataFrame, ranks: pl.DataFrame) -> tuple[str | None, int | None]:
    """The cause whose fix gains most while the job still does all its work, and that gain."""
    fixes = what_if.filter(~pl.col("removes_work")).drop_nulls("cause")
    found = [(cause, round(gain_ns)) for cause, gain_ns in fixes.select("cause", "gain_ns").rows()]
    stragglers = ranks.filter("is_straggler", pl.col("joint_gain_ns") > 0)
    if len(stragglers):
        worst = stragglers.sort("delay_caused_ns").row(-1, named=True)
        found.append((worst["cause"], round(worst["joint_gain_ns"])))
    return max(found, key=lambda one: one[1]) if found else (None, None)


def _what_if(ranks: pl.DataFrame, fixes: pl.DataFrame, floor: float) -> pl.DataFrame:
    """The rows of `what_if`: one per straggler, and the other fixes that apply.

    Fixing the links is listed only if it gains at least `floor` nanoseconds a step.
    """

    def having(*conditions: pl.Expr) -> list[int]:
        return ranks.filter(*conditions)["rank"].drop_nulls().unique().sort().to_list()

    stragglers = ranks.filter("is_straggler").sort(-pl.col("delay_caused_ns"), "rank_index")
    rows = [
        (
            "rank",
            one["stage"],
            [] if one["rank"] is None else [one["rank"]],
            one["cause"],
            one["gain_ns"],
        )
        for one in stragglers.iter_rows(named=True)
    ]
    overloaded = set(ranks.filter(cause="overloaded_stage")["stage"])
    causes = set(ranks["cause"])
    uneven = "uneven_work" if "uneven_work" in causes else None
    for fix, stage, gain_ns in fixes.sort("fix", "stage").iter_rows():
        if fix == "stage" and stage in overloaded:
            rows.append((fix, stage, having(pl.col("stage") == stage), "overloaded_stage", gain_ns))
        elif fix == "balanced_stages" and overloaded:
            rows.append((fix, None, [], "overloaded_stage", gain_ns))
        elif fix == "even_work" or (fix == "late_ranks" and (uneven or len(stragglers) > 1)):
            rows.append((fix, None, [], uneven, gain_ns))
        elif fix == "even_experts" and ranks["has_popular_expert"].any():
            popular = having(pl.col("has_popular_expert"))
            rows.append((fix, None, popular, "popular_expert", gain_ns))
        elif fix == "links" and gain_ns >= floor and "slow_link" not in causes:
            rows.append((fix, None, [], "slow_link", gain_ns))
    schema = {name: WHAT_IF.schema[name] for name in ("fix", "stage", "ranks", "cause")}
    found = pl.DataFrame(rows, {**schema, "gain_ns": pl.Float64}, orient="row")
    # A straggler's excess is waste. That of a stage, or of ranks with uneven work, is real work.
    removes_work = (pl.col("fix") == "stage") | ((pl.col("fix") == "late_ranks") & bool(uneven))
    return found.with_columns(
        pl.col("gain_ns").round(),
        stage=pl.when(pl.col("stage") >= 0).then("stage"),
        removes_work=removes_work,
    ).sort("gain_ns", descending=True, maintain_order=True)


def _blame_chain(chains: pl.DataFrame, named: pl.DataFrame, steps: int) -> pl.DataFrame:
    """The rows of `blame_chain`, as means per step. `named` identifies each rank index."""
    ranks, profiles = named["rank"], named["profile"]
    return chains.join(named, on="rank_index", maintain_order="left").with_columns(
        pl.col("wait_ns") // steps,
        waited_for=ranks.gather(chains["late"]),
        culprit=ranks.gather(chains["culprit"]),
        culprit_profile=profiles.gather(chains["culprit"]),
    )


def _groups(
    batch_results: Sequence[BatchResult], named: pl.DataFrame, memberships: pl.DataFrame, steps: int
) -> pl.DataFrame:
    """The rows of `cluster_groups`. A group is slow if over a quarter of its transit is excess."""
    stated = (
        memberships.sort("rank_index").unique("group", keep="first").select("group", "role", "size")
    )
    rank_steps = pl.col("rank_index").n_unique() * steps
    return (
        pl.concat(one.groups for one in batch_results)
        .join(named, on="rank_index")
        .group_by("group")
        .agg(
            pl.col("wait_ns", "transit_ns", "unsplit_ns").sum() // rank_steps,
            ranks=pl.col("rank").drop_nulls().unique().sort(),
            is_slow=4 * pl.col("excess").sum() > pl.col("shared_ns").sum(),
        )
        .with_columns(KNOWN_TRANSIT)
        .join(stated, on="group", how="left")
        .sort(pl.col("ranks").list.first(), "group")
    )
