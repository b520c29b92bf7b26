"""The kernels that were launched inside each range. It works on arrays, since most profiles have
only a few ranges, and would pay more for starting queries than for running them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from pipeline.table import DataType
from stages.algorithms.arrays import (
    Array,
    Ints,
    distinct_in_runs,
    filled,
    find,
    is_one_of,
    order_by,
    pick,
)
from stages.algorithms.text_columns import each_distinct

KERNEL_COLUMNS = ("device", "role", "op_id", "launch_ns", "start_ns", "duration_ns")

_SCHEMA: dict[str, DataType] = {
    "range_id": pl.Int64,
    "device": pl.Int32,
    **dict.fromkeys(
        ("device_start_ns", "device_duration_ns", "kernel_count", "kernel_ns"), pl.Int64
    ),
}
_UNKNOWN = np.iinfo(np.int64).min
_BACKWARD_OP = r"^autograd::engine::|^\w+Backward\d*$"


class Launches(NamedTuple):
    """An entry for each kernel, in the order in which the program asked for them."""

    asked_ns: Ints
    threads: Ints
    devices: Ints
    starts: Ints
    durations: Ints


def launches_of(kernels: pl.DataFrame, ops: pl.DataFrame) -> Launches:
    """torch_npu queues its work, and another thread launches it later. So a launch after the end
    of its op counts from the start of the op."""
    op_id, launch, start, duration, device = _arrays(
        kernels, "op_id", "launch_ns", "start_ns", "duration_ns", "device"
    )
    op_ids, *of_ops = _arrays(ops, "op_id", "thread", "start_ns", "duration_ns")
    op_rows = find(op_ids, op_id)
    thread, op_start, op_duration = (pick(values, op_rows, _UNKNOWN) for values in of_ops)
    is_inside = (launch >= op_start) & (launch - op_start < op_duration)
    asked = np.where((op_rows < 0) | is_inside, launch, op_start)
    counts = ~is_one_of(kernels["role"], "in_collective")
    rows = np.flatnonzero(counts & (asked != _UNKNOWN) & (start != _UNKNOWN))
    rows = rows[order_by(asked[rows])]
    return Launches(*(one[rows] for one in (asked, thread, device, start, duration.clip(0))))


def launched_inside(
    ranges: pl.DataFrame, ops: pl.DataFrame, batches: Callable[[], Iterable[Launches]]
) -> pl.DataFrame:
    """A row for each range and each device on which it launched kernels.

    `batches` gives all the kernels, some at a time.
    """
    launching = {int(thread) for batch in batches() for thread in _distinct(batch.threads)}
    is_autograd = each_distinct(ops["name"], lambda name: name.str.contains(_BACKWARD_OP))
    shared = [_UNKNOWN, *_distinct(filled(ops["thread"].filter(is_autograd), _UNKNOWN))]

    def counted(thread: int) -> list[int]:
        """The threads whose launches count for a range on `thread`.

        A thread that launches kernels also waits for autograd's. A data loader's does not.
        """
        waits = launching == {_UNKNOWN} or thread in launching
        return [thread, *shared] if waits else [thread]

    found = [list(_in_batch(ranges, batch, counted)) for batch in batches()]
    rows = pl.concat([pl.DataFrame(schema=_SCHEMA), *(part for parts in found for part in parts)])
    if len(found) < 2:
        return rows
    start = pl.col("device_start_ns")
    length = (start + pl.col("device_duration_ns")).max() - start.min()
    sums = pl.col("kernel_count", "kernel_ns").sum()
    return rows.group_by("range_id", "device").agg(
        start.min(), length.alias("device_duration_ns"), sums
    )


def _in_batch(
    ranges: pl.DataFrame, batch: Launches, counted: Callable[[int], list[int]]
) -> Iterator[pl.DataFrame]:
    ids, threads, opened, lengths = _arrays(ranges, "range_id", "thread", "start_ns", "duration_ns")
    for thread, device in product(_distinct(threads), _distinct(batch.devices)):
        rows = np.flatnonzero(np.isin(batch.threads, counted(thread)) & (batch.devices == device))
        own = np.flatnonzero(threads == thread)
        first, last = np.searchsorted(batch.asked_ns[rows], [opened[own], (opened + lengths)[own]])
        if not (has_kernels := first < last).any():
            continue
        slices = np.column_stack([first, last])[has_kernels]
        starts, durations = batch.starts[rows], batch.durations[rows]
        begin = _over_slices(np.minimum, starts, slices)
        columns: list[Array] = [
            ids[own][has_kernels],
            np.full(len(slices), device, np.int32),
            begin,
            _over_slices(np.maximum, starts + durations, slices) - begin,
            (last - first)[has_kernels],
            _over_slices(np.add, durations, slices),
        ]
        yield pl.DataFrame(dict(zip(_SCHEMA, columns, strict=True)))


def _arrays(rows: pl.DataFrame, *names: str) -> Iterator[Ints]:
    return (filled(rows[name].cast(pl.Int64), _UNKNOWN) for name in names)


def _distinct(values: Ints) -> list[int]:
    """The sorted distinct values. It is fast if most values repeat the one before."""
    return [int(value) for value in distinct_in_runs(values)]


def _over_slices(reduction: np.ufunc, values: Ints, slices: Ints) -> Ints:
    """The reduction of `values[first:last]` for each pair. They may overlap, and none is empty."""
    reduced: Ints = reduction.reduceat(np.append(values, 0), slices.ravel())[::2]
    return reduced
