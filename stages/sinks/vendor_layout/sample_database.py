"""The database's tables of system samples, and of CANN's own memory."""

import polars as pl

from pipeline.table import TEXT, Tables
from stages.load.database.sample_tables import PLAIN_TABLES, PORT_COLUMNS
from stages.model.cann_modules import MODULES
from stages.model.sample_metrics import BYTES_PER_MEGABIT, MB
from stages.model.tables import raw
from stages.model.tables.samples import CORE_METRICS, POOL_EVENTS, READINGS
from stages.sinks.vendor_layout.database_writer import DatabaseWriter
from stages.sinks.vendor_layout.sample_series import PART, PART_NUMBER, memory_used, side_by_side
from stages.sinks.vendor_layout.vendor_values import global_thread, text_or, word

SAMPLE_NEEDS = (READINGS, POOL_EVENTS, CORE_METRICS, raw.DEVICE_INFO)

_WHEN = {"deviceId": pl.col("device"), "timestampNs": pl.col("time_ns")}
_CORE_TYPES = {"cube": "AIC", "vector": "AIV"}


def write_sample_tables(db: DatabaseWriter, tables: Tables, pid: int) -> None:
    _pool_events(db, tables[POOL_EVENTS], pid)
    if tables[READINGS].is_empty():
        return
    _plain_tables(db, tables)
    _memories(db, tables)
    for link in ("nic", "roce"):
        metrics = {column: f"{link}_{name}" for name, column in PORT_COLUMNS.items()}
        rows = side_by_side(tables, metrics)
        # The vendor takes the port's megabits for megabytes.
        rows = rows.with_columns(pl.col("bandwidth") / BYTES_PER_MEGABIT * MB)
        db.table(link.upper(), rows.select(**_WHEN, **{c: c for c in metrics}, funcId=PART_NUMBER))
    rows = side_by_side(tables, {"usage": "host_cpu_usage"})
    db.table("CPU_USAGE", rows.select(timestampNs="time_ns", cpuId=PART_NUMBER, usage="usage"))
    _cores(db, tables)


def _plain_tables(db: DatabaseWriter, tables: Tables) -> None:
    for table, columns in PLAIN_TABLES.items():
        metrics = {column: metric for metric, column in columns.items()}
        if table == "PCIE":
            metrics = {
                column.replace("Avg", figure): metric + ending
                for column, metric in metrics.items()
                for figure, ending in (("Min", "_min"), ("Max", "_max"), ("Avg", ""))
            }
        rows = side_by_side(tables, metrics)
        values = {column: pl.col(column) for column in metrics}
        if table == "NETDEV_STATS":
            seconds = pl.col("time_ns").diff() / 1e9
            for total in ("macTx", "macRx", "nicTx", "nicRx"):
                rate = pl.when(seconds > 0).then(pl.col(f"{total}Byte").diff().clip(0) / seconds)
                values[f"{total}Bandwidth"] = rate.over("device").fill_null(0.0)
        when = {"timestampNs": pl.col("time_ns")} if table.startswith("HOST_") else _WHEN
        db.table(table, rows.select(**when, **values))


def _memories(db: DatabaseWriter, tables: Tables) -> None:
    value = pl.col("value")
    for way in ("read", "write"):
        rows = side_by_side(tables, {"value": f"hbm_{way}_bandwidth"})
        db.table("HBM", rows.select(**_WHEN, bandwidth=value, hbmId=PART_NUMBER, type=word(way)))
        rows = side_by_side(tables, {"hit": f"llc_{way}_hit_rate", "value": f"llc_{way}_bandwidth"})
        figures = {"hitRate": pl.col("hit"), "throughput": value.floor(), "mode": word(way)}
        db.table("LLC", rows.select(**_WHEN, llcId=PART_NUMBER, **figures))
    for owner, name in (("process", "app"), ("device", "device")):
        rows = memory_used(tables, owner)
        db.table("NPU_MEM", rows.select(type=word(name), ddr="ddr", hbm="hbm", **_WHEN))
    numbers = {name: number for number, name in MODULES.items()}
    module = PART.replace_strict(numbers, default=PART_NUMBER, return_dtype=pl.Int64)
    rows = side_by_side(tables, {"value": "module_memory_reserved"})
    db.table("NPU_MODULE_MEM", rows.select(moduleId=module, totalReserved=value, **_WHEN))
    rows = side_by_side(tables, {"value": "qos_bandwidth"})
    event = ("QoS " + PART).cast(TEXT)
    db.table("QOS", rows.select(**_WHEN, eventName=event, bandwidth=value, dieId=-1))


def _cores(db: DatabaseWriter, tables: Tables) -> None:
    rates = tables[raw.DEVICE_INFO].select(
        device=pl.col("device_id").cast(pl.Int32), freq="rated_mhz"
    )
    for side, name in _CORE_TYPES.items():
        rows = side_by_side(
            tables, {"totalCycle": f"{side}_core_cycles", "usage": f"{side}_core_usage"}
        ).join(rates, "device", maintain_order="left")
        figures = {column: pl.col(column) for column in ("totalCycle", "usage", "freq")}
        rows = rows.select(**_WHEN, **figures, coreId=PART_NUMBER, coreType=word(name))
        db.table("SAMPLE_PMU_TIMELINE", rows)
        rows = tables[CORE_METRICS].filter(side=side).cast({"header": TEXT})
        rows = rows.select(
            deviceId="device", metric="header", value="value", coreId="core", coreType=word(name)
        )
        db.table("SAMPLE_PMU_SUMMARY", rows)


def _pool_events(db: DatabaseWriter, events: pl.DataFrame, pid: int) -> None:
    size = pl.col("size_bytes")
    rows = events.select(
        operatorName=text_or("name", ""),
        addr=pl.col("address").reinterpret(signed=True),
        type=pl.when(size < 0).then(word("release")).otherwise(word("allocate")),
        size=size.abs(),
        timestampNs="time_ns",
        globalTid=global_thread(pid),
        totalAllocate="allocated_bytes",
        totalReserve="reserved_bytes",
        component=word("GE"),
        deviceId="device",
    )
    db.table("NPU_OP_MEM", rows)
