"""Finds the API call that sent each of the host's tasks."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pipeline.table import Tables
from pipeline.windows import Large, Windows
from stages.algorithms.arrays import Ints, SpanIndex, order_by, pick
from stages.algorithms.intervals import END, bounds
from stages.algorithms.nesting import holder_rows
from stages.model.cann_enums import ACL_LEVEL, LEVELS, MODEL_LEVEL, NODE_LEVEL
from stages.model.dump_metadata import dump_info
from stages.model.tables import raw
from stages.model.tables.vendor_layout import CONNECTIONS, EVENT_CALLS, LINKED_CALLS

_CAN_SEND = [LEVELS[level] for level in (ACL_LEVEL, MODEL_LEVEL, NODE_LEVEL)]
_START, _LEVEL = pl.col("start_ns"), pl.col("level")


def connect_launches(large: Large, small: Tables, windows: Windows) -> Iterator[Tables]:
    """An op's task and a sub-task belong to their node call, any other to the innermost call."""
    clock = dump_info(small).host_clock
    every = large[LINKED_CALLS].select(
        "connection", "level", "name", "thread", "start_ns", "duration_ns"
    )
    reaches = [
        (run, run.read("start_ns", "duration_ns").select(_START.min(), last=END.max()).row(0))
        for run in every.in_runs_of(windows.rows)
        if run.height
    ]
    sent = large[raw.BATCHED_HOST].select("thread", "tick")
    sent = sent.with_columns(large[raw.LAUNCHES].select("name", "collective"))
    for run in sent.in_runs_of(windows.rows):
        if not run.height:
            continue
        tasks = run.read().cast({"thread": pl.Int64})
        times = clock.wall_ns(tasks["tick"].to_numpy())
        first, last = int(times.min()), int(times.max())
        may_hold = _LEVEL.is_in(_CAN_SEND) & (last > _START) & (first <= END) & (END > _START)
        near = (one for one, (begin, end) in reaches if begin < last and end >= first)
        calls = pl.concat(
            [every.between(0, 0).read(), *(one.read().filter(may_hold) for one in near)]
        )

        rows = np.full(tasks.height, -1)
        of_node = (tasks["name"].is_not_null() | (tasks["collective"] >= 0)).to_numpy()
        nodes = np.flatnonzero((calls["level"] == LEVELS[NODE_LEVEL]).to_numpy())
        found = _innermost(calls[nodes], tasks["thread"].filter(of_node), times[of_node])
        rows[of_node] = pick(nodes, found, -1)
        rest = rows < 0
        rows[rest] = _innermost(calls, tasks["thread"].filter(rest), times[rest])
        columns = {
            # Tasks that no call holds share a number that no call has.
            "connection": pick(calls["connection"].to_numpy(), rows, every.height + 1),
            "sent_by_event": pick(calls["name"].is_in(EVENT_CALLS).to_numpy(), rows, False),
        }
        yield {CONNECTIONS: pl.DataFrame(columns)}


def _innermost(calls: pl.DataFrame, threads: pl.Series, times: Ints) -> Ints:
    """For each thread and time, the row of the innermost call around it, or -1.

    A call does not hold a task that was sent at the very moment when the call began.
    """
    starts, ends = bounds(calls)
    order = order_by(starts, -ends)
    latest = SpanIndex(calls["thread"].to_numpy()[order], starts[order], ends[order])
    rows = pick(order, latest.holding(threads.to_numpy(), times, "right"), -1)
    # Mostly that is the last call to begin. The others need the slower search through the nesting.
    rest = rows < 0
    spans = calls.select("thread", _START + 1, pl.col("duration_ns") - 1)
    rows[rest] = holder_rows(spans, threads.filter(rest), pl.Series(times[rest]))
    return rows
