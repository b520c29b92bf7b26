"""The allocator's records, as allocations and as samples of its totals."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.arrays import (
    filtered,
    first_known,
    is_known,
    is_one_of,
    next_rows,
    pick,
    taken,
    with_values,
)
from stages.algorithms.group_ids import group_ids
from stages.algorithms.intervals import Intervals
from stages.algorithms.text_columns import category_codes, each_distinct
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.decode.framework.spans_by_time import SpansByTime
from stages.formats import framework_records
from stages.formats.memory_rows import memory_in_order, memory_on_devices
from stages.model.tables.host import MEMORY
from stages.model.tables.vendor_layout import ALLOCATOR_RECORDS, TOTALS

_BOTH = replace(MEMORY, columns=[*MEMORY.columns, *ALLOCATOR_RECORDS.columns])
_COMPONENTS = {
    framework_records.CACHING_ALLOCATOR: "framework",
    framework_records.WORKSPACE: "workspace",
}
_SPAN = ("thread", "start_ns", "duration_ns")
_OPERATOR = r"^(?:aten|npu)|^\w+::\w+$"
"""An op of PyTorch's dispatcher, unlike a range around the call of CANN such as `aclnnMm`."""


def read_memory(
    folder: FrameworkFolder, ops: Spilled, jobs: Spilled | None, steps: pl.DataFrame
) -> Spilled | None:
    """Rows with the columns of both `memory` and `allocator_records`."""
    storage, events = folder.storage, _events(folder)
    if events is None:
        return None
    samples = storage.map(_BOTH.conform, events)
    allocations = storage.by_key(_allocations, (events.with_row_numbers("row"), pl.col("address")))
    allocations = storage.in_file_order(allocations, "row")
    del events
    ops_by_time = SpansByTime(ops.select("op_id", "name", *_SPAN), storage)
    jobs_by_time = None if jobs is None else SpansByTime(storage.map(_job_spans, jobs), storage)
    allocations = storage.map(partial(_with_ops, ops_by_time, jobs_by_time), allocations)
    memory = memory_in_order([allocations, samples], steps, storage)
    return memory_on_devices(memory, folder.devices, folder.context, storage)


def _events(folder: FrameworkFolder) -> Spilled | None:
    events = folder.tagged(framework_records.MEMORY_FILE, framework_records.MEMORY_USAGES)
    if events is None:
        return None
    storage = folder.storage
    events = storage.sorted_by(storage.map(_npu_events, events), "time_ns")
    # With several indexes, it takes the records of each to tell which device it is.
    if folder.skim and len(events.distinct("device")) == 1:
        columns = ("time_ns", "component", "address", "event", "allocator")
        events = storage.chosen(events, columns, partial(_during, spans=folder.skim.spans))
    return events


def _npu_events(records: pl.DataFrame) -> pl.DataFrame:
    events = _in_newest_layout(filtered(records, records["device_type"] == framework_records.NPU))
    totals = {name: f"{name}_bytes" for name in ("allocated", "reserved", "active")}
    return events.rename({"time": "time_ns", **totals}).with_columns(
        pl.col("component").replace_strict(_COMPONENTS, default="other", return_dtype=TEXT),
        kind=pl.lit("sample", TEXT),
    )


def _during(events: pl.DataFrame, spans: Intervals) -> pl.DataFrame:
    """The events in `spans`, and after each span the one that may release a block of it."""
    times = events["time_ns"].to_numpy()
    firsts, stops = times.searchsorted(spans.starts), times.searchsorted(spans.ends, "right")
    parts = [events.clear()]
    for first, stop, following in zip(firsts, stops, [*firsts[1:], len(times)], strict=False):
        later = events[stop:following]
        is_first = pl.struct("component", "address").is_first_distinct()
        ends_a_block = pl.col("event").is_in([framework_records.ALLOCATE, framework_records.FREE])
        is_internal = pl.col("allocator") == framework_records.INTERNAL_ALLOCATOR
        keys = later[["component", "address", "event", "allocator"]].with_row_index()
        rows = keys.filter(ends_a_block, is_internal).filter(is_first)["index"]
        parts += [events[first : min(stop, following)], later[rows]]
    return pl.concat(parts, rechunk=True)


def _in_newest_layout(records: pl.DataFrame) -> pl.DataFrame:
    if "component" in records:  # the last field to be added
        return records
    implied = {
        "active": pl.lit(None, pl.Int64),
        "stream": pl.lit(None, pl.Int64),
        "event": pl.when(pl.col("size") > 0)
        .then(framework_records.ALLOCATE)
        .otherwise(framework_records.FREE),
        "component": pl.lit(framework_records.CACHING_ALLOCATOR),
        "allocator": pl.lit(framework_records.INTERNAL_ALLOCATOR),
    }
    return records.with_columns(**{name: implied[name] for name in implied if name not in records})


def _allocations(events: pl.DataFrame) -> pl.DataFrame:
    """An allocation ends with the next event at its address, if that frees it."""
    events = filtered(events, events["allocator"] == framework_records.INTERNAL_ALLOCATOR)
    kinds, device, address = (events[name].to_numpy() for name in ("event", "device", "address"))
    blocks = group_ids(device, category_codes(events["component"]), address)
    allocates, frees = kinds == framework_records.ALLOCATE, kinds == framework_records.FREE
    following = next_rows(blocks)
    reusable = np.where(
        pick(kinds == framework_records.FREE_BLOCK, following, False), following, -1
    )

    rows = np.flatnonzero(allocates | frees)
    following = pick(rows, next_rows(blocks[rows]), -1)
    releases = np.where(frees[rows], rows, np.where(pick(frees, following, False), following, -1))
    # What was allocated before the capture began has only its release, which stands for it.
    is_kept = allocates[rows] | ~np.isin(rows, releases[allocates[rows]])
    rows, releases = rows[is_kept], releases[is_kept]

    readings = events[["time_ns", *TOTALS]]
    at_release = taken(readings, releases)
    return with_values(
        taken(events[["row", "device", "component", "thread", "size", "stream"]], rows),
        **taken(readings, np.where(allocates[rows], rows, -1)).to_dict(),
        **{f"release_{total}": at_release[total] for total in TOTALS},
        release_ns=at_release["time_ns"],
        reusable_ns=taken(events["time_ns"], pick(reusable, releases, -1)),
    ).with_columns(kind=pl.lit("allocation", TEXT), size_bytes=pl.col("size").abs())


def _job_spans(jobs: pl.DataFrame) -> pl.DataFrame:
    spans = jobs[["thread", "start_ns", "op_thread", "queued_ns"]]
    return with_values(spans, duration_ns=jobs["end_ns"] - jobs["start_ns"])


def _with_ops(
    ops: SpansByTime, jobs: SpansByTime | None, allocations: pl.DataFrame
) -> pl.DataFrame:
    """Add the `name` and `op_id` of the op that asked for each allocation.

    Within a queued job, that is the innermost operator around the job's enqueue, or else the
    innermost range.
    """
    threads, times_ns = allocations["thread"], allocations["time_ns"]
    job = None if jobs is None else jobs.holders(threads, times_ns)
    if job is None or not len(queued := np.flatnonzero(is_known(job["queued_ns"]))):
        found = ops.holders(threads, times_ns, _named_ranges)
    else:
        threads = first_known(job["op_thread"], threads)
        times_ns = first_known(job["queued_ns"], times_ns)
        ranges = ops.holders(threads, times_ns, _named_ranges)
        operators = ops.holders(threads[queued], times_ns[queued], _operators)
        rows, known = np.arange(len(ranges)), np.flatnonzero(is_known(operators["op_id"]))
        rows[queued[known]] = len(ranges) + known
        found = taken(pl.concat([ranges, operators])[["op_id", "name"]], rows)
    return _BOTH.conform(with_values(allocations, op_id=found["op_id"], name=found["name"]))


def _named_ranges(ops: pl.DataFrame) -> pl.DataFrame:
    is_allocators = is_one_of(ops["name"], *framework_records.ALLOCATOR_RANGES)
    return filtered(ops, is_known(ops["name"]) & ~is_allocators)


def _operators(ops: pl.DataFrame) -> pl.DataFrame:
    return filtered(ops, each_distinct(ops["name"], lambda name: name.str.contains(_OPERATOR)))
