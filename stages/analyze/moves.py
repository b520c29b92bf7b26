"""Tells when a collective moved data, from the best evidence that its own profile has."""

import polars as pl

from stages.algorithms.intervals import END
from stages.analyze.planes import OWNER
from stages.analyze.row_lookup import matching_rows
from stages.model.tables.account import MOVES

_SERIES = ["device", "step", "group", "kind"]


def with_transfer_times(
    times: pl.DataFrame, collectives: pl.DataFrame, links: pl.DataFrame
) -> pl.DataFrame:
    """Fill `transfer_ns` of `collective_times` from the summaries, where link tasks have not.

    The summaries add up the time of all planes, which run side by side on different links. Data
    moves for at least as long as the busiest link works, and as the main plane does.
    """
    if times.is_empty():
        return times
    between_chips = links.filter(pl.col("link") != "LOCAL")
    transit = pl.col("transit_ns")
    busiest = between_chips.group_by(_SERIES).agg(
        share=(transit.max() / transit.sum()).fill_nan(None)
    )
    own = collectives.select(*_SERIES, "duration_ns")[
        matching_rows(times, collectives, "collective_id")
    ]
    own = own.join(busiest, _SERIES, "left", nulls_equal=True, maintain_order="left")
    all_planes = pl.sum_horizontal("sdma_ns", "rdma_ns") * own["share"].fill_null(1)
    estimate = pl.max_horizontal(transit, all_planes.round().cast(pl.Int64))
    transfer = pl.coalesce("transfer_ns", pl.when(estimate > 0).then(estimate))
    return times.with_columns(transfer.clip(0, own["duration_ns"]))


def moves_of(
    times: pl.DataFrame, collectives: pl.DataFrame, tasks: pl.DataFrame | None
) -> pl.DataFrame:
    """The rows of `moves`. `tasks` are the link tasks that are known to have moved data.

    Where only the length of the transfer is known, it ends the collective: a rank can move data
    only once its peers have come.
    """
    spans = collectives.select(*OWNER, "kernel_id", first_ns="start_ns", last_ns=END)
    known = times[[*OWNER, "transfer_ns"]].drop_nulls()
    if tasks is not None:
        known = known.join(tasks[list(OWNER)], OWNER, "anti")
    rows = MOVES.empty()
    if len(known):
        rows = known.join(spans, OWNER).with_columns(
            start_ns=pl.col("last_ns") - pl.col("transfer_ns"), duration_ns="transfer_ns"
        )
    if tasks is None:
        return MOVES.conform(rows)
    own = spans.drop(OWNER)[matching_rows(tasks, spans, "collective_id")]
    start, end = (one.clip(own["first_ns"], own["last_ns"]) for one in (pl.col("start_ns"), END))
    timed = tasks.select("device", own["kernel_id"], start_ns=start, duration_ns=end - start)
    return pl.concat([MOVES.conform(rows), MOVES.conform(timed)])
