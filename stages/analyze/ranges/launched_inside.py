"""The kernels that were launched inside each range."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, find, order_by, pick
from stages.algorithms.intervals import bounds

KERNEL_COLUMNS = ("device", "role", "op_id", "launch_ns", "start_ns", "duration_ns")
COUNTS = (
    pl.col("role").ne_missing("in_collective")
    & pl.coalesce("op_id", "launch_ns").is_not_null()
    & pl.col("start_ns").is_not_null()
)
"""The kernels that can be placed, each once."""
Batches = Callable[[], Iterable[pl.DataFrame]]
"""Gives all the kernels that count, some at a time."""

_SCHEMA = {
    "range_id": pl.Int64,
    "device": pl.Int32,
    **dict.fromkeys(("device_start_ns", "end_ns", "kernel_count", "kernel_ns"), pl.Int64),
}
_NO_THREAD = np.iinfo(np.int64).min
_AUTOGRAD = "autograd::engine::"


def launched_inside(ranges: pl.DataFrame, ops: pl.DataFrame, batches: Batches) -> pl.DataFrame:
    """A row for each range and each device on which it launched kernels."""
    launching = {
        int(thread)
        for kernels in batches()
        for thread in pl.Series(_issued(kernels, ops)[1]).unique()
    }
    shared = _shared_threads(ops)
    of_threads = [
        (own, [thread, *shared] if _waits_for(thread, shared, launching) else [thread])
        for (thread,), own in ranges.group_by(pl.col("thread").fill_null(_NO_THREAD))
    ]
    parts = [part for kernels in batches() for part in _in_batch(of_threads, ops, kernels)]
    start = pl.col("device_start_ns").min()
    return (
        pl.concat([pl.DataFrame(schema=_SCHEMA), *parts])
        .group_by("range_id", "device")
        .agg(
            start,
            pl.col("kernel_count", "kernel_ns").sum(),
            device_duration_ns=pl.col("end_ns").max() - start,
        )
    )


def _shared_threads(ops: pl.DataFrame) -> list[int]:
    """Autograd's threads, which work for another, and the stand-in for an unknown thread."""
    is_autograd = pl.col("name").cat.starts_with(_AUTOGRAD)
    threads = ops.select(pl.col("thread").filter(is_autograd).unique().drop_nulls())
    return [_NO_THREAD, *threads["thread"]]


def _waits_for(thread: int, shared: list[int], launching: set[int]) -> bool:
    """Whether the shared threads' kernels count for a thread. A data loader's thread gets none."""
    return launching == {_NO_THREAD} or (thread in launching and thread not in shared)


def _in_batch(
    of_threads: list[tuple[pl.DataFrame, list[int]]], ops: pl.DataFrame, kernels: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """`of_threads` has the ranges of each thread, with the threads whose kernels count for them."""
    issued, threads = _issued(kernels, ops)
    starts, ends = bounds(kernels)
    devices = kernels["device"].to_numpy()
    for (own, counted), device in product(of_threads, kernels["device"].unique()):
        rows = np.flatnonzero(np.isin(threads, counted) & (devices == device))
        rows = rows[order_by(issued[rows])]
        first, last = (np.searchsorted(issued[rows], edge) for edge in bounds(own))
        if not (has_kernels := first < last).any():
            continue
        first, last = first[has_kernels], last[has_kernels]
        found = {
            "range_id": own["range_id"].filter(has_kernels),
            "device": np.full(len(first), device, np.int32),
            "device_start_ns": _over_slices(np.minimum, starts[rows], first, last),
            "end_ns": _over_slices(np.maximum, ends[rows], first, last),
            "kernel_count": last - first,
            "kernel_ns": _over_slices(np.add, (ends - starts)[rows], first, last),
        }
        yield pl.DataFrame(found)


def _issued(kernels: pl.DataFrame, ops: pl.DataFrame) -> tuple[Ints, Ints]:
    """When, and on which thread, the program asked for each kernel.

    torch_npu queues the work, and another thread launches it later. So a launch after the end of
    its op counts from the start of the op.
    """
    launches = kernels["launch_ns"].fill_null(-1).to_numpy()
    rows = find(ops["op_id"].to_numpy(), kernels["op_id"].fill_null(-1).to_numpy())
    starts, ends = (pick(edge, rows, -1) for edge in bounds(ops))
    as_launched = (rows < 0) | ((launches >= starts) & (launches < ends))
    threads = pick(ops["thread"].fill_null(_NO_THREAD).to_numpy(), rows, _NO_THREAD)
    return np.where(as_launched, launches, starts), threads


def _over_slices(reduction: np.ufunc, values: Ints, firsts: Ints, lasts: Ints) -> Ints:
    """The reduction of each `values[first:last]`. The slices may overlap, and none is empty."""
    edges = np.column_stack([firsts, lasts]).ravel()
    reduced: Ints = reduction.reduceat(np.append(values, 0), edges)[::2]
    return reduced
