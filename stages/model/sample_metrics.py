"""The metrics of the table `samples` with their units, and how a reader makes rows of them."""

from collections.abc import Iterable

import polars as pl

from pipeline.table import TEXT
from stages.model.tables.samples import READINGS

KB, MB = 1 << 10, 1 << 20
BYTES_PER_MEGABIT = 125_000

WAYS = ("rx", "tx")
PCIE_KINDS = {"post": "posted", "nonpost": "nonposted", "cpl": "completion"}
"""The kinds of PCIe traffic, by their short names in the vendor's timeline."""
PCIE_METRICS = (
    *(f"pcie_tx_{kind}_bandwidth" for kind in PCIE_KINDS.values()),
    "pcie_tx_nonposted_latency",
    *(f"pcie_rx_{kind}_bandwidth" for kind in PCIE_KINDS.values()),
)
"""In the order of a record. Each is a mean, and has a `_min` and a `_max` in `readings`."""
PORT_COUNTERS = tuple(
    f"{way}_{what}"
    for way in WAYS
    for what in ("packet_rate", "bandwidth", "packets", "bytes", "errors", "drops")
)
"""What a NIC or RoCE port reports, in the order of a line. The last four of a way are totals."""
NETDEV_TOTALS = (
    *(
        f"netdev_{layer}_{way}_{what}"
        for layer, what in (
            *(("mac", "pause_packets"), ("mac", "bytes"), ("mac", "bad_bytes")),
            *(("roce", "packets"), ("roce", "error_packets"), ("roce", "congestion_packets")),
        )
        for way in ("tx", "rx")
    ),
    *("netdev_roce_retried_packets", "netdev_nic_tx_bytes", "netdev_nic_rx_bytes"),
)

_PORT_UNITS = {"bandwidth": "B/s", "packet_rate": "1/s"} | dict.fromkeys(
    ("usage", "error_rate", "drop_rate"), "%"
)
UNITS = {
    **{f"{who}_{kind}_used": "B" for who in ("process", "device") for kind in ("hbm", "ddr")},
    "module_memory_reserved": "B",
    **{f"{m}_{way}_bandwidth": "B/s" for m in ("hbm", "ddr", "llc") for way in ("read", "write")},
    **{f"llc_{way}_hit_rate": "%" for way in ("read", "write")},
    "qos_bandwidth": "B/s",
    **{f"hccs_{way}_bandwidth": "B/s" for way in WAYS},
    **{name: "ns" if name.endswith("latency") else "B/s" for name in PCIE_METRICS},
    **{
        f"{link}_{way}_{what}": unit
        for link in ("nic", "roce")
        for way in WAYS
        for what, unit in _PORT_UNITS.items()
    },
    **{name: "B" if name.endswith("bytes") else "packets" for name in NETDEV_TOTALS},
    **dict.fromkeys(("l2_hit_rate", "l2_victim_rate", "cube_core_usage", "vector_core_usage"), "%"),
    **dict.fromkeys(("host_cpu_usage", "host_cpu_mean_usage", "host_busiest_thread_usage"), "%"),
    "host_memory_usage": "%",
    "host_memory_used": "B",
    **{f"host_disk_{way}_bandwidth": "B/s" for way in ("read", "write")},
    "host_disk_io_wait": "%",
    "host_network_bandwidth": "B/s",
    "host_network_usage": "%",
}
"""A metric of `readings` that is not here is kept only for the vendor's files."""

SERIES = ("device", "metric", "part")


def readings(rows: pl.DataFrame, /, **metrics: pl.Expr) -> pl.DataFrame:
    """A reading of each metric for each row, which has `time_ns` and maybe `device` and `part`."""
    if "part" in rows:
        rows = rows.with_columns(pl.col("part").cast(pl.String).cast(TEXT))
    keys = [name for name in ("device", "time_ns", "part") if name in rows]
    values = (value.cast(pl.Float64).alias(name) for name, value in metrics.items())
    wide = rows.select(*keys, *values)
    return READINGS.conform(wide.unpivot(index=keys, variable_name="metric"))


def named_readings(rows: pl.DataFrame, metric: pl.Expr, value: pl.Expr) -> pl.DataFrame:
    """A reading for each row, where the rows differ in their metric."""
    found = readings(rows, unnamed=value)
    return found.with_columns(rows.with_columns(metric=metric.cast(TEXT))["metric"])


def module_readings(memory: pl.DataFrame) -> pl.DataFrame:
    """From the rows of `memory` whose `component` is a module of CANN."""
    rows = memory.drop_nulls("time_ns").with_columns(part="component")
    return readings(rows, module_memory_reserved=pl.col("reserved_bytes"))


def joined(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([READINGS.empty(), *parts])


def percent(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    """Null where there is no whole."""
    return pl.when(whole > 0).then(part * 100 / whole)


def without_opening_rates(rows: pl.DataFrame) -> pl.DataFrame:
    """An export has a rate for the first sample of a series, although its period is unknown.

    That is 0 for HBM and LLC. For a core, the vendor takes the period to be a second.
    """
    time, value = pl.col("time_ns"), pl.col("value")
    rates = [f"{memory}_{way}_bandwidth" for memory in ("hbm", "llc") for way in ("read", "write")]
    metric = pl.col("metric")
    is_made_up = (metric.is_in(rates) & (value == 0)) | metric.cat.ends_with("_core_usage")
    is_opening = is_made_up & (time == time.min().over(SERIES))
    return rows.with_columns(value=pl.when(~is_opening).then(value))
