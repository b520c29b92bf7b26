"""torch_npu's accounts of memory: `operator_memory` and `memory_record`, as CSVs and as tables."""

import polars as pl

from pipeline.table import TEXT, Tables
from stages.model.tables.samples import CANN_MEMORY, POOL_EVENTS, READINGS
from stages.model.tables.vendor_layout import ALLOCATOR_RECORDS, TOTALS
from stages.sinks.vendor_formatting import microseconds, text, timestamp
from stages.sinks.vendor_layout.database_writer import DatabaseWriter
from stages.sinks.vendor_layout.sample_series import side_by_side
from stages.sinks.vendor_layout.vendor_values import prefixed

MEMORY_NEEDS = (ALLOCATOR_RECORDS, POOL_EVENTS, CANN_MEMORY, READINGS)

_COMPONENTS = {"framework": "PTA", "workspace": "WORKSPACE", "cann": "GE", "process": "APP"}
_SUM = "PTA+GE"
_TOTAL_NAMES = dict(zip(("Allocated", "Reserved", "Active"), TOTALS, strict=True))
_DEVICE = pl.col("device").fill_null(-1)


def _records(tables: Tables, kind: str, of_cann: pl.DataFrame) -> pl.DataFrame:
    own = tables[ALLOCATOR_RECORDS].filter(pl.col("kind") == kind)
    return pl.concat([own, ALLOCATOR_RECORDS.conform(of_cann)])


def _allocations(tables: Tables) -> pl.DataFrame:
    pool = tables[POOL_EVENTS].filter(pl.col("size_bytes") > 0)
    pool = pool.with_columns(name=prefixed("cann::", pool["name"]))
    return _records(tables, "allocation", pool).with_columns(
        held_ns=pl.col("release_ns") - pl.col("time_ns"),
        active_ns=pl.col("reusable_ns") - pl.col("time_ns"),
    )


def _totals(tables: Tables) -> pl.DataFrame:
    """Each record of torch's or of CANN's allocator is followed by the sum of both."""
    component = pl.col("component")
    of_cann = tables[CANN_MEMORY].filter(component.is_in(list(_COMPONENTS)), kind="sample")
    rows = _records(tables, "sample", of_cann).sort("time_ns", maintain_order=True)
    rows = rows.with_columns(component.cast(pl.String).replace(_COMPONENTS)).with_row_index()

    def latest(total: str, of: str) -> pl.Expr:
        return pl.when(component == of).then(total).forward_fill().over("device").fill_null(0)

    sums = rows.filter(component.is_in(["PTA", "GE"])).with_columns(
        **{total: latest(total, "PTA") + latest(total, "GE") for total in TOTALS},
        component=pl.lit(_SUM),
    )
    return pl.concat([rows, sums]).sort("index", maintain_order=True).cast({"component": TEXT})


def _megabytes(rows: pl.DataFrame, header: str, prefix: str = "") -> dict[str, pl.Series]:
    return {
        f"{header} {name}(MB)": rows[prefix + total] / (1 << 20)
        for name, total in _TOTAL_NAMES.items()
    }


def _origin(rows: pl.DataFrame) -> dict[str, pl.Series]:
    return {
        "Stream Ptr": rows["stream"],
        "Device Type": rows.select(pl.format("NPU:{}", _DEVICE)).to_series(),
    }


def operator_memory(tables: Tables) -> pl.DataFrame:
    rows = _allocations(tables)
    return pl.DataFrame(
        {
            "Name": text(rows["name"]),
            "Size(KB)": rows["size_bytes"] / 1024,
            "Allocation Time(us)": timestamp(rows["time_ns"]),
            "Release Time(us)": timestamp(rows["release_ns"]),
            "Active Release Time(us)": timestamp(rows["reusable_ns"]),
            "Duration(us)": microseconds(rows["held_ns"]),
            "Active Duration(us)": microseconds(rows["active_ns"]),
            **_megabytes(rows, "Allocation Total"),
            **_megabytes(rows, "Release Total", "release_"),
            **_origin(rows),
        }
    )


def memory_record(tables: Tables) -> pl.DataFrame:
    rows = _totals(tables)
    return pl.DataFrame(
        {
            "Component": text(rows["component"]),
            "Timestamp(us)": timestamp(rows["time_ns"]),
            **_megabytes(rows, "Total"),
            **_origin(rows),
        }
    )


def npu_module_mem(tables: Tables) -> pl.DataFrame:
    rows = side_by_side(tables, {"reserved": "module_memory_reserved"})
    return pl.DataFrame(
        {
            "Device_id": rows["device"],
            "Component": text(rows["part"]),
            "Timestamp(us)": timestamp(rows["time_ns"]),
            "Total Reserved(MB)": rows["reserved"] / (1 << 20),
            "Device": "NPU:" + rows["device"].cast(pl.String),
        }
    )


def write_memory_tables(db: DatabaseWriter, tables: Tables) -> None:
    origin = {"streamPtr": pl.col("stream"), "deviceId": _DEVICE}
    rows = _allocations(tables).select(
        name=pl.col("name").fill_null(pl.lit("", TEXT)),
        size="size_bytes",
        allocationTime="time_ns",
        releaseTime="release_ns",
        activeReleaseTime="reusable_ns",
        duration="held_ns",
        activeDuration="active_ns",
        **{f"allocationTotal{name}": total for name, total in _TOTAL_NAMES.items()},
        **{f"releaseTotal{name}": f"release_{total}" for name, total in _TOTAL_NAMES.items()},
        **origin,
    )
    db.table("OP_MEMORY", rows)
    # The database has the samples of the whole process in `NPU_MEM`.
    rows = _totals(tables).filter(pl.col("component") != "APP")
    totals = {f"total{name}": total for name, total in _TOTAL_NAMES.items()}
    db.table("MEMORY_RECORD", rows.select("component", timestamp="time_ns", **totals, **origin))
