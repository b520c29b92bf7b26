"""TASK_PMU_INFO, which has one row for each kernel and metric, as `counters`."""

import re
from collections import defaultdict

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from stages.algorithms.arrays import find, nullable, occurrence
from stages.load.database.table_reader import Database
from stages.model.counter_columns import counter_column
from stages.model.tables.device import COUNTERS

_OF_THE_OTHER_CORE = re.compile(
    r"aic_(vec_|vector_fops|ub_(read|write)_bw($|_vector|_mte)|l0c_(read|write)_bw$)"
    r"|aiv_(mac_|mte1_|fixpipe_|l1_|l0a_|l0b_|cube_fops|l0c_.*_cube)"
)
"""Metrics of a pipe that this kind of core lacks. A database has zeros for them."""
_UNITS = {"_time": "(us)", "_bw": "(GB/s)", "_datas": "(KB)"}
_MAX_GB_S = 1e6
"""Some releases write bandwidth in bytes a second, and others in GB a second."""


def read_counters(
    database: Database, kernels: pl.DataFrame, devices: pl.DataFrame
) -> tuple[Spilled, list[str]]:
    """`counters`, and the headers that the vendor's CSV has for them."""
    storage, nothing = database.storage, Spilled.held(COUNTERS.empty())
    by_metric, keys = _by_metric(database)
    if not by_metric:
        return nothing, []
    measured = kernels.select("key", "run", "device", "kernel_id", "step", "duration_ns")
    measured = measured.drop_nulls("key").sort("key", "run")
    in_order = measured.select(pl.arg_sort_by("device", "kernel_id")).to_series()
    detail = "Tasks that have counters and are not among the kernels. Their counters are left out."
    unmatched = keys.join(measured, "key", "anti")
    database.problems.note(database.path, "counters_without_kernel", unmatched.height, detail)
    counters = storage.keep(measured.drop("key", "run")[in_order])
    columns, headers, unknown = set(), [], []
    for metric, part in by_metric.items():
        name = database.strings(pl.Series([metric]), "TASK_PMU_INFO.name")[0] or str(metric)
        if _OF_THE_OTHER_CORE.match(name):
            continue
        if column := counter_column(_header(name)):
            values = _in_our_unit(_by_kernel(part.read(), measured), column)
            counters = counters.with_columns(storage.keep(values[in_order].to_frame(column)))
            columns.add(column)
            headers.append(_header(name))
        else:
            unknown.append(name)
    detail = f"Metrics that `counters` has no column for: {', '.join(unknown[:8])}."
    database.problems.note(database.path, "unknown_counters", len(unknown), detail)
    if not columns:
        return nothing, []
    is_measured = pl.any_horizontal(pl.col(*columns).is_not_null())
    has_utilization = {"aic_mac_ratio", "aic_total_cycles"} <= columns

    def finished(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.filter(is_measured)
        return _with_cube_utilization(rows, devices) if has_utilization else rows

    return storage.map(finished, counters), headers + ["cube_utilization(%)"] * has_utilization


def _by_metric(database: Database) -> tuple[dict[int, Spilled], pl.DataFrame]:
    """The keys and values of each metric, in file order, and the distinct keys."""
    rows = database.stored(
        "TASK_PMU_INFO", 3, key="globalTaskId", metric="name", value=("value", "real")
    )
    parts: dict[int, list[Spilled]] = defaultdict(list)
    keys = []
    for run in database.storage.runs(rows):
        known = run.read().drop_nulls(["key", "metric"])
        keys.append(known.select("key").unique())
        for (metric,), part in known.partition_by("metric", as_dict=True).items():
            parts[metric].append(database.storage.keep(part.drop("metric")))
    return {metric: Spilled.concat(own) for metric, own in parts.items()}, pl.concat(keys).unique()


def _header(name: str) -> str:
    name = re.sub(r"^(aic_)?total_time$", "aicore_time", name).replace("_total_time", "_time")
    unit = next((unit for word, unit in _UNITS.items() if word in name), "")
    return name if name.endswith(")") else name + unit


def _by_kernel(part: pl.DataFrame, measured: pl.DataFrame) -> pl.Series:
    """One metric's value for each row of `measured`, which is sorted by `key` and `run`.

    A replayed kernel has one row in `part` for each run, in order.
    """
    keys, known = part["key"].to_numpy(), measured["key"].to_numpy()
    first = find(known, keys)
    places = first + occurrence(keys)
    found = np.flatnonzero((first >= 0) & (places < len(known)))
    found = found[known[places[found]] == keys[found]]
    sources = np.full(len(known), -1)
    sources[places[found]] = found
    return part["value"].gather(nullable(sources))


def _in_our_unit(values: pl.Series, column: str) -> pl.Series:
    """The values in the unit and type of that column of `counters`. Times are in ns already."""
    if column.endswith("_gb_s") and (values > _MAX_GB_S).any():
        return values / 2**30
    whole = COUNTERS.schema[column] == pl.Int64
    return values.round().cast(pl.Int64, strict=False) if whole else values


def _with_cube_utilization(counters: pl.DataFrame, devices: pl.DataFrame) -> pl.DataFrame:
    rates = devices.select("device", cycles_per_ns=pl.col("rated_mhz") * pl.col("cube_cores") / 1e3)
    available = pl.col("cycles_per_ns") * pl.col("duration_ns")
    return counters.join(rates, "device", "left", maintain_order="left").with_columns(
        cube_utilization=pl.when(available > 0).then(pl.col("aic_total_cycles") / available * 100)
    )
