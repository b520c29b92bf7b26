"""op_summary.csv, in the vendor's columns."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from pipeline.run_cache import cached_for_run
from pipeline.spilled import Spilled
from pipeline.table import TEXT, Tables
from pipeline.windows import Large, Windows
from stages.algorithms.arrays import (
    Ints,
    filled,
    find,
    is_known,
    nullable,
    order_by,
    pick,
    scaled_round,
)
from stages.analyze.row_lookup import device_and_id
from stages.formats.cann_records import NONE_32
from stages.model.counter_columns import counter_column
from stages.model.op_types import RECORDED_TYPE
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS
from stages.sinks.vendor_formatting import microseconds, shapes, text, thousandths, timestamp

_BASE_COLUMNS = 11
_LISTED = pl.col("unlisted").is_null()
_IS_TASK = pl.col("role") != "collective"
_KEY = device_and_id("kernel_id")


@dataclass(frozen=True)
class _Layout:
    """What decides the file's columns."""

    only_collectives: bool
    has_stars: bool
    metric_headers: tuple[str, ...]

    @classmethod
    def of(
        cls, devices: pl.DataFrame, measured: Collection[int], rows: int, tasks: int
    ) -> "_Layout":
        """`measured` has the devices with counters. `tasks` of the `rows` are no collectives."""
        own = devices[["device", "counter_headers"]].rows()
        headers = (name for device, names in own if device in measured for name in names or ())
        return cls(
            rows > 0 and not tasks,
            bool(filled(devices["has_stars"], True).all()),
            tuple(dict.fromkeys(name for name in headers if name is not None)),
        )


def op_summary(tables: Tables) -> pl.DataFrame:
    kernels, counters = tables[KERNELS], tables[COUNTERS]
    rows, tasks = kernels.select(_LISTED.sum(), (_IS_TASK & _LISTED).sum()).row(0)
    layout = _Layout.of(tables[DEVICES], set(counters["device"].unique()), rows, tasks)
    return _cells(kernels, counters, layout) if kernels.height else _headers(layout)


@cached_for_run
def _headers(layout: _Layout) -> pl.DataFrame:
    return _cells(KERNELS.empty(), COUNTERS.empty(), layout)


def op_summary_in_windows(large: Large, windows: Windows) -> Iterator[pl.DataFrame]:
    kernels, counters = large[KERNELS], large[COUNTERS]
    rows, tasks = kernels.count(_LISTED), kernels.count(_IS_TASK & _LISTED)
    layout = _Layout.of(large[DEVICES].read(), set(counters.distinct("device")), rows, tasks)
    # Its rows are the widest, and wait in memory until they are written.
    narrow = replace(windows, rows=max(windows.rows // 2, 1))
    return narrow.map(partial(_cells_in, layout), narrow.by_key((kernels, _KEY), (counters, _KEY)))


def _cells_in(layout: _Layout, window: tuple[Spilled, ...], windows: Windows) -> pl.DataFrame:
    return _cells(window[0].read(), window[1].read(), layout)


def _cells(kernels: pl.DataFrame, counters: pl.DataFrame, layout: _Layout) -> pl.DataFrame:
    if kernels["unlisted"].any():
        kernels = kernels.filter(_LISTED)
    is_task = kernels["role"] != "collective"
    yes_or_no = pl.Series(["NO", "YES"], dtype=TEXT)
    cells = {
        "Device_id": kernels["device"],
        "Model ID": pl.Series(filled(kernels["model_id"], NONE_32)),
        "Task ID": kernels["task_id"].set(~is_task, None),
        "Stream ID": kernels["stream"].set(~is_task, None),
        "Op Name": text(kernels["name"]),
        "OP Type": text(kernels.select(RECORDED_TYPE).to_series()),
        "OP State": text(kernels["op_state"]),
        "Task Type": text(kernels["task_type"]),
        "Task Start Time(us)": timestamp(kernels["start_ns"]),
        "Task Duration(us)": microseconds(kernels["duration_ns"]),
        "Task Wait Time(us)": microseconds(kernels["wait_ns"]),
        "Block Num": pl.Series(filled(kernels["block_num"], 0)),
        "Mix Block Num": pl.Series(filled(kernels["mix_block_num"], 0)).set(~is_task, None),
        "HF32 Eligible": yes_or_no[kernels["hf32"].cast(pl.UInt32)],
    }
    for side in ("Input", "Output"):
        cells[f"{side} Shapes"] = shapes(kernels[f"{side.lower()}_shapes"])
        cells[f"{side} Data Types"] = text(kernels[f"{side.lower()}_dtypes"])
        cells[f"{side} Formats"] = text(kernels[f"{side.lower()}_formats"])
    if layout.only_collectives:
        cells = dict(list(cells.items())[:_BASE_COLUMNS])
    cells["Context ID"] = kernels["context_id"]
    if not layout.has_stars:
        cells = {
            name: one for name, one in cells.items() if name not in ("Mix Block Num", "Context ID")
        }
    return pl.DataFrame(cells | _metrics(kernels, counters, layout.metric_headers))


def _metrics(
    kernels: pl.DataFrame, counters: pl.DataFrame, headers: tuple[str, ...]
) -> dict[str, pl.Series]:
    """The PMU columns by header, with an entry for each kernel: null if it has no PMU record."""
    if not headers:
        return {}
    keys = _keys(counters)
    order = order_by(keys)
    rows = pick(order, find(keys[order], _keys(kernels)), -1)
    cells, custom = {}, {"aic": 0, "aiv": 0}
    for header, quoted, name in _metric_names(headers):
        if name:
            values = counters[name]
        else:  # a custom event
            side = "aiv" if header.startswith("aiv_") else "aic"
            values = counters[f"{side}_custom_counts"].list.get(custom[side], null_on_oob=True)
            custom[side] += 1
        if values.has_nulls():
            values = _with_zeros(values, counters)
        if values.name.endswith("_ns") or values.dtype.is_float():
            numbers = values.cast(pl.Float64).to_numpy()
            counts = numbers if values.dtype.is_integer() else scaled_round(numbers, 1000)
            values = thousandths(pick(counts, rows, np.nan))
        else:
            values = values[nullable(rows)]
        cells[quoted] = values
    return cells


@cached_for_run
def _metric_names(headers: tuple[str, ...]) -> list[tuple[str, str, str | None]]:
    """Each header, its spelling in the file, and its column of `counters` if it has one."""
    return list(zip(headers, text(pl.Series(headers)), map(counter_column, headers), strict=True))


def _with_zeros(values: pl.Series, counters: pl.DataFrame) -> pl.Series:
    """The vendor prints 0 for a time with no block count, and for a side with no record."""
    side = "aiv" if values.name.startswith("aiv_") else "aic"
    zero = ~is_known(counters[f"{side}_total_cycles"])
    if values.name == f"{side}_time_ns":
        return values.fill_null(0)
    if values.name.endswith("_time_ns"):
        zero |= is_known(counters[values.name.replace("time_ns", "ratio")])
    zero &= ~is_known(values)
    return values.set(pl.Series(zero), 0) if zero.any() else values


def _keys(rows: pl.DataFrame) -> Ints:
    return rows.select(_KEY).to_series().to_numpy()
