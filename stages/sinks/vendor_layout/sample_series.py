"""The table `readings`, with the metrics of one sample side by side."""

from collections.abc import Mapping

import polars as pl

from pipeline.table import Tables
from stages.model.tables.samples import READINGS

PART = pl.col("part").cast(pl.String)
PART_NUMBER = PART.cast(pl.Int64, strict=False)


def side_by_side(tables: Tables, metrics: Mapping[str, str]) -> pl.DataFrame:
    """A row for each device, part and time, with a column for each of `metrics`, under its key.

    A reading with no value opens the first period of a rate, and the vendor shows it as 0.
    """
    metric, value = pl.col("metric"), pl.col("value")
    rows = tables[READINGS].filter(metric.is_in(list(metrics.values())))
    columns = {name: pl.when(metric == one).then(value) for name, one in metrics.items()}
    samples = rows.with_columns(**columns).group_by(
        "device", "part", "time_ns", maintain_order=True
    )
    return samples.agg(pl.col(name).max().fill_null(0.0) for name in metrics)


def memory_used(tables: Tables, owner: str) -> pl.DataFrame:
    """The samples of the `ddr` and `hbm` that the `process` or the whole `device` uses."""
    return side_by_side(tables, {kind: f"{owner}_{kind}_used" for kind in ("ddr", "hbm")})
