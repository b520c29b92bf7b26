"""Where each collective's time went, and what each link carried."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Tables
from stages.analyze.moves import moves_of, with_transfer_times
from stages.analyze.planes import OWNER, classify, collective_times, moving_tasks
from stages.analyze.row_lookup import matching_rows
from stages.model.collective_names import POINT_TO_POINT
from stages.model.tables.account import MOVES
from stages.model.tables.communication import (
    COLLECTIVE_TIMES,
    COLLECTIVES,
    LINKS,
    REPORTED_LINKS,
    REPORTED_TIMES,
    TRANSFERS,
)

LINK_NAMES = {
    "ON_CHIP": "LOCAL",
    "HCCS": "HCCS",
    "HCCS_SW": "HCCS",
    "PCIE": "PCIE",
    "SIO": "SIO",
}
_MAIN_PLANE = ("transit_ns", "wait_ns", "synchronization_ns")
_LINK_KEY = ("device", "step", "group", "kind", "source", "target", "link")


def communication(tables: Tables, options: Options, context: Context) -> Tables:
    """Split each collective into transit and waiting, and add up the traffic of each link."""
    times, links = tables[REPORTED_TIMES], tables[REPORTED_LINKS]
    collectives = tables[COLLECTIVES]
    tasks = _described_tasks(tables, context)
    if tasks.is_empty():
        times = with_transfer_times(times, collectives, links)
        return {COLLECTIVE_TIMES: times, LINKS: links, MOVES: moves_of(times, collectives, None)}

    tasks = _without_early_waits(classify(tasks))
    context.problems.note(
        context.profile.path,
        "rdma_runs_cut_off",
        int(tasks["is_cut"].sum()),
        "RDMA payloads without the tasks that confirm them have no known end, and are left out.",
    )
    moving, links = moving_tasks(tasks), _links(tasks)
    computed = COLLECTIVE_TIMES.conform(collective_times(tasks, moving))
    if not times.is_empty():
        if not tasks["is_master"].any():
            # The exporter knew which plane is the main one, and did not write that down.
            computed = computed.update(times.select(*OWNER, *_MAIN_PLANE), on=OWNER)
        rest = times.join(computed, on=OWNER, how="anti")
        rest = with_transfer_times(rest, collectives, tables[REPORTED_LINKS])
        computed = pl.concat([computed, rest]).sort(OWNER)
    moves = moves_of(computed, collectives, moving) if context.wants(MOVES) else MOVES.empty()
    return {COLLECTIVE_TIMES: computed, LINKS: links, MOVES: moves}


def _described_tasks(tables: Tables, context: Context) -> pl.DataFrame:
    """The transfers that say what they are, which at level 0 none does, with their collective."""
    transfers = tables[TRANSFERS]
    if transfers.is_empty():
        return transfers
    named = transfers.drop("step").drop_nulls("name")
    collectives = tables[COLLECTIVES].select(
        *OWNER,
        "step",
        "group",
        "kind",
        begin_ns="start_ns",
        is_point_to_point=pl.col("kind").is_in(POINT_TO_POINT).fill_null(False),
    )
    tasks = named.drop_nulls([*OWNER, "start_ns", "duration_ns"])
    owners = matching_rows(tasks, collectives, "collective_id")
    tasks = tasks.hstack(collectives.drop(OWNER)[owners]).filter(owners.is_not_null())
    context.problems.note(
        context.profile.path,
        "unanalysed_transfers",
        named.height - tasks.height,
        "Transfers with no time or no collective are left out of collective_times and links.",
    )
    return tasks


def _without_early_waits(tasks: pl.DataFrame) -> pl.DataFrame:
    """Cut from each wait the time before its collective began.

    A stream whose tasks were issued early waits from then on, for a collective that is not yet due.
    """
    early_ns = (pl.col("begin_ns") - pl.col("start_ns")).clip(0, "duration_ns") * pl.col("is_wait")
    early = tasks.select(early_ns.fill_null(0)).to_series()
    return tasks.with_columns(pl.col("start_ns") + early, pl.col("duration_ns") - early)


def _links(tasks: pl.DataFrame) -> pl.DataFrame:
    moved = (
        tasks.filter((pl.col("is_copy") | pl.col("is_rdma")) & pl.col("source").is_not_null())
        .group_by(*_LINK_KEY, "is_rdma")
        .agg(pl.col("size_bytes", "duration_ns").sum())
    )
    in_host = pl.col("link").cast(pl.String).replace_strict(LINK_NAMES, default="SDMA")
    return LINKS.conform(
        moved.with_columns(
            link=pl.when("is_rdma").then(pl.lit("RDMA")).otherwise(in_host).cast(TEXT),
            target=pl.coalesce("target", "source"),
        )
        .group_by(_LINK_KEY)
        .agg(pl.col("size_bytes").sum(), transit_ns=pl.col("duration_ns").sum())
        .sort(_LINK_KEY)
    )


COMMUNICATION = Stage(
    communication,
    [COLLECTIVES, TRANSFERS, REPORTED_TIMES, REPORTED_LINKS],
    [COLLECTIVE_TIMES, LINKS, MOVES],
    all_steps=True,
)
