"""Totals by op type, API call and collective type."""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.columns import DEVICE

_FIGURES = (
    Column("count", pl.Int64, "How many."),
    Column("total_ns", pl.Int64, "Their summed duration."),
    Column("min_ns", pl.Int64, "The shortest."),
    Column("mean_ns", pl.Int64, "The mean."),
    Column("max_ns", pl.Int64, "The longest."),
)
_SHARE = Column("share", pl.Float64, "Of the device's total in this table, from 0 to 1.")

OP_STATISTIC = Table(
    "op_statistic",
    "The compute tasks of one op type and core.",
    [
        DEVICE,
        Column("op_type", TEXT, "The operator."),
        Column("task_type", TEXT, "The core."),
        *_FIGURES,
        _SHARE,
    ],
    made_by=("statistics",),
)

COMMUNICATION_STATISTIC = Table(
    "communication_statistic",
    "The collectives of one type.",
    [DEVICE, Column("op_type", TEXT, "The type."), *_FIGURES, _SHARE],
    made_by=("statistics",),
)

API_STATISTIC = Table(
    "api_statistic",
    "The calls of one API, nested ones too.",
    [
        Column("level", TEXT, "As in `api`."),
        Column("name", TEXT, "As in `api`."),
        *_FIGURES,
        Column("variance_ns2", pl.Float64, "Of the durations, about the rounded mean."),
    ],
    made_by=("statistics",),
)

# The vendor's api_statistic.csv, for profiles that have no timeline.
REPORTED_API = replace(API_STATISTIC, name="reported_api", made_by=("load",), public=False)
