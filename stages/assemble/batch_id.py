"""Gives each task its batch id, which tells apart the tasks of a stream that share a task id.

Task ids have 16 bits. When a stream's ids wrap around, the host and the device each log a flip.
"""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import Array, order_by, run_starts, with_values
from stages.formats.cann_records import DESTROYED, PLAIN_STREAM_BITS
from stages.model.dump_metadata import device_info, dump_info
from stages.model.profile_kinds import RAW
from stages.model.tables import raw
from stages.model.task_keys import task_keys


def batches(tasks: pl.DataFrame, flips: pl.DataFrame, flip_goes_first: bool = False) -> Array:
    """For tasks in time order, the number of their stream's flips before each.

    Threads that race at the wrap take ids 0, 1, ... before the flip is logged. So the tasks just
    before a flip whose ids are under its `limit` belong after it.
    """
    return _batches_and_earlier_flips(tasks, flips, flip_goes_first)[0]


def _batches_and_earlier_flips(
    tasks: pl.DataFrame, flips: pl.DataFrame, flip_goes_first: bool
) -> tuple[Array, pl.DataFrame]:
    """`batches`, and the flips that come before all of these tasks of their stream."""
    size = tasks.height
    if not size or flips.is_empty():
        return np.zeros(size, np.uint16), flips
    order = order_by(tasks["stream"].to_numpy())
    streams = tasks["stream"].to_numpy()[order].astype(np.int64)
    flip_streams = flips["stream"].to_numpy().astype(np.int64)
    earlier = np.searchsorted(
        tasks["tick"].to_numpy(), flips["tick"].to_numpy(), "left" if flip_goes_first else "right"
    )
    # Where each flip falls among the tasks, ordered by stream and then time.
    at = np.searchsorted(streams * (size + 1) + order, flip_streams * (size + 1) + earlier)
    floor = np.searchsorted(streams, flip_streams)
    limits, task_ids = flips["limit"].to_numpy(), tasks["task"].to_numpy()
    # Move each flip back past the tasks that raced it, but not past its stream's first task.
    racing = np.arange(len(at))
    while len(racing):
        raced = task_ids[order[at[racing] - 1]] < limits[racing]
        racing = racing[(at[racing] > floor[racing]) & raced]
        at[racing] -= 1
    # In that order, the number changes only at a flip and where a stream begins.
    cuts = np.sort(np.concatenate([np.flatnonzero(run_starts(streams)), at[at < size]]))
    passed = np.searchsorted(np.sort(at), cuts, "right")
    of_lower_streams = np.searchsorted(np.sort(flip_streams), streams[cuts])
    numbers = np.empty(size, np.uint16)
    own = (passed - of_lower_streams).astype(np.uint16)
    numbers[order] = np.repeat(own, np.diff(cuts, append=size))
    return numbers, flips.filter(at == floor)


def _with_batches(
    tasks: Spilled, flips: pl.DataFrame, flip_goes_first: bool, windows: Windows
) -> Spilled:
    """`batches` from the last window to the first, since a flip may move back over any number."""
    parts = []
    for part in reversed(tasks.in_runs_of(windows.rows)):
        own = part.read("stream", "task", "tick")
        numbers, flips = _batches_and_earlier_flips(own, flips, flip_goes_first)
        parts.append(part.with_columns(windows.spill(pl.DataFrame({"batch": numbers}))))
    return Spilled.concat(reversed(parts))


def _has_batches(tables: Tables) -> bool:
    dump = dump_info(tables)
    return dump.all_export and not dump.chip.is_v6


def host_batch_id(tables: Tables, options: Options, context: Context) -> Tables:
    """Number the generations of each stream's task ids, from the flips of host and device."""
    tasks = tables[raw.HOST_TRACK]
    if _has_batches(tables):
        tasks = with_values(tasks, batch=batches(tasks, _host_flips(tables)))
    return {raw.BATCHED_HOST: tasks}


def _host_in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    tasks = large[raw.HOST_TRACK]
    if _has_batches(small):
        tasks = _with_batches(tasks, _host_flips(small), False, windows)
    return {raw.BATCHED_HOST: tasks}


def _host_flips(tables: Tables) -> pl.DataFrame:
    flips = tables[raw.HOST_FLIPS]
    is_wrap = flips["number"].to_numpy() != DESTROYED
    return with_values(flips, limit=np.where(is_wrap, flips["task"].to_numpy(), 0))


def device_batch_id(tables: Tables, options: Options, context: Context) -> Tables:
    tasks = tables[raw.DEVICE_TASKS]
    flips, goes_first = _device_flips(tables, tasks["stream"], context)
    if _has_batches(tables):
        tasks = with_values(tasks, batch=batches(tasks, flips, goes_first))
    return {raw.BATCHED_DEVICE: tasks, raw.BATCHED_BLOCKS: _blocks(tables, flips, goes_first)}


def _device_in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    tasks = large[raw.DEVICE_TASKS]
    flips, goes_first = _device_flips(small, tasks.distinct("stream"), windows.context)
    if _has_batches(small):
        tasks = _with_batches(tasks, flips, goes_first, windows)
    return {raw.BATCHED_DEVICE: tasks, raw.BATCHED_BLOCKS: _blocks(small, flips, goes_first)}


def _device_flips(
    tables: Tables, logged_streams: pl.Series, context: Context
) -> tuple[pl.DataFrame, bool]:
    """The flips with their limits, and whether one goes before a task with the same tick."""
    flips, native = tables[raw.DEVICE_FLIPS], device_info(tables, context.device).native_decoder
    streams, tasks = flips["stream"].to_numpy(), flips["task"].to_numpy()
    # The scheduler's track may keep flags above a stream id of 11 bits.
    if (streams > PLAIN_STREAM_BITS).any():
        is_logged = np.isin(streams, logged_streams.to_numpy())
        streams = np.where(is_logged, streams, streams & PLAIN_STREAM_BITS)
    limits = np.where((tasks == 0) | (tasks == DESTROYED), 0, tasks + int(native))
    return with_values(flips, stream=streams, limit=limits), not native


def _blocks(tables: Tables, flips: pl.DataFrame, flip_goes_first: bool) -> pl.DataFrame:
    if tables[raw.DEVICE_BLOCKS].is_empty():
        return raw.BATCHED_BLOCKS.empty()
    blocks = tables[raw.DEVICE_BLOCKS].sort("tick", maintain_order=True)
    numbers = batches(blocks, flips if _has_batches(tables) else flips.clear(), flip_goes_first)
    keys = task_keys(blocks["stream"].to_numpy(), blocks["task"].to_numpy(), -1, numbers)
    by_key = blocks.with_columns(key=keys).unique("key", keep="last").sort("key")
    return raw.BATCHED_BLOCKS.conform(by_key)


_HOST = (raw.HOST_TRACK, raw.HOST_FLIPS, raw.DUMP_INFO)
_DEVICE = (raw.DEVICE_TASKS, raw.DEVICE_FLIPS, raw.DEVICE_BLOCKS, raw.DUMP_INFO, raw.DEVICE_INFO)
_BATCHED = (raw.BATCHED_DEVICE, raw.BATCHED_BLOCKS)
BATCH_ID = (
    Stage(
        host_batch_id,
        _HOST,
        [raw.BATCHED_HOST],
        "device",
        kinds=[RAW],
        windowed=Windowed(_host_in_windows, [raw.HOST_TRACK]),
    ),
    Stage(
        device_batch_id,
        _DEVICE,
        _BATCHED,
        "device",
        kinds=[RAW],
        windowed=Windowed(_device_in_windows, [raw.DEVICE_TASKS]),
    ),
)
