"""`nic`, `roce`, `netdev_stats`, `hccs` and `pcie`: the traffic of a device's links."""

from collections.abc import Sequence

import polars as pl

from pipeline.table import Tables
from stages.decode.system.side import Side, growth, per_second
from stages.decode.system.text_lines import HEADING, LINE, parsed_lines, word
from stages.formats import sample_records
from stages.model.clocks import SECOND_NS
from stages.model.port_metrics import port_readings
from stages.model.sample_metrics import (
    BYTES_PER_MEGABIT,
    NETDEV_TOTALS,
    PCIE_METRICS,
    PORT_COUNTERS,
    readings,
)
from stages.model.tables.samples import READINGS

_NOT_MEASURED = 0xFFFFF
"""A PCIe minimum keeps this starting value in a period with no traffic."""


def decode_ports(side: Side) -> Tables:
    """A line for each port and sample. Older drivers have one port, and do not number it."""
    port = word(len(PORT_COUNTERS) + 2, pl.Int64).fill_null(0).alias("part")
    rows = _stamped_lines(side, ("megabits", *PORT_COUNTERS), port)
    rows = rows.with_columns(speed=pl.col("megabits") * BYTES_PER_MEGABIT)
    return {READINGS: port_readings(rows, side.files[0].kind)}


def decode_netdev(side: Side) -> Tables:
    rows = _stamped_lines(side, NETDEV_TOTALS)
    return {READINGS: readings(rows, **{name: pl.col(name) for name in NETDEV_TOTALS})}


def decode_hccs(side: Side) -> Tables:
    """The lines have the bytes so far. If one way's count falls, both were reset."""
    rows = _stamped_lines(side, ("tx", "rx"))
    rates = {f"hccs_{way}_bandwidth": per_second(growth(way)) for way in ("tx", "rx")}
    rows = rows.with_columns(**rates).drop_nulls(list(rates))
    return {READINGS: readings(rows, **{name: pl.col(name) for name in rates})}


def decode_pcie(side: Side) -> Tables:
    rows = side.sampled(sample_records.PCIE)
    if rows.is_empty():
        return {}
    metrics: dict[str, pl.Expr] = {}
    for place, name in enumerate(PCIE_METRICS):
        least, most, mean = (pl.col(f"min_max_mean_{3 * place + n}") for n in range(3))
        scale = 1.0 if name.endswith("latency") else 1e6  # ns, or bytes per microsecond
        metrics |= {
            name: mean * scale,
            f"{name}_min": pl.when(least != _NOT_MEASURED).then(least).otherwise(0) * scale,
            f"{name}_max": most * scale,
        }
    measured = rows.filter(pl.col("min_max_mean_1") >= pl.col("min_max_mean_0"))
    detail = "skipped: PCIe samples in which nothing was measured."
    side.context.problems.note(side.path, "empty_samples", len(rows) - len(measured), detail)
    return {READINGS: readings(measured, **metrics)}


def _stamped_lines(side: Side, numbers: Sequence[str], *more: pl.Expr) -> pl.DataFrame:
    """The lines that are `<seconds>:<nanoseconds>` and then these numbers, in time order."""
    seconds, nanoseconds = (
        LINE.str.extract(r"^(\d{1,9}):(\d{1,9})\s", group).cast(pl.Int64) for group in (1, 2)
    )
    columns = [
        (seconds * SECOND_NS + nanoseconds).alias("stamp"),
        *(word(place).alias(name) for place, name in enumerate(numbers, 1)),
    ]
    is_sample = pl.all_horizontal(pl.col("stamp", *numbers).is_not_null())
    rows = parsed_lines(side, [*columns, *more], is_sample | LINE.str.contains(HEADING))
    rows = side.timed(rows.drop_nulls("stamp"), "stamp", side.from_device_monotonic)
    return rows.sort("time_ns", maintain_order=True)
