"""The slices of one profile, each on a track, and the arrows between them."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from pipeline.table import TEXT, DataType, Table
from stages.algorithms.intervals import END, bounds
from stages.model.tables.account import SEGMENTS
from stages.model.tables.communication import TRANSFERS
from stages.model.tables.critical_path import CRITICAL_PATH
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import API, OPS, STEPS
from stages.model.tables.ranges import RANGES
from stages.sinks.trace.track_layout import disjoint_tracks, nesting_tracks

HOST = -1
"""Stands for the device of what ran on the host."""

# In the order in which they are drawn: each category, and the name of its lanes.
LANE_NAMES = {
    "step": "Steps",
    "finding": "Findings",
    "range": "Ranges",
    "op": "Ops",
    "api": "Runtime calls",
    "path": "Critical path",
    "segment": "Account of time",
    "kernel": "Stream",
    "collective": "Collectives",
    "task": "Copies and waits",
    "transfer": "Plane",
}
CATEGORY = pl.Enum(list(LANE_NAMES))
ARGUMENTS = (
    *("step", "kernel_id", "op_type", "task_type", "input_shapes", "size_bytes"),
    *("instance", "cost_ns"),
)
IS_LAUNCHED = pl.col("category").is_in(["kernel", "collective", "task"])

_LANE = ("device", "category", "lane")
SLICE_COLUMNS: dict[str, DataType] = {
    "device": pl.Int32,
    "category": CATEGORY,
    "lane": pl.Int64,
    "name": TEXT,
    **dict.fromkeys(["start_ns", "duration_ns", "launch_ns", "op_id"], pl.Int64),
    **dict.fromkeys(["step", "kernel_id", "size_bytes", "cost_ns"], pl.Int64),
    **dict.fromkeys(["op_type", "task_type", "input_shapes", "instance"], TEXT),
}


def slices_of(scans: Mapping[Table, pl.LazyFrame], skews_ns: Mapping[int, int]) -> pl.LazyFrame:
    """The rows of every table, in common columns and on the host's clock.

    `skews_ns` says how far behind the host's each device's clock is, if it is.
    """
    is_collective = pl.col("role") == "collective"
    kernel = pl.when(is_collective).then(pl.lit("collective")).otherwise(pl.lit("kernel"))
    host, stream, thread = pl.lit(HOST), pl.col("stream"), pl.col("thread")
    changes: dict[Table, dict[str, pl.Expr]] = {
        STEPS: {"category": pl.lit("step"), "device": host, "name": pl.format("Step {}", "step")},
        OPS: {"category": pl.lit("op"), "device": host, "lane": thread},
        API: {"category": pl.lit("api"), "device": host, "lane": thread},
        KERNELS: {"category": kernel, "lane": stream},
        TASKS: {
            "category": pl.lit("task"),
            "lane": stream,
            "name": pl.coalesce("name", "task_type"),
        },
        TRANSFERS: {"category": pl.lit("transfer"), "lane": pl.col("plane")},
        RANGES: {"category": pl.lit("range"), "lane": thread},
        CRITICAL_PATH: {
            "category": pl.lit("path"),
            "name": pl.concat_str("what", "name", separator=": ", ignore_nulls=True),
        },
        SEGMENTS: {
            "category": pl.lit("segment"),
            "name": pl.concat_str("state", "cause", separator=": ", ignore_nulls=True),
        },
    }
    parts = []
    for table, scan in scans.items():
        # Kernels and the parts of collectives are tasks too, and have lanes of their own.
        rows = scan.filter(pl.col("role").is_in(["copy", "wait"])) if table is TASKS else scan
        rows = _both_sides(rows) if table is RANGES else rows
        own = {name: pl.col(name) for name in table.schema} | changes[table]
        own["start_ns"] += _table_skew_ns(table, skews_ns)
        parts.append(
            rows.select(
                own.get(name, pl.lit(None)).cast(dtype).alias(name)
                for name, dtype in SLICE_COLUMNS.items()
            )
        )
    return pl.concat(parts)


def _both_sides(ranges: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each range on the host, and one for each of its runs on a device."""
    on_host = ranges.unique("range_id", keep="first", maintain_order=True).with_columns(
        device=pl.lit(HOST, pl.Int32),
        duration_ns=pl.when("is_mark").then(0).otherwise("duration_ns"),
    )
    on_device = ranges.drop_nulls(["device", "device_start_ns"]).with_columns(
        thread="stream",
        start_ns="device_start_ns",
        duration_ns=pl.when("is_mark").then(0).otherwise("device_duration_ns"),
    )
    return pl.concat([on_host, on_device])


def _table_skew_ns(table: Table, skews_ns: Mapping[int, int]) -> pl.Expr:
    """What to add to the times of a table's rows to have them on the host's clock."""
    if not skews_ns or table in (OPS, API):
        return pl.lit(0)
    if table is STEPS:
        # A step that a device marked does not say which device that was.
        return pl.when(marked_on="device").then(max(skews_ns.values())).otherwise(0)
    return skew_ns(skews_ns)


def skew_ns(skews_ns: Mapping[int, int]) -> pl.Expr:
    """How far the clock of each row's `device` is behind the host's."""
    if not skews_ns:
        return pl.lit(0)
    return pl.col("device").replace_strict(skews_ns, default=0, return_dtype=pl.Int64)


def on_tracks(slices: pl.DataFrame) -> pl.DataFrame:
    """Sort by lane and start, and add `track`, which counts from 0 within each lane."""
    slices = slices.sort(
        *_LANE, "start_ns", "duration_ns", descending=[False] * 4 + [True], maintain_order=True
    )
    starts, ends = bounds(slices)
    tracks = np.zeros(slices.height, np.int64)
    first = 0
    for _, category, _, count in slices.group_by(_LANE, maintain_order=True).len().iter_rows():
        lane = slice(first, first + count)
        spread = nesting_tracks if category in ("op", "api", "range") else disjoint_tracks
        tracks[lane] = spread(starts[lane], ends[lane])
        first += count
    return slices.with_columns(track=tracks)


def launches(slices: pl.DataFrame) -> pl.DataFrame:
    """One row for each arrow: to a device slice, from its op or else from its launch call."""
    category = pl.col("category")
    place = {"from_pid": "pid", "from_tid": "tid", "from_ns": "start_ns"}
    launched = slices.filter(IS_LAUNCHED).select("pid", "tid", "start_ns", "launch_ns", "op_id")
    ops = slices.filter(category == "op").select("op_id", **place)
    by_op = launched.join(ops, on="op_id", maintain_order="left")

    calls = slices.filter(category == "api").select(**place, call_end_ns=END)
    by_call = (
        launched.join(ops, on="op_id", how="anti", maintain_order="left")
        .drop_nulls("launch_ns")
        .sort("launch_ns", maintain_order=True)
        .join_asof(
            calls.sort("from_ns", maintain_order=True), left_on="launch_ns", right_on="from_ns"
        )
        .filter(pl.col("launch_ns") <= pl.col("call_end_ns"))
    )
    return pl.concat([by_op, by_call.select(by_op.columns)])
