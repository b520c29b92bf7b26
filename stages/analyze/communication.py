"""Where each collective's time went, and what each link carried."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import polars as pl

from pipeline.chosen import lies_in
from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import filtered, is_known, with_values
from stages.algorithms.intervals import Intervals, bounds
from stages.analyze.moves import moves_of, with_transfer_times
from stages.analyze.planes import LINK_NAME, OWNER, classify, collective_times, moving_tasks
from stages.analyze.row_lookup import device_and_id, matching_rows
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

_MAIN_PLANE = ("transit_ns", "wait_ns", "synchronization_ns")
_LINK_KEY = ("device", "step", "group", "kind", "source", "target", "link")


class _Traffic(NamedTuple):
    """What the transfers of some collectives show."""

    times: pl.DataFrame
    moving: pl.DataFrame
    links: pl.DataFrame
    with_masters: pl.DataFrame
    """The ids of the collectives that have a task with `is_master`."""


def communication(tables: Tables, options: Options, context: Context) -> Tables:
    """Split each collective into transit and waiting, and add up the traffic of each link."""
    transfers = tables[TRANSFERS]
    if (is_needed := _of_needed_collectives(tables[COLLECTIVES], context)) is not None:
        transfers = transfers.filter(is_needed)
    return _with_reported(_traffic(transfers, tables[COLLECTIVES], context), tables, context)


def _in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    transfers = large[TRANSFERS]
    if (is_needed := _of_needed_collectives(small[COLLECTIVES], windows.context)) is not None:
        transfers = windows.filter(transfers, is_needed)
    found = windows.by_key((transfers, device_and_id("collective_id")))
    parts = windows.map(partial(_traffic_in, small[COLLECTIVES]), (one for (one,) in found))
    return _with_reported(_merged(parts), small, windows.context)


def _of_needed_collectives(collectives: pl.DataFrame, context: Context) -> pl.Expr | None:
    """Picks the transfers of the selected collectives, and of those that run at the same time,
    since the device waits only while none moves data. None if all are needed."""
    chosen = context.chosen
    if not chosen.may_skip or collectives.is_empty():
        return None
    is_chosen = collectives.select(chosen.holds()).to_series()
    spans = Intervals.of(collectives.filter(is_chosen))
    if chosen.window:
        spans |= Intervals.union(*zip(chosen.window, strict=True))
    needed = collectives.filter(is_chosen | pl.Series(spans.covered(*bounds(collectives)) > 0))
    key = device_and_id("collective_id")
    return key.is_in(needed.select(key).to_series().implode())


def _traffic_in(collectives: pl.DataFrame, transfers: Spilled, windows: Windows) -> _Traffic | None:
    return _traffic(transfers.read(), collectives, windows.context)


def _merged(parts: Iterable[_Traffic | None]) -> _Traffic | None:
    if not (found := [one for one in parts if one is not None]):
        return None
    times, moving, links, with_masters = zip(*found, strict=True)
    summed = _by_link(pl.concat(links))
    return _Traffic(pl.concat(times), pl.concat(moving), summed, pl.concat(with_masters))


def _traffic(
    transfers: pl.DataFrame, collectives: pl.DataFrame, context: Context
) -> _Traffic | None:
    tasks = _described_tasks(transfers, collectives, context)
    if tasks.is_empty():
        return None
    tasks = _without_early_waits(classify(tasks))
    context.problems.note(
        context.profile.path,
        "rdma_runs_cut_off",
        int(tasks["is_cut"].sum()),
        "RDMA payloads without the tasks that confirm them have no known end, and are left out.",
    )
    moving = moving_tasks(tasks)
    times = COLLECTIVE_TIMES.conform(collective_times(tasks, moving))
    with_masters = filtered(tasks[list(OWNER)], tasks["is_master"]).unique()
    if window := context.chosen.window:
        tasks = tasks.filter(lies_in(window, "begin_ns"))
    return _Traffic(times, moving.drop("owner"), _links(tasks), with_masters)


def _with_reported(traffic: _Traffic | None, tables: Tables, context: Context) -> Tables:
    """The stage's tables. The vendor's summaries fill in what the transfers do not show."""
    times, links = tables[REPORTED_TIMES], tables[REPORTED_LINKS]
    collectives = tables[COLLECTIVES]
    if traffic is None:
        times = with_transfer_times(times, collectives, links)
        if context.chosen.window:  # the summaries add up whole steps
            links = links.clear()
        return {COLLECTIVE_TIMES: times, LINKS: links, MOVES: moves_of(times, collectives, None)}
    computed, moving, links, with_masters = traffic
    if not times.is_empty():
        # The exporter knew which plane is the main one, even where it did not write that down.
        unmarked = times.select(*OWNER, *_MAIN_PLANE).join(with_masters, OWNER, "anti")
        computed = computed.update(unmarked, on=OWNER)
        rest = times.join(computed, on=OWNER, how="anti")
        rest = with_transfer_times(rest, collectives, tables[REPORTED_LINKS])
        computed = pl.concat([computed, rest]).sort(OWNER)
    moves = moves_of(computed, collectives, moving) if context.wants(MOVES) else MOVES.empty()
    return {COLLECTIVE_TIMES: computed, LINKS: links, MOVES: moves}


def _described_tasks(
    transfers: pl.DataFrame, collectives: pl.DataFrame, context: Context
) -> pl.DataFrame:
    """The transfers that say what they are, which at level 0 none does, with their collective."""
    if transfers.is_empty():
        return transfers
    named = filtered(transfers.drop("step"), is_known(transfers["name"]))
    collectives = collectives.select(
        *OWNER,
        "step",
        "group",
        "kind",
        begin_ns="start_ns",
        is_point_to_point=pl.col("kind").is_in(POINT_TO_POINT).fill_null(False),
    )
    tasks = named.drop_nulls([*OWNER, "start_ns", "duration_ns"])
    owners = matching_rows(tasks, collectives, "collective_id")
    tasks = filtered(tasks.hstack(collectives.drop(OWNER)[owners]), is_known(owners))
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
    return with_values(
        tasks, start_ns=tasks["start_ns"] + early, duration_ns=tasks["duration_ns"] - early
    )


def _links(tasks: pl.DataFrame) -> pl.DataFrame:
    moved = (
        tasks.filter((pl.col("is_copy") | pl.col("is_rdma")) & pl.col("source").is_not_null())
        .group_by(*_LINK_KEY, "is_rdma")
        .agg(pl.col("size_bytes", "duration_ns").sum())
    )
    return _by_link(
        moved.rename({"duration_ns": "transit_ns"}).with_columns(
            link=LINK_NAME.cast(TEXT),
            target=pl.coalesce("target", "source"),
        )
    )


def _by_link(moved: pl.DataFrame) -> pl.DataFrame:
    sums = moved.group_by(_LINK_KEY).agg(pl.col("size_bytes", "transit_ns").sum())
    return LINKS.conform(sums.sort(_LINK_KEY))


COMMUNICATION = Stage(
    communication,
    [COLLECTIVES, TRANSFERS, REPORTED_TIMES, REPORTED_LINKS],
    [COLLECTIVE_TIMES, LINKS, MOVES],
    all_steps=True,
    in_outline=True,
    windowed=Windowed(_in_windows, [TRANSFERS]),
)
