"""The host's time in which the work of the selected steps or time window was asked for."""

import numpy as np
import polars as pl

from pipeline.chosen import Window
from pipeline.context import Context
from pipeline.table import Tables
from stages.algorithms.arrays import Ints
from stages.algorithms.intervals import END, Intervals, bounds
from stages.decode.clock_checks import checked_metadata
from stages.model.needed_ops import starts_within
from stages.model.tables.raw import BATCHED_DEVICE, BATCHED_HOST

_KEY = ("device", "stream", "task", "batch")
TASK_COLUMNS = {BATCHED_HOST: (*_KEY, "tick"), BATCHED_DEVICE: (*_KEY, "start_ns", "duration_ns")}
"""What `chosen_time` reads."""


def chosen_time(steps: pl.DataFrame, tables: Tables, context: Context) -> Intervals | None:
    """None if it is not known before the kernels are, since the steps may have to be inferred."""
    chosen = context.chosen
    if tables[BATCHED_DEVICE].is_empty():
        return None
    if chosen.steps and _hold_tasks(steps, tables, context):
        steps = steps.sort("start_ns")
        starts, ends = bounds(steps)
        # A step's last moment is the next one's if that has begun.
        ends = np.minimum(ends + 1, np.append(starts[1:], np.iinfo(np.int64).max))
        is_chosen = steps["step"].is_in(chosen.steps).to_numpy()
        spans = Intervals.union(starts[is_chosen], ends[is_chosen])
        if steps["marked_on"][0] == "host" or not spans:
            return spans
        return _with_launches((int(spans.starts[0]), int(spans.ends[-1])), tables, context)
    return _with_launches(chosen.window, tables, context) if chosen.window else None


def _hold_tasks(steps: pl.DataFrame, tables: Tables, context: Context) -> bool:
    """Steps in which nothing was sent or run are set aside for inferred ones."""
    spans = Intervals.of(steps)
    if not spans or not starts_within(spans, tables[BATCHED_DEVICE]["start_ns"].to_numpy()).any():
        return False
    sent_ns = _wall_ns(tables[BATCHED_HOST]["tick"], context)
    return bool(steps["marked_on"][0] == "device" or starts_within(spans, sent_ns).any())


def _with_launches(window: Window, tables: Tables, context: Context) -> Intervals:
    """The window, and the time in which the tasks that run in it were sent, however long before."""
    dump = context.once(checked_metadata)
    running = tables[BATCHED_DEVICE].filter(pl.col("start_ns") < window[1], window[0] <= END)
    key = [name for name in _KEY if name not in dump.ids_not_logged]
    sent_ns = _wall_ns(tables[BATCHED_HOST].join(running, key, "semi")["tick"], context)
    return Intervals.union([sent_ns.min(initial=window[0])], [sent_ns.max(initial=window[1]) + 1])


def _wall_ns(ticks: pl.Series, context: Context) -> Ints:
    return context.once(checked_metadata).host_clock.wall_ns(ticks.to_numpy())
