"""The counter lanes of an Ascend timeline, as `readings`."""

import re
from collections import defaultdict
from itertools import product
from typing import NamedTuple

import polars as pl

from pipeline.table import TEXT, DataType
from stages.algorithms.text_columns import each_distinct
from stages.formats.trace_json.events import Events
from stages.load.text.timeline_lanes import Lanes
from stages.model.sample_metrics import KB, MB, PCIE_KINDS, without_opening_rates
from stages.model.tables.samples import READINGS


class _Counter(NamedTuple):
    name: str
    """A pattern for the event's name. Its group, if it has one, is the reading's `part`."""
    argument: str
    metric: str | None
    """`{lane}` stands for the lane's name in lower case. None for a counter that others give."""
    scale: float = 1


_COUNTERS = (
    *(
        _Counter(f"{event}/{kind}", "KB", f"{owner}_{kind.lower()}_used", KB)
        for event, owner in (("APP", "process"), ("Device", "device"))
        for kind in ("DDR", "HBM")
    ),
    _Counter("(?:APP|Device)/Memory", "KB", None),
    *(
        counter
        for way in ("Read", "Write")
        for counter in (
            _Counter(rf"HBM (\d+)/{way}", f"{way}(MB/s)", f"hbm_{way.lower()}_bandwidth", MB),
            _Counter(f"DDR/{way}", f"{way}(MB/s)", f"ddr_{way.lower()}_bandwidth", MB),
            _Counter(
                rf"LLC (\d+) {way}/Throughput",
                "Throughput(MB/s)",
                f"llc_{way.lower()}_bandwidth",
                MB,
            ),
            # It is a fraction, whatever its name says.
            _Counter(
                rf"LLC (\d+) {way}/Hit Rate", "Hit Rate(%)", f"llc_{way.lower()}_hit_rate", 100
            ),
        )
    ),
    _Counter("QoS (.+)", "value", "qos_bandwidth", MB),
    *(_Counter(way, f"{way}(MB/s)", f"hccs_{way.lower()}_bandwidth", MB) for way in ("Rx", "Tx")),
    *(
        _Counter(f"PCIe_{short}", way, f"pcie_{way.lower()}_{kind}_bandwidth", MB)
        for short, kind in PCIE_KINDS.items()
        for way in ("Rx", "Tx")
    ),
    _Counter("PCIe_nonpost_latency", "Tx", "pcie_tx_nonposted_latency", 1000),
    *(
        _Counter(rf"Port (\d+)/{way}", f"{way} {argument}", f"{{lane}}_{way.lower()}_{what}", scale)
        for way in ("Rx", "Tx")
        for argument, what, scale in (
            ("Bandwidth Efficiency", "usage", 100 * MB / 1e6),  # the vendor's megabit is 2^20 bits
            ("Packets", "packet_rate", 1),
            ("Error Rate", "error_rate", 100),
            ("Dropped Rate", "drop_rate", 100),
        )
    ),
    _Counter(r"Core (\d+)", "Utilization(%)", "cube_core_usage"),
    _Counter("Average", "Utilization(%)", None),
    _Counter(r"CPU (\d+)", "Usage(%)", "host_cpu_usage"),
    _Counter("CPU Avg", "Usage(%)", "host_cpu_mean_usage"),
    _Counter("Memory Usage", "Usage(%)", "host_memory_usage"),
    _Counter("Disk Usage", "Usage(%)", "host_disk_io_wait"),
    _Counter("Network Usage", "Usage(%)", "host_network_usage"),
)
_ANY = "^(?:" + "|".join(counter.name for counter in _COUNTERS) + ")$"
_SCHEMA: dict[str, DataType] = {
    "pid": pl.Int64,
    "name": TEXT,
    "start_ns": pl.Int64,
    "counter": pl.Int32,
    "value": pl.Float64,
}


def is_counter(events: Events) -> pl.Series:
    is_named = each_distinct(events.rows["name"], lambda name: name.str.contains(_ANY))
    return is_named.fill_null(False) & events.rows["ph"].eq_missing("C")


def select_counters(events: Events) -> pl.DataFrame:
    """A row for each value of these events. `counter` is its place in `_COUNTERS`."""
    parts = [pl.DataFrame(schema=_SCHEMA)]
    if events.rows.is_empty():
        return parts[0]
    by_argument: dict[str, dict[str, int]] = defaultdict(dict)
    for name, (number, counter) in product(events.rows["name"].unique(), enumerate(_COUNTERS)):
        if counter.metric and re.fullmatch(counter.name, name):
            by_argument[counter.argument][name] = number
    events = events.with_own("pid", "start_ns")
    for argument, numbers in sorted(by_argument.items()):
        place = pl.col("name").replace_strict(numbers, default=None, return_dtype=pl.Int32)
        own = events.with_columns(counter=place).where(pl.col("counter").is_not_null())
        parts.append(
            own.select("pid", "name", "start_ns", "counter", args={"value": (argument, pl.Float64)})
        )
    return pl.concat(parts)


def counter_readings(counters: pl.DataFrame, lanes: Lanes, main_device: int) -> pl.DataFrame:
    if counters.is_empty():
        return READINGS.empty()
    key, described = ["pid", "name", "counter"], []
    series = counters.select(key).unique()
    for pid, name, number in series.rows():
        pattern, _, metric, scale = _COUNTERS[number]
        assert metric is not None
        device = None if metric.startswith("host_") else lanes.devices.get(pid, main_device)
        metric = metric.format(lane=lanes.names.get(pid, "nic").lower())
        part = found[1] if (found := re.fullmatch(pattern, name)) and found.groups() else None
        described.append((device, metric, part, float(scale)))
    meanings: dict[str, DataType] = {
        "device": pl.Int32,
        "metric": TEXT,
        "part": TEXT,
        "scale": pl.Float64,
    }
    series = series.hstack(pl.DataFrame(described, meanings, orient="row"))
    rows = counters.join(series, key, nulls_equal=True, maintain_order="left")
    value = pl.col("value")
    rows = rows.filter(value.is_finite()).with_columns(value * pl.col("scale"), time_ns="start_ns")
    return without_opening_rates(READINGS.conform(rows))
