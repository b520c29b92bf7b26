"""Looks rows up by their device and their id within it."""

from typing import Any

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, distinct_in_runs, filled, nullable


def device_and_id(id_column: str) -> pl.Expr:
    """One integer that rises with the device, and then with the id."""
    return pl.col("device").cast(pl.Int64) * (1 << 40) + pl.col(id_column)


def by_device(rows: pl.DataFrame) -> dict[Any, pl.DataFrame]:
    """The rows of each device, or of None. Those of a single device are not copied."""
    devices = rows["device"]
    if len(rows) and not devices.has_nulls() and devices.min() == devices.max():
        return {devices[0]: rows}
    return {device: own for (device,), own in rows.partition_by("device", as_dict=True).items()}


def matching_rows(rows: pl.DataFrame, table: pl.DataFrame, id_column: str) -> pl.Series:
    """For each of `rows`, the row of `table` with its device and id, or null.

    Ids count from 0 within a device, so an array indexed by them replaces a hash join.
    """
    if rows.is_empty() or table.is_empty():
        return nullable(np.full(rows.height, -1))
    devices = np.union1d(*(distinct_in_runs(one["device"].to_numpy()) for one in (rows, table)))
    ids = [filled(one[id_column], -1) + 1 for one in (rows, table)]
    width = max(int(one.max()) for one in ids) + 1

    def places(frame: pl.DataFrame, numbers: Ints) -> Ints:
        if len(devices) == 1:
            return numbers
        return np.searchsorted(devices, frame["device"].to_numpy()) * width + numbers

    found = np.full(len(devices) * width, -1)
    found[places(table, ids[1])] = np.arange(table.height)
    found[::width] = -1  # a null id matches nothing
    return nullable(found[places(rows, ids[0])])
