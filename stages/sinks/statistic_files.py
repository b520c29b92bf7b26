"""The three statistic CSVs, in the vendor's columns."""

import polars as pl

from pipeline.table import Tables
from stages.algorithms.arrays import filtered, is_known, is_one_of, repeated
from stages.model.tables.statistics import API_STATISTIC, COMMUNICATION_STATISTIC, OP_STATISTIC
from stages.sinks.vendor_formatting import microseconds, rounded, text


def op_statistic(tables: Tables) -> pl.DataFrame:
    """The vendor counts WRITE_BACK and INVALID tasks in the ratios, but does not list them."""
    rows = tables[OP_STATISTIC]
    is_hidden = is_one_of(rows["task_type"], "WRITE_BACK", "INVALID")
    rows = filtered(rows, is_known(rows["op_type"]) & ~is_hidden)
    return _by_type(rows, {"OP Type": text(rows["op_type"]), "Core Type": text(rows["task_type"])})


def communication_statistic(tables: Tables) -> pl.DataFrame:
    rows = tables[COMMUNICATION_STATISTIC]
    return _by_type(rows, {"OP Type": text(rows["op_type"])})


def api_statistic(tables: Tables) -> pl.DataFrame:
    rows = tables[API_STATISTIC]
    return pl.DataFrame(
        {
            "Device_id": repeated("host", rows.height, pl.String),
            "Level": text(rows["level"]),
            "API Name": text(rows["name"]),
            "Time(us)": microseconds(rows["total_ns"]),
            "Count": rows["count"],
            "Avg(us)": microseconds(rows["mean_ns"]),
            "Min(us)": microseconds(rows["min_ns"]),
            "Max(us)": microseconds(rows["max_ns"]),
            "Variance": rounded(rows["variance_ns2"] / 1e6),
        }
    )


def _by_type(rows: pl.DataFrame, types: dict[str, pl.Series]) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "Device_id": rows["device"],
            **types,
            "Count": rows["count"],
            "Total Time(us)": microseconds(rows["total_ns"]),
            "Min Time(us)": microseconds(rows["min_ns"]),
            "Avg Time(us)": microseconds(rows["mean_ns"]),
            "Max Time(us)": microseconds(rows["max_ns"]),
            "Ratio(%)": rounded(rows["share"] * 100),
        }
    )
