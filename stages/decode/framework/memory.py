"""The allocator's records, as allocations and as samples of its totals."""

import polars as pl

from pipeline.table import TEXT
from stages.arrays import nullable
from stages.decode.framework import layouts
from stages.decode.framework.folder import Folder
from stages.nesting import holder_rows
from stages.steps import step_at
from stages.tables.host import MEMORY

_TOTALS = ("allocated_bytes", "reserved_bytes", "active_bytes")


def read_memory(folder: Folder, ops: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    records = folder.tagged(layouts.MEMORY_FILE, layouts.MEMORY_USAGES)
    if records is None:
        return MEMORY.empty()
    events = _in_newest_layout(records).filter(pl.col("device_type") == layouts.NPU)
    component = {layouts.CACHING_ALLOCATOR: "framework", layouts.WORKSPACE: "workspace"}
    events = events.sort("time", maintain_order=True).with_columns(
        pl.col("allocated", "reserved", "active").name.suffix("_bytes"),
        pl.col("component").replace_strict(component, default="other", return_dtype=pl.String),
        time_ns="time",
    )
    samples = events.with_columns(kind=pl.lit("sample", TEXT))
    parts = map(MEMORY.conform, [_allocations(events, ops), samples])
    memory = pl.concat(parts).sort("time_ns", maintain_order=True)
    return memory.with_columns(step=step_at(memory["time_ns"], steps))


def _in_newest_layout(records: pl.DataFrame) -> pl.DataFrame:
    implied = {
        "active": pl.lit(None, pl.Int64),
        "event": pl.when(pl.col("size") > 0).then(layouts.ALLOCATE).otherwise(layouts.FREE),
        "component": pl.lit(layouts.CACHING_ALLOCATOR),
        "allocator": pl.lit(layouts.INTERNAL_ALLOCATOR),
    }
    return records.with_columns(**{name: implied[name] for name in implied if name not in records})


def _allocations(events: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """An allocation ends with the next event at its address, if that frees it."""
    event, time, block = pl.col("event"), pl.col("time"), ("device", "component", "address")
    allocates, frees = event == layouts.ALLOCATE, event == layouts.FREE
    events = events.filter(allocates | frees, pl.col("allocator") == layouts.INTERNAL_ALLOCATOR)
    events = events.with_columns(
        release_ns=pl.when(frees).then(time).shift(-1).over(block),
        follows_allocation=allocates.shift(fill_value=False).over(block),
    )
    allocations = events.filter(allocates | ~pl.col("follows_allocation")).with_columns(
        pl.when(allocates).then(pl.col("time_ns", *_TOTALS)),
        kind=pl.lit("allocation", TEXT),
        release_ns=pl.when(allocates).then("release_ns").otherwise(time),
        size_bytes=pl.col("size").abs(),
    )
    rows = holder_rows(ops, allocations["thread"], allocations["time_ns"])
    return allocations.with_columns(ops[name].gather(nullable(rows)) for name in ("name", "op_id"))
