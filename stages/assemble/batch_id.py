"""Gives each task its batch id, which tells apart the tasks of a stream that share a task id.

Task ids have 16 bits. When a stream's ids wrap around, the host and the device each log a flip.
"""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.algorithms.arrays import Array, order_by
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
    size = tasks.height
    if not size or flips.is_empty():
        return np.zeros(size, np.uint16)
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
    passed = np.cumsum(np.bincount(at, minlength=size + 1)[:size])
    of_lower_streams = np.append(0, np.cumsum(np.bincount(flip_streams, minlength=1 << 16)))
    numbers = np.empty(size, np.uint16)
    numbers[order] = passed - of_lower_streams[streams]
    return numbers


def _has_batches(tables: Tables) -> bool:
    dump = dump_info(tables)
    return dump.all_export and not dump.chip.is_v6


def host_batch_id(tables: Tables, options: Options, context: Context) -> Tables:
    """Number the generations of each stream's task ids, from the flips of host and device."""
    tasks = tables[raw.HOST_TRACK]
    if _has_batches(tables):
        limit = pl.when(pl.col("number") != DESTROYED).then("task").otherwise(0)
        flips = tables[raw.HOST_FLIPS].with_columns(limit=limit)
        tasks = tasks.with_columns(batch=batches(tasks, flips))
    return {raw.BATCHED_HOST: tasks}


def device_batch_id(tables: Tables, options: Options, context: Context) -> Tables:
    tasks = tables[raw.DEVICE_TASKS]
    blocks = tables[raw.DEVICE_BLOCKS].sort("tick", maintain_order=True)
    # The scheduler's track may keep flags above a stream id of 11 bits.
    stream = pl.col("stream")
    is_logged = stream.is_in(tasks["stream"].unique().implode())
    as_logged = pl.when(is_logged).then(stream).otherwise(stream & PLAIN_STREAM_BITS)
    block_batches = np.zeros(blocks.height, np.uint16)
    if _has_batches(tables):
        native = device_info(tables, context.device).native_decoder
        has_limit = ~pl.col("task").is_in([0, DESTROYED])
        limit = pl.when(has_limit).then(pl.col("task") + int(native)).otherwise(0)
        flips = tables[raw.DEVICE_FLIPS].with_columns(as_logged, limit=limit)
        tasks = tasks.with_columns(batch=batches(tasks, flips, flip_goes_first=not native))
        block_batches = batches(blocks, flips, flip_goes_first=not native)
    keys = task_keys(blocks["stream"].to_numpy(), blocks["task"].to_numpy(), -1, block_batches)
    by_key = blocks.with_columns(key=keys).unique("key", keep="last").sort("key")
    return {raw.BATCHED_DEVICE: tasks, raw.BATCHED_BLOCKS: raw.BATCHED_BLOCKS.conform(by_key)}


_HOST = (raw.HOST_TRACK, raw.HOST_FLIPS, raw.DUMP_INFO)
_DEVICE = (raw.DEVICE_TASKS, raw.DEVICE_FLIPS, raw.DEVICE_BLOCKS, raw.DUMP_INFO, raw.DEVICE_INFO)
_BATCHED = (raw.BATCHED_DEVICE, raw.BATCHED_BLOCKS)
BATCH_ID = (
    Stage(host_batch_id, _HOST, [raw.BATCHED_HOST], "device", kinds=[RAW]),
    Stage(device_batch_id, _DEVICE, _BATCHED, "device", kinds=[RAW]),
)
