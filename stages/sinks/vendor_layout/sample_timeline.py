"""The timeline's counters of system samples."""

import polars as pl

from pipeline.table import Tables
from stages.model.sample_metrics import KB, MB, PCIE_KINDS, WAYS
from stages.model.tables.samples import READINGS
from stages.sinks.vendor_layout.sample_series import PART, memory_used, side_by_side
from stages.sinks.vendor_layout.trace_writer import Lane, TraceWriter

_VALUE = pl.col("value")
_CPU = Lane("CPU Usage", 9, "CPU")
_HOST_USAGE = {
    "host_memory_usage": Lane("Memory Usage", 10, "CPU"),
    "host_network_usage": Lane("Network Usage", 11, "CPU"),
    "host_disk_io_wait": Lane("Disk Usage", 12, "CPU"),
}
_MEMORY, _DDR, _HCCS = Lane("NPU MEM", 17), Lane("DDR", 19), Lane("HCCS", 20)
_PORTS = {"nic": Lane("NIC", 21), "roce": Lane("RoCE", 22)}
_PCIE, _HBM, _LLC, _QOS = Lane("PCIe", 23), Lane("HBM", 24), Lane("LLC", 27), Lane("QoS", 29)
_CORES = Lane("AI Core Utilization", 18)


def write_sample_lanes(writer: TraceWriter, tables: Tables) -> None:
    if tables[READINGS].is_empty():
        return

    def series(lane: Lane, metric: str, name: pl.Expr, key: str, value: pl.Expr = _VALUE) -> None:
        rows = writer.placed(side_by_side(tables, {"value": metric}), lane)
        writer.counters(rows, name, {key: value})

    series(_CPU, "host_cpu_usage", "CPU " + PART, "Usage(%)")
    series(_CPU, "host_cpu_mean_usage", pl.lit("CPU Avg"), "Usage(%)")
    for metric, lane in _HOST_USAGE.items():
        series(lane, metric, pl.lit(lane.name), "Usage(%)")
    for way in ("Read", "Write"):
        rate, of = f"{way}(MB/s)", way.lower()
        series(_HBM, f"hbm_{of}_bandwidth", "HBM " + PART + f"/{way}", rate, _VALUE / MB)
        series(_DDR, f"ddr_{of}_bandwidth", pl.lit(f"DDR/{way}"), rate, _VALUE / MB)
        cache = "LLC " + PART + f" {way}/"
        # The vendor's hit rate is a fraction, whatever its name says.
        series(_LLC, f"llc_{of}_hit_rate", cache + "Hit Rate", "Hit Rate(%)", _VALUE / 100)
        series(_LLC, f"llc_{of}_bandwidth", cache + "Throughput", "Throughput(MB/s)", _VALUE / MB)
    for way in map(str.title, WAYS):
        series(_HCCS, f"hccs_{way.lower()}_bandwidth", pl.lit(way), f"{way}(MB/s)", _VALUE / MB)
    series(_QOS, "qos_bandwidth", "QoS " + PART, "value", (_VALUE / MB).round().cast(pl.Int64))
    _memory(writer, tables)
    _ports(writer, tables)
    _pcie(writer, tables)
    _cores(writer, tables)


def _memory(writer: TraceWriter, tables: Tables) -> None:
    ddr, hbm = pl.col("ddr"), pl.col("hbm")
    for owner, label in (("process", "APP"), ("device", "Device")):
        rows = memory_used(tables, owner)
        rows = writer.placed(rows, _MEMORY)
        for name, size in (("DDR", ddr), ("HBM", hbm), ("Memory", ddr + hbm)):
            writer.counters(rows, pl.lit(f"{label}/{name}"), {"KB": size / KB})


def _ports(writer: TraceWriter, tables: Tables) -> None:
    names = ("bandwidth", "packet_rate", "error_rate", "drop_rate")
    for link, lane in _PORTS.items():
        for way in WAYS:
            metrics = {name: f"{link}_{way}_{name}" for name in names}
            rows = side_by_side(tables, {**metrics, "speed": f"{link}_speed"})
            # The vendor takes a megabit of the port's speed for 2^20 bits.
            speed, label = pl.col("speed") * MB / 1e6, way.title()
            used = pl.when(speed > 0).then(pl.col("bandwidth") / speed).otherwise(0.0)
            values = {
                f"{label} Bandwidth Efficiency": used.round(3),
                f"{label} Packets": pl.col("packet_rate"),
                f"{label} Error Rate": pl.col("error_rate") / 100,
                f"{label} Dropped Rate": pl.col("drop_rate") / 100,
            }
            writer.counters(writer.placed(rows, lane), "Port " + PART + f"/{label}", values)


def _pcie(writer: TraceWriter, tables: Tables) -> None:
    for name, kind in PCIE_KINDS.items():
        rows = side_by_side(tables, {way.title(): f"pcie_{way}_{kind}_bandwidth" for way in WAYS})
        rates = {way: pl.col(way) / MB for way in ("Rx", "Tx")}
        writer.counters(writer.placed(rows, _PCIE), pl.lit(f"PCIe_{name}"), rates)
    rows = writer.placed(side_by_side(tables, {"Tx": "pcie_tx_nonposted_latency"}), _PCIE)
    latency = {"Rx": pl.lit(0.0), "Tx": pl.col("Tx") / 1000}
    writer.counters(rows, pl.lit("PCIe_nonpost_latency"), latency)


def _cores(writer: TraceWriter, tables: Tables) -> None:
    """Each cube core's use, and the mean of the cores' first samples, their second, and so on."""
    rows = side_by_side(tables, {"value": "cube_core_usage"}).sort("time_ns", maintain_order=True)
    turn = pl.int_range(pl.len()).over("device", "part").alias("turn")
    means = rows.group_by("device", turn, maintain_order=True).agg(
        pl.col("time_ns").first(), _VALUE.mean()
    )
    for own, name in ((rows, "Core " + PART), (means, pl.lit("Average"))):
        writer.counters(writer.placed(own, _CORES), name, {"Utilization(%)": _VALUE})
