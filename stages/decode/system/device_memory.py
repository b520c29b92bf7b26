"""`npu_mem` and `npu_module_mem`: the device memory that is in use, and by whom."""

import polars as pl

from pipeline.table import TEXT, Tables
from stages.decode.system.side import Side
from stages.formats import sample_records
from stages.model.cann_modules import MODULES
from stages.model.sample_metrics import joined, module_readings, named_readings
from stages.model.tables.samples import CANN_MEMORY, READINGS

_OWNERS = {0: "process", 1: "device"}


def decode_memory_used(side: Side) -> Tables:
    rows = side.sampled(sample_records.MEMORY_USED[side.version])
    if rows.is_empty():
        return {}
    rows = side.known(rows, pl.col("event").is_in(list(_OWNERS)))
    owner = pl.col("event").replace_strict(_OWNERS, return_dtype=pl.String)
    used = (named_readings(rows, owner + f"_{kind}_used", pl.col(kind)) for kind in ("ddr", "hbm"))
    total = (pl.col("ddr") + pl.col("hbm")).cast(pl.Int64, strict=False)
    return {READINGS: joined(used), CANN_MEMORY: _totals(rows, owner, total)}


def decode_module_memory(side: Side) -> Tables:
    rows = side.records(sample_records.MODULE_MEMORY)
    if rows.is_empty():
        return {}
    module, reserved = pl.col("module"), pl.col("reserved")
    rows = side.timed(rows, "tick", side.from_host_ticks).sort("module", "time_ns")
    # A module that frees what it took before the capture counts below zero.
    rows = rows.with_columns(
        part=module.replace_strict(MODULES, default=module.cast(pl.String), return_dtype=pl.String),
        reserved=pl.when(reserved >= 0).then(reserved),
    )
    memory = _totals(rows, pl.col("part"), reserved)
    return {READINGS: module_readings(memory), CANN_MEMORY: memory}


def _totals(rows: pl.DataFrame, component: pl.Expr, reserved: pl.Expr) -> pl.DataFrame:
    kind = pl.lit("sample", TEXT)
    return rows.select("device", "time_ns", kind=kind, component=component, reserved_bytes=reserved)
