"""OP_MEMORY, MEMORY_RECORD, NPU_OP_MEM, NPU_MEM and NPU_MODULE_MEM, as `memory`."""

from collections.abc import Iterator

import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.memory_rows import memory_in_order
from stages.load.database.table_reader import Database, string_id
from stages.load.vendor_spellings import known_int32, memory_components
from stages.model.implausible_times import memory_within_capture
from stages.model.row_ids_and_steps import with_allocating_ops
from stages.model.tables.host import MEMORY


def read_memory(database: Database, ops: Spilled, steps: pl.DataFrame) -> Spilled:
    storage = database.storage
    parts = (
        memory_within_capture(part, database.span, database.path, database.problems)
        for part in _parts(database, ops)
    )
    memory = storage.joined(
        MEMORY.conform(rows.with_columns(known_int32("device")))
        for part in parts
        for rows in storage.slices(part)
    )
    return memory_in_order([memory], steps, storage)


def _parts(database: Database, ops: Spilled) -> Iterator[pl.DataFrame]:
    yield with_allocating_ops(
        _allocations(database), ops.read("name", "op_id", "start_ns", "duration_ns")
    )
    samples = pl.concat(_samples(database), how="diagonal")
    yield samples.with_columns(
        kind=pl.lit("sample", TEXT), component=memory_components(samples["component"])
    )
    yield read_modules(database)


def _allocations(database: Database) -> pl.DataFrame:
    rows = database.read(
        "OP_MEMORY",
        2,
        size_bytes="size",
        time_ns="allocationTime",
        release_ns="releaseTime",
        name=string_id("name"),
        device="deviceId",
        allocated_bytes="allocationTotalAllocated",
        reserved_bytes="allocationTotalReserved",
        active_bytes="allocationTotalActive",
        stream="streamPtr",
    )
    # Only the framework's allocator records a stream. A text export prefixes CANN's names.
    is_cann = pl.col("stream").is_null() & database.has("OP_MEMORY", "streamPtr")
    prefixed = each_distinct(rows["name"], lambda name: "cann::" + name.str.strip_prefix("cann::"))
    return rows.with_columns(
        pl.col("size_bytes").abs(),
        name=pl.when(is_cann).then(prefixed).otherwise("name"),
        kind=pl.lit("allocation", TEXT),
        component=pl.when(is_cann).then(pl.lit("cann", TEXT)).otherwise(pl.lit("framework", TEXT)),
    )


def read_modules(database: Database) -> pl.DataFrame:
    """What each module of CANN has reserved, under the vendor's name for the module."""
    rows = database.read(
        "NPU_MODULE_MEM",
        2,
        time_ns="timestampNs",
        component="moduleId",
        device="deviceId",
        reserved_bytes="totalReserved",
    )
    return rows.with_columns(
        database.enum("ENUM_MODULE", rows["component"], "NPU_MODULE_MEM.moduleId"),
        kind=pl.lit("sample", TEXT),
    )


def _samples(database: Database) -> list[pl.DataFrame]:
    # torch_npu copies CANN's own records into its table; an msprof export has only those.
    allocators = database.read(
        "MEMORY_RECORD" if database.has("MEMORY_RECORD") else "NPU_OP_MEM",
        2,
        time_ns="timestamp|timestampNs",
        component=string_id("component"),
        device="deviceId",
        allocated_bytes="totalAllocated|totalAllocate",
        reserved_bytes="totalReserved|totalReserve",
        active_bytes="totalActive",
    )
    return [allocators, read_memory_used(database)]


def read_memory_used(database: Database) -> pl.DataFrame:
    """What the process, whose `component` is `app`, and the whole `device` use."""
    whole = database.read(
        "NPU_MEM",
        2,
        time_ns="timestampNs",
        component="type",
        device="deviceId",
        ddr="ddr",
        hbm="hbm",
    )
    return whole.with_columns(
        database.enum("ENUM_MEMORY", whole["component"], "NPU_MEM.type")
        if database.has("ENUM_MEMORY")
        else database.strings(whole["component"], "NPU_MEM.type"),
        reserved_bytes=pl.sum_horizontal("ddr", "hbm"),
    )
