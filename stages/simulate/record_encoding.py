"""What the writers of a dump's records share: clocks, thread ids, hashes and enumerations."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from stages.algorithms.arrays import Ints
from stages.formats.cann_records import Layout
from stages.model.collective_names import group_hash
from stages.simulate.job_events import Rows
from stages.simulate.op_timing import TICK_NS

HOST_MHZ, DEVICE_MHZ = 100, 1000 // TICK_NS

# What the clocks read when the job starts.
MONOTONIC_NS = 86_400 * 10**9
HOST_TICKS = 8_650_000_000_000
DEVICE_TICKS = 4_310_000_000_000

MAIN_THREAD, LAUNCH_THREAD, AUTOGRAD_THREAD = range(3)


def host_ticks(time_ns: Ints) -> Ints:
    return HOST_TICKS + time_ns // (1000 // HOST_MHZ)


def device_ticks(time_ns: Ints) -> Ints:
    return DEVICE_TICKS + time_ns // TICK_NS


def process_id(rank: Any) -> Any:
    """The process id of a rank, or the ids of an array of ranks."""
    return 10_000 + 100 * rank


def threads(events: Rows, which: int | Ints) -> Ints:
    """The id of thread `which` for each event. Each device of a process has three threads."""
    return np.asarray(process_id(events["rank"]) + 3 * events["replica"] + which, np.int64)


@cache
def name_hash(name: str) -> int:
    """The hash of a name. Groups need this very hash and ops accept any, so all use it."""
    return int(group_hash(name))


def number_of(names: Mapping[int, str], name: str | None, missing: int | None = None) -> int:
    numbers = {known: number for number, known in names.items()}
    return missing if name is None and missing is not None else numbers[name or ""]


def records(layout: Layout, size: int, /, **fields: Any) -> Rows:
    rows = np.zeros(size, layout)
    for name, values in fields.items():
        rows[name] = values
    return rows


def _opaque(rows: Rows) -> Rows:
    """Records as plain bytes. A copy by field is slow and leaves the padding uninitialised."""
    return rows.view((np.void, rows.itemsize))


def repeated(rows: Rows, counts: Ints) -> Rows:
    return np.repeat(_opaque(rows), counts).view(rows.dtype)


def merge_order(parts: list[Rows], field: str) -> Ints:
    """The order that sorts the records of all `parts` by the time in `field`."""
    return np.argsort(np.concatenate([part[field] for part in parts]), kind="stable")


def merged(parts: list[Rows], field: str) -> Rows:
    """Merge arrays of records of one layout, in order of the time in `field`."""
    order = merge_order(parts, field)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    rows, first = np.empty(len(order), parts[0].dtype), 0
    for part in parts:
        _opaque(rows)[places[first : first + len(part)]] = _opaque(part)
        first += len(part)
    return rows
