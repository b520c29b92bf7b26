"""Kernels whose end cannot be right, since they run far over later ones of their stream."""

from pathlib import Path

import numpy as np
import polars as pl

from pipeline.problems import Problems
from stages.algorithms.arrays import Ints, filled, filtered, is_known, order_by
from stages.model.collective_names import group_ending

MIN_OVERRUN_NS = 10**6
MIN_COVERED = 2
"""A healthy kernel may overlap the next of its stream, whose start is stamped while it waits."""

RUNS_IN_TURN = (pl.col("role") == "compute") | (
    (pl.col("task_type") == "COMMUNICATION") & (pl.col("role") != "in_collective")
)
"""The kernels and tasks that a stream runs one after another. Waits and sub-tasks overlap."""


def with_overruns_cut(
    rows: pl.DataFrame,
    path: Path,
    problems: Problems,
    *,
    runs_in_turn: pl.Expr = RUNS_IN_TURN,
    task: str = "task_id",
) -> pl.DataFrame:
    """End a kernel that runs far over later ones of its stream where the next starts; report it.

    Kernels that share their `task` are parts of one launch, such as a graph, and may run at once.
    """
    if rows.is_empty() or not (is_long := rows["duration_ns"] > MIN_OVERRUN_NS).any():
        return rows
    # Long waits are common, and long kernels are not.
    in_turn = rows.select(runs_in_turn).to_series()
    if not (in_turn & is_long).any():
        return rows
    needed = rows[["stream", task, "start_ns", "duration_ns"]]
    is_checked = np.all([filled(in_turn, False), *map(is_known, needed)], axis=0)
    if len(places := np.flatnonzero(is_checked)) <= MIN_COVERED:
        return rows
    streams, tasks, starts, durations = (one.to_numpy() for one in filtered(needed, is_checked))
    devices = filled(rows["device"], 0)[places] if "device" in rows else np.zeros_like(places)
    order = order_by(devices, streams, starts)
    streams = (devices.astype(np.int64) << 48 ^ streams)[order]
    starts, durations = starts[order], durations[order]
    late = _overruns(streams, tasks[order], starts, durations)
    if not len(late):
        return rows
    problems.damage(
        path,
        "overlong_kernels",
        len(late),
        "Kernels that run far over later ones of their own stream or group, so their end cannot "
        "be right. Each is taken to end where the next one starts.",
    )
    return rows.with_columns(
        rows["duration_ns"].clone().scatter(places[order[late]], starts[late + 1] - starts[late])
    )


def with_collective_overruns_cut(
    rows: pl.DataFrame, path: Path, problems: Problems
) -> pl.DataFrame:
    """`with_overruns_cut` for HCCL's collectives, which have no stream. A group runs them in turn.

    `rows` are collectives, or kernels with a `role`. Sends and receives may overlap, and so may
    what the AI CPU drives. Names that repeat are of two groups whose hashes end alike.
    """
    own = rows[["device", "name", "start_ns", "duration_ns"]].with_row_index("task_id")
    own = own.filter(rows["role"] == "collective") if "role" in rows else own
    starts, durations = (filled(own[name], 0) for name in ("start_ns", "duration_ns"))
    order = order_by(starts)
    limits = (starts + durations - MIN_OVERRUN_NS)[order]
    if not (limits[:-MIN_COVERED] > starts[order][MIN_COVERED:]).any():
        return rows
    name = pl.col("name").cast(pl.String)
    own = own.with_columns(stream=group_ending(name).cast(pl.Int64))
    may_overlap = name.str.contains("(?i)send|receive|recv|aicpu")
    are_distinct = (name.n_unique() == pl.len()).over("device", "stream")
    cut = with_overruns_cut(own, path, problems, runs_in_turn=~may_overlap & are_distinct)
    if cut is own:
        return rows
    return rows.with_columns(
        rows["duration_ns"].clone().scatter(cut["task_id"], cut["duration_ns"])
    )


def _overruns(streams: Ints, tasks: Ints, starts: Ints, durations: Ints) -> Ints:
    """The indexes of kernels that overrun. The arrays are sorted by device, stream and start."""
    long = np.flatnonzero(durations[:-MIN_COVERED] > MIN_OVERRUN_NS)
    # Count from the last kernel of the same launch.
    launch_ends = np.flatnonzero(np.append(tasks[1:] != tasks[:-1], True))
    later = launch_ends[launch_ends.searchsorted(long)] + MIN_COVERED
    long, later = long[later < len(streams)], later[later < len(streams)]
    until_later_ends = starts[later] - starts[long] + durations[later].clip(min=0)
    covers = durations[long] - MIN_OVERRUN_NS > until_later_ends
    late: Ints = long[covers & (streams[later] == streams[long])]
    # If many kernels of a stream overrun, its number is shared by several streams or devices.
    for stream, found in zip(*np.unique(streams[late], return_counts=True), strict=True):
        if found > max(3, (streams == stream).sum() // 100):
            late = late[streams[late] != stream]
    return late
