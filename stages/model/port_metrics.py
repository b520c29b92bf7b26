"""The readings of a NIC or RoCE port, from the counters that a dump and a database both have."""

import polars as pl

from stages.model.sample_metrics import PORT_COUNTERS, WAYS, percent, readings


def port_readings(rows: pl.DataFrame, link: str) -> pl.DataFrame:
    """`rows` has `PORT_COUNTERS`, and the port's `speed` in bytes per second."""
    metrics = {name: pl.col(name) for name in ("speed", *PORT_COUNTERS)}
    for way in WAYS:
        packets = pl.col(f"{way}_packets")
        metrics |= {
            f"{way}_usage": percent(pl.col(f"{way}_bandwidth"), pl.col("speed")),
            f"{way}_error_rate": percent(pl.col(f"{way}_errors"), packets),
            f"{way}_drop_rate": percent(pl.col(f"{way}_drops"), packets),
        }
    return readings(rows, **{f"{link}_{name}": value for name, value in metrics.items()})
