"""op_summary.csv, in the vendor's columns."""

import numpy as np
import polars as pl

from pipeline.table import TEXT, Tables
from stages.algorithms.arrays import Ints, find, nullable, order_by, pick, scaled_round
from stages.formats.cann_records import NONE_32
from stages.model.counter_columns import counter_column
from stages.model.op_types import RECORDED_TYPE
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS
from stages.sinks.vendor_formatting import microseconds, shapes, text, thousandths, timestamp

_BASE_COLUMNS = 11


def op_summary(tables: Tables) -> pl.DataFrame:
    kernels, devices = tables[KERNELS], tables[DEVICES]
    if kernels["unlisted"].any():
        kernels = kernels.filter(pl.col("unlisted").is_null())
    is_task = kernels["role"] != "collective"
    yes_or_no = pl.Series(["NO", "YES"], dtype=TEXT)
    cells = {
        "Device_id": kernels["device"],
        "Model ID": kernels["model_id"].fill_null(NONE_32),
        "Task ID": kernels["task_id"].set(~is_task, None),
        "Stream ID": kernels["stream"].set(~is_task, None),
        "Op Name": text(kernels["name"]),
        "OP Type": text(kernels.select(RECORDED_TYPE).to_series()),
        "OP State": text(kernels["op_state"]),
        "Task Type": text(kernels["task_type"]),
        "Task Start Time(us)": timestamp(kernels["start_ns"]),
        "Task Duration(us)": microseconds(kernels["duration_ns"]),
        "Task Wait Time(us)": microseconds(kernels["wait_ns"]),
        "Block Num": kernels["block_num"].fill_null(0),
        "Mix Block Num": kernels["mix_block_num"].fill_null(0).set(~is_task, None),
        "HF32 Eligible": yes_or_no.gather(kernels["hf32"].cast(pl.UInt32)),
    }
    for side in ("Input", "Output"):
        cells[f"{side} Shapes"] = shapes(kernels[f"{side.lower()}_shapes"])
        cells[f"{side} Data Types"] = text(kernels[f"{side.lower()}_dtypes"])
        cells[f"{side} Formats"] = text(kernels[f"{side.lower()}_formats"])
    if kernels.height and not is_task.any():
        cells = dict(list(cells.items())[:_BASE_COLUMNS])
    cells["Context ID"] = kernels["context_id"]
    if not devices["has_stars"].fill_null(True).all():
        cells = {
            name: one for name, one in cells.items() if name not in ("Mix Block Num", "Context ID")
        }
    return pl.DataFrame(cells | _metrics(kernels, tables[COUNTERS], devices))


def _metrics(
    kernels: pl.DataFrame, counters: pl.DataFrame, devices: pl.DataFrame
) -> dict[str, pl.Series]:
    """The PMU columns by header, with an entry for each kernel: null if it has no PMU record."""
    measured = devices.filter(pl.col("device").is_in(counters["device"].unique().implode()))
    headers = dict.fromkeys(measured["counter_headers"].explode().drop_nulls())
    if not headers:
        return {}
    keys = _keys(counters)
    order = order_by(keys)
    rows = pick(order, find(keys[order], _keys(kernels)), -1)
    cells, custom = {}, {"aic": 0, "aiv": 0}
    for header, quoted in zip(headers, text(pl.Series(list(headers))), strict=True):
        if name := counter_column(header):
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
            values = values.gather(nullable(rows))
        cells[quoted] = values
    return cells


def _with_zeros(values: pl.Series, counters: pl.DataFrame) -> pl.Series:
    """The vendor prints 0 for a time with no block count, and for a side with no record."""
    side = "aiv" if values.name.startswith("aiv_") else "aic"
    zero = counters[f"{side}_total_cycles"].is_null()
    if values.name == f"{side}_time_ns":
        return values.fill_null(0)
    if values.name.endswith("_time_ns"):
        zero |= counters[values.name.replace("time_ns", "ratio")].is_not_null()
    return values.set(zero & values.is_null(), 0)


def _keys(rows: pl.DataFrame) -> Ints:
    return (rows["device"].cast(pl.Int64) * (1 << 40) + rows["kernel_id"]).to_numpy()
