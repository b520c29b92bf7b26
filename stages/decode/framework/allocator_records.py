"""The allocator's records, as allocations and as samples of its totals."""

from dataclasses import replace

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.arrays import (
    Ints,
    filtered,
    is_known,
    is_one_of,
    next_rows,
    pick,
    sorted_by,
    taken,
    with_values,
)
from stages.algorithms.group_ids import group_ids
from stages.algorithms.intervals import Intervals
from stages.algorithms.nesting import holder_rows
from stages.algorithms.text_columns import category_codes, each_distinct
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.formats import framework_records
from stages.formats.memory_rows import memory_in_order, memory_on_devices
from stages.model.tables.host import MEMORY
from stages.model.tables.vendor_layout import ALLOCATOR_RECORDS, TOTALS

_BOTH = replace(MEMORY, columns=[*MEMORY.columns, *ALLOCATOR_RECORDS.columns])
_COMPONENTS = {
    framework_records.CACHING_ALLOCATOR: "framework",
    framework_records.WORKSPACE: "workspace",
}
_OPERATOR = r"^(?:aten|npu)|^\w+::\w+$"
"""An op of PyTorch's dispatcher, unlike a range around the call of CANN such as `aclnnMm`."""


def read_memory(
    folder: FrameworkFolder, ops: pl.DataFrame, jobs: pl.DataFrame | None, steps: pl.DataFrame
) -> Spilled | None:
    """Rows with the columns of both `memory` and `allocator_records`."""
    storage, events = folder.storage, _events(folder)
    if events is None:
        return None
    samples = storage.joined(map(_BOTH.conform, storage.slices(events)))
    parts = storage.slices(_allocations(events))
    del events
    allocations = storage.joined(_BOTH.conform(_with_ops(part, ops, jobs)) for part in parts)
    del parts
    memory = memory_in_order([allocations, samples], steps, storage)
    return memory_on_devices(memory, folder.devices, folder.context, storage)


def _events(folder: FrameworkFolder) -> pl.DataFrame | None:
    events = folder.tagged(framework_records.MEMORY_FILE, framework_records.MEMORY_USAGES)
    if events is None:
        return None
    events = _in_newest_layout(events)
    events = sorted_by(filtered(events, events["device_type"] == framework_records.NPU), "time")
    # With several indexes, it takes the records of each to tell which device it is.
    if folder.skim and events["device"].min() == events["device"].max():
        events = _during(events, folder.skim.spans)
    return events.with_columns(
        pl.col("allocated", "reserved", "active").name.suffix("_bytes"),
        pl.col("component").replace_strict(_COMPONENTS, default="other", return_dtype=TEXT),
        time_ns="time",
        kind=pl.lit("sample", TEXT),
    )


def _during(events: pl.DataFrame, spans: Intervals) -> pl.DataFrame:
    """The events in `spans`, and after each span the one that may release a block of it."""
    times = events["time"].to_numpy()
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
        taken(events[["device", "component", "thread", "size", "stream"]], rows),
        **taken(readings, np.where(allocates[rows], rows, -1)).to_dict(),
        **{f"release_{total}": at_release[total] for total in TOTALS},
        release_ns=at_release["time_ns"],
        reusable_ns=taken(events["time_ns"], pick(reusable, releases, -1)),
    ).with_columns(kind=pl.lit("allocation", TEXT), size_bytes=pl.col("size").abs())


def _with_ops(
    allocations: pl.DataFrame, ops: pl.DataFrame, jobs: pl.DataFrame | None
) -> pl.DataFrame:
    """Add the `name` and `op_id` of the op that asked for each allocation."""
    is_own = is_one_of(ops["name"], *framework_records.ALLOCATOR_RANGES)
    ops = filtered(ops, is_known(ops["name"]) & ~is_own)
    threads, times_ns = allocations["thread"], allocations["time_ns"]
    op_rows = holder_rows(ops, threads, times_ns)
    if jobs is not None:
        jobs = with_values(jobs, duration_ns=jobs["end_ns"] - jobs["start_ns"])
        job_rows = holder_rows(jobs, threads, times_ns)
        if (is_queued := job_rows >= 0).any():
            op_rows[is_queued] = _queuing_ops(taken(jobs, job_rows[is_queued]), ops)
    return with_values(allocations, **taken(ops[["op_id", "name"]], op_rows).to_dict())


def _queuing_ops(jobs: pl.DataFrame, ops: pl.DataFrame) -> Ints:
    """The row of the innermost operator around each job's enqueue, or of the innermost range."""
    is_operator = each_distinct(ops["name"], lambda name: name.str.contains(_OPERATOR))
    operators = np.flatnonzero(is_operator.to_numpy())
    enqueues = jobs["op_thread"], jobs["queued_ns"]
    rows = pick(operators, holder_rows(taken(ops, operators), *enqueues), -1)
    return rows if (rows >= 0).all() else np.where(rows >= 0, rows, holder_rows(ops, *enqueues))
