"""Private tables of the report: the little that it keeps of each profile."""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT, Column, Table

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
