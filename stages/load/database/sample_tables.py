"""The tables of system samples, as `readings`. A database has bytes, and bytes per second."""

from collections.abc import Callable, Iterator

import polars as pl

from pipeline.table import TEXT
from stages.load.database.memory_tables import read_memory_used, read_modules
from stages.load.database.table_reader import Database, Source, string_id
from stages.load.vendor_spellings import known_int32
from stages.model.implausible_times import within_capture
from stages.model.port_metrics import port_readings
from stages.model.sample_metrics import (
    BYTES_PER_MEGABIT,
    MB,
    NETDEV_TOTALS,
    PCIE_METRICS,
    PORT_COUNTERS,
    WAYS,
    joined,
    module_readings,
    named_readings,
    readings,
    without_opening_rates,
)

_PCIE_COLUMNS = "txPost txNonpost txCpl txNonpostLatency rxPost rxNonpost rxCpl"
_OF_WAY = ("PacketRate", "ByteRate", "Packets", "Bytes", "Errors", "Dropped")
PORT_COLUMNS = {
    "speed": "bandwidth",
    **dict(zip(PORT_COUNTERS, (way + one for way in WAYS for one in _OF_WAY), strict=True)),
}
_NETDEV_COLUMNS = (
    "macTxPfcPkt macRxPfcPkt macTxByte macRxByte macTxBadByte macRxBadByte roceTxPkt roceRxPkt "
    "roceTxErrPkt roceRxErrPkt roceTxCnpPkt roceRxCnpPkt roceNewPktRty nicTxByte nicRxByte"
)
PLAIN_TABLES = {
    "DDR": {f"ddr_{way}_bandwidth": way for way in ("read", "write")},
    "HCCS": {f"hccs_{way}_bandwidth": f"{way}Throughput" for way in WAYS},
    "PCIE": {m: f"{c}Avg" for m, c in zip(PCIE_METRICS, _PCIE_COLUMNS.split(), strict=True)},
    "NETDEV_STATS": dict(zip(NETDEV_TOTALS, _NETDEV_COLUMNS.split(), strict=True)),
    "HOST_MEM_USAGE": {"host_memory_usage": "usage"},
    "HOST_DISK_USAGE": {
        **{f"host_disk_{way}_bandwidth": f"{way}Rate" for way in ("read", "write")},
        "host_disk_io_wait": "usage",
    },
    "HOST_NETWORK_USAGE": {"host_network_usage": "usage", "host_network_bandwidth": "speed"},
}
"""Tables in which a column is a metric."""

_VALUE = pl.col("value")
_Frames = Iterator[pl.DataFrame]


def read_readings(database: Database) -> pl.DataFrame:
    parts = [
        part
        for table, read in _READERS.items()
        if database.has(table)
        for part in read(database, table)
    ]
    if not parts:
        return joined(parts)
    rows = joined(parts).drop_nulls("metric")
    timed = rows.filter(pl.col("time_ns") > 0)
    detail = "Samples with no time, which are left out."
    database.problems.note(database.path, "no_time", len(rows) - len(timed), detail)
    return without_opening_rates(timed)


def _read(database: Database, table: str, **sources: Source) -> pl.DataFrame:
    rows = database.read(table, 1, time_ns="timestampNs", device="deviceId", **sources)
    rows = within_capture(rows, database.span, database.path, database.problems, time="time_ns")
    return rows.with_columns(known_int32("device"))


def _real(columns: dict[str, str]) -> dict[str, Source]:
    return {name: (column, "real") for name, column in columns.items()}


def _named(pattern: str) -> pl.Expr:
    """A metric's name, with the row's `kind` in it."""
    return pl.format(pattern, pl.col("kind").cast(pl.String).str.to_lowercase())


def _plain(database: Database, table: str) -> _Frames:
    rows = _read(database, table, **_real(PLAIN_TABLES[table]))
    yield readings(rows, **{metric: pl.col(metric) for metric in PLAIN_TABLES[table]})


def _hbm(database: Database, table: str) -> _Frames:
    rows = _read(database, table, part="hbmId", kind=string_id("type"), value=("bandwidth", "real"))
    yield named_readings(rows, _named("hbm_{}_bandwidth"), _VALUE)


def _llc(database: Database, table: str) -> _Frames:
    values = {"hit_rate": "hitRate", "bandwidth": "throughput"}
    rows = _read(database, table, part="llcId", kind=string_id("mode"), **_real(values))
    for name in values:
        yield named_readings(rows, _named(f"llc_{{}}_{name}"), pl.col(name))


def _qos(database: Database, table: str) -> _Frames:
    rows = _read(database, table, part=string_id("eventName"), value=("bandwidth", "real"))
    part = pl.col("part").cast(pl.String).str.strip_prefix("QoS ")
    yield readings(rows.with_columns(part), qos_bandwidth=_VALUE)


def _ports(database: Database, table: str) -> _Frames:
    rows = _read(database, table, part="funcId", **_real(PORT_COLUMNS))
    # The vendor took the port's megabits for megabytes.
    speed = pl.col("speed") / MB * BYTES_PER_MEGABIT
    yield port_readings(rows.with_columns(speed), table.lower())


def _cores(database: Database, table: str) -> _Frames:
    rows = _read(
        database, table, part="coreId", kind=string_id("coreType"), value=("usage", "real")
    )
    metrics = {"aic": "cube_core_usage", "aiv": "vector_core_usage"}
    metric = _named("{}").replace_strict(metrics, default=None, return_dtype=TEXT)
    yield named_readings(rows, metric, _VALUE)


def _cpus(database: Database, table: str) -> _Frames:
    rows = _read(database, table, part="cpuId", value=("usage", "real"))
    yield readings(rows, host_cpu_usage=_VALUE)


def _memory_used(database: Database, table: str) -> _Frames:
    rows = read_memory_used(database).with_columns(known_int32("device"), kind="component")
    for memory in ("ddr", "hbm"):
        metric = _named(f"{{}}_{memory}_used").str.replace("^app_", "process_")
        yield named_readings(rows, metric, pl.col(memory))


def _modules(database: Database, table: str) -> _Frames:
    yield module_readings(read_modules(database).with_columns(known_int32("device")))


_READERS: dict[str, Callable[[Database, str], _Frames]] = {
    **dict.fromkeys(PLAIN_TABLES, _plain),
    "HBM": _hbm,
    "LLC": _llc,
    "QOS": _qos,
    "NIC": _ports,
    "ROCE": _ports,
    "SAMPLE_PMU_TIMELINE": _cores,
    "CPU_USAGE": _cpus,
    "NPU_MEM": _memory_used,
    "NPU_MODULE_MEM": _modules,
}
