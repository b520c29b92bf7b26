"""The allocator's records, as allocations and as samples of its totals."""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import Ints, nullable
from stages.algorithms.nesting import holder_rows
from stages.algorithms.text_columns import each_distinct
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.formats import framework_records
from stages.model.memory_devices import on_profile_devices
from stages.model.steps import step_at
from stages.model.tables.host import MEMORY
from stages.model.tables.vendor_layout import ALLOCATOR_RECORDS, TOTALS

_BOTH = replace(MEMORY, columns=[*MEMORY.columns, *ALLOCATOR_RECORDS.columns])
_OPERATOR = r"^(?:aten|npu)|^\w+::\w+$"
"""An op of PyTorch's dispatcher, unlike a range around the call of CANN such as `aclnnMm`."""


def read_memory(
    folder: FrameworkFolder, ops: pl.DataFrame, jobs: pl.DataFrame | None, steps: pl.DataFrame
) -> pl.DataFrame:
    """Rows with the columns of both `memory` and `allocator_records`."""
    records = folder.tagged(framework_records.MEMORY_FILE, framework_records.MEMORY_USAGES)
    if records is None:
        return MEMORY.empty()
    events = _in_newest_layout(records).filter(pl.col("device_type") == framework_records.NPU)
    component = {
        framework_records.CACHING_ALLOCATOR: "framework",
        framework_records.WORKSPACE: "workspace",
    }
    events = events.sort("time", maintain_order=True).with_columns(
        pl.col("allocated", "reserved", "active").name.suffix("_bytes"),
        pl.col("component").replace_strict(component, default="other", return_dtype=pl.String),
        time_ns="time",
    )
    samples = events.with_columns(kind=pl.lit("sample", TEXT))
    parts = [_with_ops(_allocations(events), ops, jobs), samples]
    memory = pl.concat(map(_BOTH.conform, parts)).sort("time_ns", maintain_order=True)
    memory = on_profile_devices(memory, folder.devices, folder.context)
    return memory.with_columns(step=step_at(memory["time_ns"], steps))


def _in_newest_layout(records: pl.DataFrame) -> pl.DataFrame:
    implied = {
        "active": pl.lit(None, pl.Int64),
        "event": pl.when(pl.col("size") > 0)
        .then(framework_records.ALLOCATE)
        .otherwise(framework_records.FREE),
        "component": pl.lit(framework_records.CACHING_ALLOCATOR),
        "allocator": pl.lit(framework_records.INTERNAL_ALLOCATOR),
    }
    return records.with_columns(**{name: implied[name] for name in implied if name not in records})


def _allocations(events: pl.DataFrame) -> pl.DataFrame:
    """An allocation ends with the next event at its address, if that frees it."""
    event, time, block = pl.col("event"), pl.col("time"), ("device", "component", "address")
    allocates, frees = event == framework_records.ALLOCATE, event == framework_records.FREE
    events = events.filter(pl.col("allocator") == framework_records.INTERNAL_ALLOCATOR)
    # The events of one block become neighbours, since each window function would group them anew.
    events = events.with_row_index("row").sort(block, maintain_order=True)
    continues = pl.all_horizontal(pl.col(one).eq_missing(pl.col(one).shift()) for one in block)
    events = events.with_columns(block=(~continues).cum_sum())
    has_next, has_previous = (pl.col("block") == pl.col("block").shift(by) for by in (-1, 1))
    freed = pl.when(has_next & (event == framework_records.FREE_BLOCK).shift(-1)).then(
        time.shift(-1)
    )
    events = events.with_columns(reusable_ns=freed).filter(allocates | frees)
    at_release = {"release_ns": "time", "reusable_ns": "reusable_ns"} | {
        f"release_{total}": total for total in TOTALS
    }
    row = pl.int_range(pl.len())
    release = pl.when(frees).then(row).when(has_next & frees.shift(-1)).then(row + 1)
    releases = events[list(at_release.values())][events.select(release.cast(pl.UInt32)).to_series()]
    events = events.with_columns(**{name: releases[own] for name, own in at_release.items()})
    follows_allocation = (has_previous & allocates.shift()).fill_null(False)
    events = events.filter(allocates | ~follows_allocation).sort("row").drop("row", "block")
    return events.with_columns(
        pl.when(allocates).then(pl.col("time_ns", *TOTALS)),
        kind=pl.lit("allocation", TEXT),
        size_bytes=pl.col("size").abs(),
    )


def _with_ops(
    allocations: pl.DataFrame, ops: pl.DataFrame, jobs: pl.DataFrame | None
) -> pl.DataFrame:
    """Add the `name` and `op_id` of the op that asked for each allocation."""
    ops = ops[["name", "op_id", "thread", "start_ns", "duration_ns"]].filter(
        ~pl.col("name").is_in(framework_records.ALLOCATOR_RANGES)
    )
    threads, times_ns = allocations["thread"], allocations["time_ns"]
    op_ids = _op_ids(ops, holder_rows(ops, threads, times_ns))
    if jobs is not None:
        jobs = jobs.with_columns(duration_ns=pl.col("end_ns") - pl.col("start_ns"))
        rows = nullable(holder_rows(jobs, threads, times_ns))
        is_queued = rows.is_not_null()
        if is_queued.any():
            queuing = _queuing_ops(jobs.select(pl.all().gather(rows.drop_nulls())), ops)
            op_ids = op_ids.scatter(is_queued.arg_true(), queuing)
    return allocations.with_columns(op_ids).join(
        ops[["op_id", "name"]], "op_id", "left", maintain_order="left"
    )


def _queuing_ops(jobs: pl.DataFrame, ops: pl.DataFrame) -> pl.Series:
    """The innermost operator around each job's enqueue, or else the innermost range."""
    operators = ops.filter(each_distinct(ops["name"], lambda name: name.str.contains(_OPERATOR)))
    enqueues = jobs["op_thread"], jobs["queued_ns"]
    innermost = _op_ids(ops, holder_rows(ops, *enqueues))
    return _op_ids(operators, holder_rows(operators, *enqueues)).fill_null(innermost)


def _op_ids(ops: pl.DataFrame, rows: Ints) -> pl.Series:
    return ops["op_id"][nullable(rows)]
