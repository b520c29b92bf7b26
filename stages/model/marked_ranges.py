"""Joins the two sides of mstx ranges, for every reader."""

import polars as pl

from stages.model.row_ids_and_steps import in_op_order
from stages.model.tables.ranges import MARKED_RANGES

MSTX_EVENTS = {0: "marker", 1: "push/pop", 2: "start/end", 3: "marker_ex"}
IS_MARK = pl.col("event").is_in([MSTX_EVENTS[0], MSTX_EVENTS[3]]).fill_null(False)

NO_DOMAIN = "invalid"
"""What the vendor writes for a domain whose name is lost."""

_MSTX = pl.lit("mstx")
_RUN = ("device", "stream", "task_id", "device_start_ns", "device_duration_ns")


def numbered_messages(messages: pl.DataFrame) -> pl.DataFrame:
    """In start order, the outer range first, with `message_id`."""
    return in_op_order(messages).with_columns(message_id=pl.int_range(pl.len(), dtype=pl.Int64))


def with_owners(of_devices: pl.DataFrame, messages: pl.DataFrame) -> pl.DataFrame:
    """Add each device record's `message_id` and `event`, by `mark_id`, and sort by time.

    An id that was used twice goes to the message that is nearest in time.
    """
    owners = messages.select("mark_id", "start_ns", "message_id", "event").drop_nulls("mark_id")
    return of_devices.sort("device_start_ns", maintain_order=True).join_asof(
        owners,
        left_on="device_start_ns",
        right_on="start_ns",
        by="mark_id",
        strategy="nearest",
        check_sortedness=False,
    )


def marked_ranges(
    messages: pl.DataFrame, runs: pl.DataFrame | None = None, source: pl.Expr = _MSTX
) -> pl.DataFrame:
    """The table `marked_ranges`, from numbered messages and the runs that have a `message_id`."""
    if runs is not None:
        runs = runs.select("message_id", *_RUN)
        messages = messages.join(runs, "message_id", "left", maintain_order="left_right")
    rows = MARKED_RANGES.conform(messages.with_columns(source=source))
    return rows.with_columns(domain=pl.when(pl.col("domain") != NO_DOMAIN).then("domain"))
