"""The mstx ranges of an Ascend timeline. A flow ties a range to its event on a stream."""

import polars as pl

from stages.formats.trace_json.events import Frames
from stages.model.marked_ranges import marked_ranges, numbered_messages

_PLACE = ("pid", "tid", "start_ns")


def split_range_runs(
    others: pl.DataFrame, flow_ends: pl.DataFrame, is_on_device: pl.Expr
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The ranges' device events among `others`, each with a flow's `id`, and then the rest.

    Those are the events of a stream at which an mstx flow ends. Tasks are not among them.
    """
    ends = flow_ends.select(*_PLACE, "id").unique(_PLACE, keep="first")
    others = others.join(ends, _PLACE, "left", maintain_order="left")
    is_run = pl.col("id").is_not_null() & is_on_device
    return others.filter(is_run), others.filter(~is_run).drop("id")


def timeline_ranges(found: Frames, runs: pl.DataFrame) -> pl.DataFrame:
    """Rows of `marked_ranges`. `runs` are those of `split_range_runs`, with their `device`."""
    messages = numbered_messages(found["messages"].with_columns(thread="tid"))
    # Ranges that start together on one thread are in the order of their flows.
    turn = pl.int_range(pl.len()).over(_PLACE).alias("turn")
    starts = found["mstx_flow_starts"].unique("id", keep="first", maintain_order=True)
    owners = messages.select(*_PLACE, turn, "message_id").join(
        starts.select(*_PLACE, turn, "id"), [*_PLACE, "turn"]
    )
    runs = runs.join(owners.select("id", "message_id"), "id").sort("start_ns")
    runs = runs.select(
        "message_id",
        "device",
        stream="tid",
        task_id=None,
        device_start_ns="start_ns",
        device_duration_ns="duration_ns",
    )
    return marked_ranges(messages, runs)
