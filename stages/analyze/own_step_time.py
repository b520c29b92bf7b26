"""One profile's rows of `step_time`, before other ranks help to split its communication."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import filtered, is_one_of
from stages.model.tables.account import (
    OWN_STEP_TIME,
    STATES,
    SUMMED_SEGMENTS,
)
from stages.model.tables.analysis import BREAKDOWN, REPORTED_BREAKDOWN
from stages.model.tables.communication import COLLECTIVE_TIMES, COLLECTIVES


def own_step_time(tables: Tables, options: Options, context: Context) -> Tables:
    """The sums of the segments; for a device that has none, the totals that its files report."""
    summed, breakdown = tables[SUMMED_SEGMENTS], tables[BREAKDOWN]
    reported = filtered(breakdown, breakdown["source"] == "reported")
    has_segments = np.isin(breakdown["device"].to_numpy(), summed["device"].to_numpy())
    trimmed = filtered(breakdown, is_one_of(breakdown["source"], "events") & ~has_segments)
    if len(trimmed):
        totals = tables[REPORTED_BREAKDOWN].join(trimmed, ["device", "step"], "semi")
        reported = BREAKDOWN.conform(totals.with_columns(source=pl.lit("reported")))
    if reported.is_empty():
        return {OWN_STEP_TIME: summed}
    rows = reported.join(
        _transfer_shares(tables),
        ["device", "step"],
        "left",
        nulls_equal=True,
        maintain_order="left",
    )
    exposed = pl.col("not_overlapped_ns").fill_null(0)
    known, transfer = (
        (exposed * pl.col(share).fill_nan(0).fill_null(0)).round().cast(pl.Int64)
        for share in ("known", "transfer")
    )
    rows = rows.with_columns(
        pl.col("computing_ns").fill_null(0),
        transfer_ns=transfer,
        waiting_ns=known - transfer,
        unsplit_ns=exposed - known,
        idle_ns=pl.col("free_ns").fill_null(0),
        is_partial=False,
    )
    step_ns = pl.sum_horizontal(f"{state}_ns" for state in STATES)
    rows = OWN_STEP_TIME.conform(rows.with_columns(step_ns=step_ns))
    return {OWN_STEP_TIME: pl.concat([summed, rows])}


def _transfer_shares(tables: Tables) -> pl.DataFrame:
    """Of each step's time in collectives, the share whose split is `known`, and the `transfer`."""
    keys = ["device", "collective_id"]
    times = tables[COLLECTIVES].join(
        tables[COLLECTIVE_TIMES].select(*keys, "transfer_ns"), keys, "left"
    )
    duration, transfer = pl.col("duration_ns"), pl.col("transfer_ns")
    return times.group_by("device", "step").agg(
        known=duration.filter(transfer.is_not_null()).sum() / duration.sum(),
        transfer=transfer.sum() / duration.sum(),
    )
