"""The per-profile part of the cluster analysis: reduces a profile to a few small tables."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables, engine_for
from stages.algorithms.arrays import filled, filtered, frame_of, is_known, is_one_of, with_values
from stages.algorithms.intervals import IS_TIMED
from stages.analyze.row_lookup import by_device
from stages.cluster.own_time import own_time
from stages.model.tables.account import OWN_STEP_TIME
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.communication import COLLECTIVE_TIMES, COLLECTIVES, GROUPS, IS_FUSED, LINKS
from stages.model.tables.device import DEVICES, KERNELS
from stages.model.tables.host import SETTINGS, STEPS
from stages.model.tables.rank_summary import (
    BREAKDOWN_COLUMNS,
    CALLS,
    DEVICE_STEPS,
    MEMBERSHIPS,
    NO_STEP,
    TRAFFIC,
)
from stages.model.tables.structure import EXPERT_WORK, STEP_SPANS

_MOST_RANKS = 2**20
_KERNEL_COLUMNS = ("device", "kernel_id", "step", "start_ns", "duration_ns", "role", "kind")


def summarize_profile(tables: Tables, options: Options, context: Context) -> Tables:
    collectives = tables[COLLECTIVES]
    reported = tables[BREAKDOWN]
    # The vendor's view knows nothing of inferred steps, nor of a time window in which a device
    # starts no kernel, as when it waits in one long collective.
    if not tables[STEP_SPANS].is_empty() or (context.chosen.window and reported.is_empty()):
        reported = BREAKDOWN.conform(tables[OWN_STEP_TIME].select("device", "step", "computing_ns"))
    # The breakdown of a trimmed kernel list has too little computing.
    if len(totals := _reported_totals(tables)):
        reported = reported.update(totals[["device", "step", "computing_ns"]], ["device", "step"])
    reported = with_values(reported, step=filled(reported["step"], NO_STEP))
    rank_steps, arrivals = reported[["device", "step", *BREAKDOWN_COLUMNS]], CALLS.empty()
    if not collectives.is_empty():
        rank_steps, arrivals = _steps_and_calls(tables, rank_steps, context)
    memberships = _memberships(tables[GROUPS], context.rank)
    settings = dict(tables[SETTINGS].iter_rows())
    world_size = _whole_number(settings.get("world_size"))
    devices = tables[DEVICES][["device", "platform", "host"]]
    rank_steps = rank_steps.join(devices, on="device", how="left").with_columns(
        world_size=world_size,
        least_size=_least_size(tables[GROUPS], tables[LINKS]),
        stated_stage=_stated_stage(memberships, settings, world_size, context.rank),
    )
    return {
        DEVICE_STEPS: DEVICE_STEPS.conform(rank_steps.sort("device", "step")),
        CALLS: arrivals,
        MEMBERSHIPS: memberships,
        TRAFFIC: _traffic(tables[LINKS], tables[GROUPS]),
    }


def _reported_totals(tables: Tables) -> pl.DataFrame:
    """The steps that have no account, but only the vendor's totals."""
    return filtered(tables[OWN_STEP_TIME], tables[OWN_STEP_TIME]["source"] == "reported")


def _steps_and_calls(
    tables: Tables, reported: pl.DataFrame, context: Context
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows of `DEVICE_STEPS` and `CALLS`. `reported` is the breakdown of each step."""
    kernels, collectives = _own_kernels(tables), tables[COLLECTIVES]
    keys = ["device", "collective_id"]
    transfers = tables[COLLECTIVE_TIMES][[*keys, "transfer_ns"]]
    collectives = collectives.join(transfers, keys, "left", maintain_order="left")
    collectives = collectives.with_columns(pl.when(~IS_FUSED).then("transfer_ns"))
    if collectives["step"].null_count() == len(collectives):
        kernels = kernels.with_columns(step=pl.lit(NO_STEP, pl.Int64))
        collectives = collectives.with_columns(step=pl.lit(NO_STEP, pl.Int64))
    usable = collectives.filter(IS_TIMED, pl.col("step").is_not_null())
    context.problems.note(
        context.profile.path,
        "collectives_outside_steps",
        len(collectives) - len(usable),
        "Collectives with no time or in no step are left out of the cluster analysis.",
    )
    if usable.is_empty():
        return reported, CALLS.empty()
    all_rank_steps, all_arrivals = [], []
    for device, own in by_device(usable.sort("device", "start_ns", "collective_id")).items():
        computed = filtered(
            kernels, is_known(kernels["step"]) & is_one_of(kernels["device"], device)
        )
        totals = _reported_totals(tables)
        totals = filtered(totals, totals["device"] == device)
        if len(totals):
            # A trimmed kernel list would make the rank seem to have less work than its peers.
            computed = computed.clear()
        has_kernels = totals.is_empty() and (len(computed) > 0 or own["found_in"].count() > 0)
        rank_steps, arrivals = own_time(computed, own, _step_starts(tables, device))
        rank_steps = rank_steps.with_columns(
            device=pl.lit(device, pl.Int32), has_kernels=has_kernels
        )
        if not has_kernels:
            rank_steps, arrivals = _with_reported_computing(rank_steps, arrivals, reported)
        all_rank_steps.append(rank_steps)
        all_arrivals.append(CALLS.conform(arrivals))
    rank_steps = reported.join(
        pl.concat(all_rank_steps, how="diagonal"), on=["device", "step"], how="full", coalesce=True
    )
    return rank_steps, pl.concat(all_arrivals)


def _step_starts(tables: Tables, device: int) -> pl.DataFrame:
    """Each `step` with its `start_ns` in the device's account, or with no account its mark's."""
    account = filtered(tables[OWN_STEP_TIME], tables[OWN_STEP_TIME]["device"] == device)
    known = account if account["start_ns"].count() else tables[STEPS]
    return known[["step", "start_ns"]]


def _own_kernels(tables: Tables) -> pl.DataFrame:
    """The kernels whose time depends on no other rank, with the columns of `expert_work`."""
    keys = ["device", "kernel_id"]
    kernels = tables[KERNELS][list(_KERNEL_COLUMNS)]
    kernels = kernels.filter(IS_TIMED, role="compute")
    if len(fused := tables[COLLECTIVES].filter(IS_FUSED)):
        kernels = kernels.join(fused, keys, "anti", maintain_order="left")
    if tables[EXPERT_WORK].is_empty():
        return kernels.with_columns(run=pl.lit(None, pl.Int64), tokens=pl.lit(None, pl.Int64))
    return kernels.join(tables[EXPERT_WORK], keys, "left", maintain_order="left")


def _with_reported_computing(
    rank_steps: pl.DataFrame, arrivals: pl.DataFrame, reported: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """With no kernels, spread the computing that the summary files report over the idle time."""
    share = (pl.col("computing_ns") / pl.col("idle_ns").clip(1)).clip(0, 1).fill_null(0)
    shares = rank_steps.join(reported, on=["device", "step"], how="left").select(
        "step", share=share
    )

    def split(rows: pl.DataFrame, *names: str) -> pl.DataFrame:
        rows = rows.join(shares, on="step", maintain_order="left")
        for name in names:
            idle = pl.col(f"{name}idle_ns")
            busy = (idle * pl.col("share")).cast(pl.Int64)
            rows = rows.with_columns(idle - busy, busy.alias(f"{name}busy_ns"))
        return rows.drop("share")

    return split(rank_steps, ""), split(arrivals, "issue_", "end_")


def _memberships(groups: pl.DataFrame, rank: int | None) -> pl.DataFrame:
    """The size of each group that the profile describes, and this rank's position in it."""
    if groups.is_empty():
        return MEMBERSHIPS.empty()
    members = groups["ranks"].to_list()
    sizes = [len(ranks) if ranks else None for ranks in members]
    has_rank = rank is not None
    positions = [
        ranks.index(rank) if has_rank and rank in (ranks or ()) else None for ranks in members
    ]
    columns = {"size": pl.Series(sizes), "position": pl.Series(positions)}
    return frame_of(MEMBERSHIPS, groups.to_dict() | columns)


def _whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and 0 < int(text[:10]) < _MOST_RANKS else None


def _least_size(groups: pl.DataFrame, links: pl.DataFrame) -> int:
    """A lower bound on the job's size: one more than the highest rank in a group or link."""
    named = pl.concat([groups["ranks"].explode(), links["source"], links["target"]])
    return max(named.filter(named < _MOST_RANKS).unique(), default=-1) + 1


def _stated_stage(
    memberships: pl.DataFrame, settings: dict[str, str], world_size: int | None, rank: int | None
) -> int | None:
    """The rank's pipeline stage, from its `pp` group or the parallel settings; else None."""
    for _, role, _, position in memberships.iter_rows():
        if role == "pp" and position is not None:
            return int(position)
    stages = _whole_number(settings.get("pipeline_parallel_size"))
    if stages and world_size and rank is not None:
        # Megatron numbers the ranks of one stage together.
        return rank * stages // world_size
    return None


def _traffic(links: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """`links` summed over the steps.

    `source` and `target` are positions in a group. `source_rank` and `target_rank` are the same
    ends as ranks of the job, and null if `groups` does not list the group's ranks.
    """
    if links.is_empty():
        return TRAFFIC.empty()
    keys = ("device", "group", "kind", "source", "target", "link")
    job_ranks = {
        f"{end}_rank": pl.col("ranks").list.get(pl.col(end), null_on_oob=True)
        for end in ("source", "target")
    }
    return TRAFFIC.conform(
        links.lazy()
        .filter(pl.col("source") >= 0, pl.col("target") >= 0)
        .group_by(keys)
        .agg(pl.col("size_bytes", "transit_ns").sum())
        .join(groups.lazy().select("group", "ranks").unique("group"), on="group", how="left")
        .with_columns(**job_ranks)
        .sort(keys)
        .collect(engine=engine_for(links))
    )


RANK_SUMMARY = Stage(
    summarize_profile,
    (
        *(KERNELS, COLLECTIVES, COLLECTIVE_TIMES, GROUPS, LINKS, DEVICES, SETTINGS),
        *(STEPS, STEP_SPANS, BREAKDOWN, OWN_STEP_TIME, EXPERT_WORK),
    ),
    (DEVICE_STEPS, CALLS, MEMBERSHIPS, TRAFFIC),
    columns={KERNELS: _KERNEL_COLUMNS},
)
