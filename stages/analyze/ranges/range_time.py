"""Time by range: summed for each profile, then held against the other ranks of its job.

The sums are over the whole capture. A phase of reinforcement learning holds many steps, or none.
"""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import TEXT, Tables, engine_for
from stages.algorithms.arrays import filtered, with_values
from stages.algorithms.text_columns import each_distinct
from stages.model.tables.ranges import RANGES
from stages.model.tables.report import RANGE_TIME

NAMES_KEPT = 200
COLUMNS = (
    *("range_id", "name", "is_mark", "duration_ns"),
    *("device", "device_duration_ns", "kernel_ns"),
)
SIDES = ("host_ns", "device_ns", "kernel_ns")

_STEP_MARK = "ProfilerStep"
_ELAPSED = pl.max_horizontal("host_ns", "device_ns")


def range_time(tables: Tables, options: Options, context: Context) -> Tables:
    """Sum a profile's ranges by name, on the host and on the device."""
    ranges = tables.get(RANGES)
    if ranges is None or ranges.is_empty():
        return {RANGE_TIME: RANGE_TIME.empty()}
    named = with_values(ranges, name=each_distinct(ranges["name"], _shared_name).cast(TEXT))
    named = filtered(named, ~named["is_mark"] & (named["name"] != _STEP_MARK))
    if named.is_empty():
        return {RANGE_TIME: RANGE_TIME.empty()}
    rows = named.lazy()
    on_host = (
        rows.unique("range_id")
        .group_by("name")
        .agg(count=pl.len(), host_ns=_known_sum("duration_ns"))
    )
    # A process's devices work at the same time, so their times do not add up.
    on_device = (
        rows.group_by("name", "device")
        .agg(device_ns=_known_sum("device_duration_ns"), kernel_ns=_known_sum("kernel_ns"))
        .group_by("name")
        .agg(pl.col("device_ns", "kernel_ns").max())
    )
    sums = on_host.join(on_device, "name", validate="1:1").with_columns(names=pl.len())
    longest = sums.sort(-_ELAPSED, "name", nulls_last=True).head(NAMES_KEPT)
    return {RANGE_TIME: RANGE_TIME.conform(longest.collect(engine=engine_for(named)))}


def _shared_name(names: pl.Series) -> pl.Series:
    """Without what differs between calls: a number after `#`, and the arguments that torch_npu
    writes as JSON around a collective's `opName`."""
    collective = names.str.extract(r'^\{.*opName\\?": ?\\?"(\w+)')
    return collective.fill_null(names.str.replace(r"#\d+$", ""))


def _known_sum(column: str) -> pl.Expr:
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum())


def across_ranks(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each name in a job's `range_time`, the longest first.

    Figures are means over the profiles that have the name. `least_ns`, `median_ns` and `most_ns`
    are of the longer of a profile's two sides, and `profile` and `rank` say who has the most.
    """
    return (
        rows.with_columns(elapsed=_ELAPSED)
        .sort(-pl.col("elapsed"), "rank", "profile", nulls_last=True)
        .group_by("name")
        .agg(
            pl.col("count", *SIDES, "elapsed").mean(),
            pl.col("profile", "rank").first(),
            profile_count=pl.len(),
            least_ns=pl.col("elapsed").min(),
            median_ns=pl.col("elapsed").median(),
            most_ns=pl.col("elapsed").max(),
        )
        .sort(-pl.col("elapsed"), "name", nulls_last=True)
    )


def beyond_median(rows: pl.DataFrame) -> pl.DataFrame:
    """A job's `range_time`, with each side as the time beyond that of the median profile."""
    return rows.with_columns(pl.col(SIDES) - pl.col(SIDES).median().over("name"))
