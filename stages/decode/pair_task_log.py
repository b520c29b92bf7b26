"""Pairs the starts and ends of a device's task log into timed tasks."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options
from pipeline.table import Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import (
    Array,
    Ints,
    find,
    frame_of,
    order_by,
    pick,
    places,
    run_starts,
    sorted_by,
)
from stages.decode.clock_checks import checked_metadata, device_of
from stages.decode.decode_parts import DecodePart
from stages.decode.record_chunks import Columns
from stages.decode.task_log import type_names
from stages.model.tables.raw import AI_CPU_ENDS, AI_CPU_STARTS, DEVICE_TASKS, TASK_ENDS, TASK_STARTS
from stages.model.task_keys import task_keys, window_key

_KEY = ("stream", "task", "context")
_CLOSE_BY = 1000


def pair_logs(tables: Tables, options: Options, context: Context) -> Tables:
    starts, ends = tables[TASK_STARTS], tables[TASK_ENDS]
    if tables[AI_CPU_STARTS].height:
        starts = pl.concat([starts, tables[AI_CPU_STARTS]])
        ends = pl.concat([ends, tables[AI_CPU_ENDS]])
    rows, end_ticks = pair(starts, ends)
    backwards = 0
    if _may_run_backwards(starts.height, ends.height, len(rows)):
        numbered = (one.with_columns(place=np.arange(one.height)) for one in (starts, ends))
        suspects = _backward_ends(*numbered, rows=rows, total=starts.height)
        backwards = _count_backwards(suspects, [end_ticks])
    _report(starts.height + ends.height - 2 * len(rows), backwards, context)
    return {DEVICE_TASKS: _timed(_in_start_order(starts, rows, end_ticks, context), context)}


def _pair_in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    """A key's starts and ends are counted before they are paired, so windows are of keys."""
    starts, ends = large[TASK_STARTS], large[TASK_ENDS]
    if large[AI_CPU_STARTS].height:
        starts = Spilled.concat([starts, large[AI_CPU_STARTS]])
        ends = Spilled.concat([ends, large[AI_CPU_ENDS]])
    by_key = windows.by_key(
        (starts.select(*_KEY, "tick", "type").with_row_numbers("place"), window_key()),
        (ends.select(*_KEY, "tick").with_row_numbers("place"), window_key()),
    )
    results = list(windows.map(partial(_pair_keys, starts.height), by_key))
    tasks = Spilled.concat(tasks for tasks, _, _ in results)
    pairs, backwards = sum(pairs for _, pairs, _ in results), 0
    if _may_run_backwards(starts.height, ends.height, pairs):
        end_ticks = (one["end_tick"].to_numpy() for one in tasks.frames("end_tick"))
        backwards = _count_backwards(pl.concat(suspects for _, _, suspects in results), end_ticks)
    _report(starts.height + ends.height - 2 * pairs, backwards, windows.context)
    by_time = (window for (window,) in windows.by_key((tasks, pl.col("tick"))))
    return {DEVICE_TASKS: windows.concat(_timed_window, by_time)}


def _pair_keys(
    total: int, window: tuple[Spilled, ...], windows: Windows
) -> tuple[Spilled, int, pl.DataFrame]:
    """The tasks of some keys, the number of pairs, and ends that may lie before their starts."""
    starts, ends = (rows.read() for rows in window)
    rows, end_ticks = pair(starts, ends)
    tasks = pl.DataFrame(_in_start_order(starts, rows, end_ticks, windows.context))
    return windows.spill(tasks), len(rows), _backward_ends(starts, ends, rows=rows, total=total)


def _timed_window(tasks: Spilled, windows: Windows) -> pl.DataFrame:
    in_order = sorted_by(tasks.read(), "tick")
    return _timed({column.name: column.to_numpy() for column in in_order}, windows.context)


def _report(unpaired: int, backwards: int, context: Context) -> None:
    folder = device_of(context).folder
    detail = "skipped: task starts with no end, and ends with no start."
    context.problems.note(folder, "unpaired_task_logs", unpaired, detail)
    detail = "skipped: tasks that end before they start."
    context.problems.damage(folder, "bad_time", backwards, detail)


def _in_start_order(
    starts: pl.DataFrame, rows: Ints, end_ticks: Ints, context: Context
) -> dict[str, Array]:
    """The ids, type and ticks of the paired `rows`. Tasks that tie stay in the order of keys."""
    if len(repeats := _repeats(starts, rows, end_ticks)):
        detail = "skipped: tasks that are in the log twice. Copy the dump again."
        context.problems.damage(device_of(context).folder, "repeated_records", len(repeats), detail)
        rows, end_ticks = np.delete(rows, repeats), np.delete(end_ticks, repeats)
    order = order_by(starts["tick"].to_numpy()[rows])
    rows, end_ticks = rows[order], end_ticks[order]
    found = {name: starts[name].to_numpy()[rows] for name in (*_KEY, "tick", "type")}
    return found | {"end_tick": end_ticks}


def _timed(found: dict[str, Array], context: Context) -> pl.DataFrame:
    times = device_of(context).clock.times(found["tick"], found["end_tick"])
    names = type_names(context.once(checked_metadata).chip)
    columns: Columns = {**found, **times._asdict(), "device_type": names[found["type"]]}
    return frame_of(DEVICE_TASKS, columns, device=context.device, batch=0)


def _may_run_backwards(starts: int, ends: int, pairs: int) -> bool:
    return pairs not in (starts, ends)


def _backward_ends(
    starts: pl.DataFrame, ends: pl.DataFrame, *, rows: Ints, total: int
) -> pl.DataFrame:
    """The ends that lie before an unpaired start of their key, at a `place` in the log close by.

    The start and the end of a capture can also cut two tasks of one key, but those are far apart in
    the log, which has `total` starts.
    """
    if len(rows) == starts.height:
        return ends.select(*_KEY, "tick").clear()
    is_lone = np.ones(starts.height, bool)
    is_lone[rows] = False
    lone_starts = starts.filter(is_lone).unique(_KEY, keep="first")
    before = ends.join(lone_starts, on=_KEY, suffix="_of_start").filter(
        pl.col("tick") < pl.col("tick_of_start"),
        (pl.col("place") - pl.col("place_of_start")).abs() <= min(total // 2, _CLOSE_BY),
    )
    return before.select(*_KEY, "tick")


def _count_backwards(ends: pl.DataFrame, paired_ticks: Iterable[Array]) -> int:
    """Count the tasks that end before they start: the keys of those `ends` that are unpaired."""
    for ticks in paired_ticks if ends.height else ():
        ends = ends.filter(~np.isin(ends["tick"].to_numpy(), ticks))
    return ends.n_unique(_KEY)


def _repeats(starts: pl.DataFrame, rows: Ints, end_ticks: Ints) -> Ints:
    """The indexes into `rows` of tasks that have the same key and times as the task before."""
    places = np.flatnonzero(end_ticks[1:] == end_ticks[:-1]) + 1
    for name in (*_KEY, "tick"):
        values = starts[name].to_numpy()
        places = places[values[rows[places]] == values[rows[places - 1]]]
    return places


def pair(starts: pl.DataFrame, ends: pl.DataFrame) -> tuple[Ints, Ints]:
    """The rows of `starts` that have an end, sorted by key and time, and the tick of each end."""
    rows, start_keys, start_ticks = _by_key(starts)
    _, end_keys, end_ticks = _by_key(ends)
    if np.array_equal(start_keys, end_keys) and (end_ticks >= start_ticks).all():
        return rows, end_ticks

    # A key with as many ends as starts pairs by position, unless that puts an end first.
    first = np.flatnonzero(run_starts(start_keys))
    other_first = np.flatnonzero(run_starts(end_keys))
    counts = np.diff(first, append=len(rows))
    other_counts = np.diff(other_first, append=len(end_keys))
    other = find(end_keys[other_first], start_keys[first])
    even = np.repeat(counts == pick(other_counts, other, 0), counts)
    partner = np.where(even, np.repeat(pick(other_first, other, 0), counts) + places(counts), -1)
    backwards = np.flatnonzero(even & (pick(end_ticks, partner, 0) < start_ticks))
    partner[np.isin(start_keys, start_keys[backwards])] = -1

    # For any other key, an end belongs to the start just before it.
    lone_starts = np.flatnonzero(partner < 0)
    taken = np.zeros(len(end_keys) + 1, bool)
    taken[partner] = True
    lone_ends = np.flatnonzero(~taken[:-1])
    keys = np.concatenate([start_keys[lone_starts], end_keys[lone_ends]])
    order = order_by(keys, np.concatenate([start_ticks[lone_starts], end_ticks[lone_ends]]))
    before, after, split = order[:-1], order[1:], len(lone_starts)
    paired = (before < split) & (after >= split) & (keys[before] == keys[after])
    partner[lone_starts[before[paired]]] = lone_ends[after[paired] - split]
    return rows[partner >= 0], end_ticks[partner[partner >= 0]]


def _by_key(logs: pl.DataFrame) -> tuple[Ints, Ints, Array]:
    ids = [logs[name].to_numpy() for name in _KEY]
    keys, ticks = task_keys(*ids), logs["tick"].to_numpy()
    order = order_by(*ids)
    by_key, by_time = keys[order], ticks[order]
    # The log is in time order for each key, unless the device wrote its buffers out of turn.
    if ((by_key[1:] == by_key[:-1]) & (by_time[1:] < by_time[:-1])).any():
        order = order_by(*ids, ticks)
        by_time = ticks[order]
    return order, by_key, by_time


_LOGS = (TASK_STARTS, TASK_ENDS, AI_CPU_STARTS, AI_CPU_ENDS)
PARTS = (
    DecodePart(pair_logs, _LOGS, [DEVICE_TASKS], "device", windowed=Windowed(_pair_in_windows)),
)
