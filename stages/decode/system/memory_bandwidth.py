"""`hbm`, `ddr`, `llc` and `qos`: the traffic of a device's memories. Counts are per period."""

import polars as pl

from pipeline.table import Tables
from stages.decode.system.side import Side
from stages.formats import sample_records
from stages.formats.cann_records import NONE_32
from stages.model.sample_metrics import MB, joined, named_readings, percent, readings
from stages.model.tables.samples import READINGS

_HBM_EVENT_BYTES = 32
_LLC_EVENT_BYTES = 4096
"""The vendor's figure. A cache line has 64 bytes, but no measurement shows that an event is one."""
_LLC_EVENTS = {
    "read": {"moved": (0x00, 0x01), "hits": (0x02, 0x13, 0x22, 0x36), "asked": (0x20, 0x34)},
    "write": {"moved": (0x00, 0x01), "hits": (0x03, 0x14, 0x23, 0x37), "asked": (0x21, 0x35)},
}
_EVENT, _COUNT = pl.col("event"), pl.col("count").cast(pl.Float64)
_WAY = pl.when(_EVENT == 0).then(pl.lit("read")).otherwise(pl.lit("write")).alias("way")


def decode_hbm(side: Side) -> Tables:
    rows = side.sampled(sample_records.HBM[side.version])
    if rows.is_empty():
        return {}
    rate = side.count_rate(_COUNT * _HBM_EVENT_BYTES, "part", "way")
    metric = pl.format("hbm_{}_bandwidth", "way")
    return {READINGS: named_readings(rows.with_columns(_WAY), metric, rate)}


def decode_ddr(side: Side) -> Tables:
    rows = side.sampled(sample_records.DDR)
    if rows.is_empty():
        return {}
    of_all_masters = rows.filter(pl.col("master") == NONE_32)
    sums = of_all_masters.group_by("device", "time_ns", _WAY, maintain_order=True).agg(_COUNT.sum())
    event_bytes = 32 if side.dump.chip.scheduler == "hwts" else 16
    rate = side.count_rate(_COUNT * event_bytes, "way")
    return {READINGS: named_readings(sums, pl.format("ddr_{}_bandwidth", "way"), rate)}


def decode_llc(side: Side) -> Tables:
    """A sample is eight records with one time and cache. Their events show which way it counts."""
    rows = side.sampled(sample_records.LLC[side.version])
    if rows.is_empty():
        return {}
    seen = {way: rows["event"].is_in(one["asked"]).sum() for way, one in _LLC_EVENTS.items()}
    way = max(seen, key=lambda one: seen[one])
    sums = {name: _COUNT.filter(_EVENT.is_in(of)).sum() for name, of in _LLC_EVENTS[way].items()}
    events = [event for of in _LLC_EVENTS[way].values() for event in of]
    samples = (
        side.known(rows, _EVENT.is_in(events))
        .group_by("device", "time_ns", "part", maintain_order=True)
        .agg(**sums, is_whole=pl.len() == len(events))
    )
    # The file's first and last samples may be cut by the capture. Lost bytes are reported already.
    whole = pl.when("is_whole")
    metrics = {
        f"llc_{way}_hit_rate": whole.then(percent(pl.col("hits"), pl.col("asked"))),
        f"llc_{way}_bandwidth": whole.then(
            side.count_rate(pl.col("moved") * _LLC_EVENT_BYTES, "part")
        ),
    }
    return {READINGS: readings(samples, **metrics)}


def decode_qos(side: Side) -> Tables:
    rows = side.sampled(sample_records.QOS)
    if rows.is_empty():
        return {}
    names = side.metadata.sample.get("qosEvents", str).split(",")
    series = (
        readings(rows.with_columns(part=pl.lit(name)), qos_bandwidth=pl.col(rate) * float(MB))
        for name, rate in zip(names, rows.select("^rates_.*$").columns, strict=False)
    )
    return {READINGS: joined(series)}
