"""Private tables of the report: the little that it keeps of each profile."""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT, Column, Table

MOST_STEP_MARKS = 40
"""How many starts of steps a curve shows."""

TOTALS = Table(
    "report_totals",
    "The count and time of one name on one device. Work outside marked steps is left out.",
    [
        Column("device", pl.Int32, "Null for the host."),
        Column(
            "subject",
            TEXT,
            "`kernel` (by op type), `shape` (the longest by name and shapes), `collective`, "
            "`gap` (by the kernel that ended it), `gap_length` or `op` (by self time). One row "
            "with no figures stands for each `device`, named by its chip, and one for the `host`.",
        ),
        Column("name", TEXT, "For `gap_length`, how many of `GAP_LIMITS_NS` the gaps reach."),
        Column("core", TEXT),
        Column("shapes", TEXT),
        Column("count", pl.Int64),
        Column("total_ns", pl.Int64),
        Column("max_ns", pl.Int64),
        Column("steps", pl.Int64, "How many steps the device has; 0 if it marks none."),
    ],
    made_by=("report",),
    public=False,
)

DEVICE_TOTALS = replace(TOTALS, name="report_device_totals", doc="The same, without the host.")

MEMORY_CURVES = Table(
    "report_memory",
    "One measure of a device's memory over time, thinned so that every peak stays.",
    [
        Column("device", pl.Int32),
        Column("peak_bytes", pl.Int64, "The peak of the first measure that the device has."),
        Column("measure", TEXT, "`allocated`, `reserved` or `process`; `step` marks steps."),
        Column("times_ns", pl.List(pl.Int64), "From the device's first reading."),
        Column("values", pl.List(pl.Int64), "Bytes, or step numbers."),
    ],
    made_by=("report",),
    public=False,
)

RANGE_TIME = Table(
    "report_ranges",
    "The ranges of one name in a profile, over the whole capture. Only the longest names are kept.",
    [
        Column("name", TEXT),
        Column("count", pl.Int64),
        Column("host_ns", pl.Int64),
        Column("device_ns", pl.Int64, "On the device where they take longest."),
        Column("kernel_ns", pl.Int64, "The same, of the kernels that were launched inside them."),
        Column("names", pl.Int64, "How many names the profile has."),
    ],
    made_by=("report",),
    public=False,
)

SAMPLE_CURVES = Table(
    "report_samples",
    "One metric of `samples` over time, with its parts joined. Times are from the profile's first "
    "reading or step.",
    [
        Column("device", pl.Int32, "Null for the host."),
        Column("metric", TEXT),
        Column("mean", pl.Float64),
        Column("span_ns", pl.Int64, "The end of the profile's last reading or step."),
        Column("times_ns", pl.List(pl.Int64)),
        Column("values", pl.List(pl.Float64)),
        Column("steps", pl.List(pl.Int64), "Some of the device's steps, evenly spaced."),
        Column("step_times_ns", pl.List(pl.Int64), "Their starts."),
    ],
    made_by=("report",),
    public=False,
)
