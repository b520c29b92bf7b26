"""The counters of one profile: memory, core clock, system samples, and each stream's queue."""

from collections.abc import Mapping

import polars as pl

from pipeline.table import Table
from stages.algorithms.intervals import END
from stages.model.tables.device import FREQUENCY
from stages.model.tables.host import MEMORY
from stages.model.tables.samples import SAMPLES
from stages.sinks.trace.timeline_slices import HOST, IS_LAUNCHED, skew_ns

TABLES = (MEMORY, FREQUENCY, SAMPLES)

_TRACK = ("device", "name")


def readings_during(
    slices: pl.DataFrame, scans: Mapping[Table, pl.LazyFrame], skews_ns: Mapping[int, int]
) -> pl.DataFrame:
    """The readings from the start of `slices` to their end, on the host's clock. Each track begins
    with the reading that held at that start."""
    first_ns, last_ns = slices.select(pl.col("start_ns").min(), end=END.max()).row(0)
    time = pl.col("time_ns")
    readings = (
        pl.concat(_readings(scans, skews_ns)).drop_nulls().filter(pl.col("value").is_finite())
    )
    held = (
        readings.filter(time < first_ns)
        .group_by(_TRACK)
        .agg(time_ns=pl.lit(first_ns, pl.Int64), value=pl.col("value").get(time.arg_max()))
    )
    during = readings.filter(time.is_between(first_ns, last_ns))
    return pl.concat([held, during]).collect().sort(*_TRACK, "time_ns", maintain_order=True)


def _readings(
    scans: Mapping[Table, pl.LazyFrame], skews_ns: Mapping[int, int]
) -> list[pl.LazyFrame]:
    def track(table: Table, value: str, *name: pl.Expr) -> pl.LazyFrame:
        return scans[table].select(
            pl.col("device").fill_null(HOST),
            name=pl.concat_str(name, separator=" ", ignore_nulls=True),
            time_ns=pl.col("time_ns") + (0 if table is MEMORY else skew_ns(skews_ns)),
            value=pl.col(value).cast(pl.Float64),
        )

    memory = (pl.lit("Memory:"), pl.col("component"))
    return [
        track(MEMORY, "allocated_bytes", *memory, pl.lit("allocated (B)")),
        track(MEMORY, "reserved_bytes", *memory, pl.lit("reserved (B)")),
        track(FREQUENCY, "mhz", pl.lit("Core clock"), pl.format("die {}", "die"), pl.lit("(MHz)")),
        track(SAMPLES, "value", pl.col("metric"), pl.col("part"), pl.format("({})", "unit")),
    ]


def queue_lengths(slices: pl.DataFrame) -> pl.DataFrame:
    """How many of each stream's `slices` were launched and had not started, at each change."""
    queued = slices.filter(IS_LAUNCHED, pl.col("launch_ns") < pl.col("start_ns"))
    name = pl.concat_str(pl.lit("Queue of stream"), "lane", separator=" ", ignore_nulls=True)
    changes = pl.concat(
        queued.select("device", name=name, time_ns=time).with_columns(value=pl.lit(by, pl.Float64))
        for time, by in (("launch_ns", 1), ("start_ns", -1))
    )
    return (
        changes.group_by(*_TRACK, "time_ns")
        .sum()
        .sort(*_TRACK, "time_ns")
        .with_columns(pl.col("value").cum_sum().over(_TRACK))
    )
