"""When a data file's records begin and end, judged from a few records at each end of it."""

from dataclasses import dataclass

import numpy as np

from stages.algorithms.arrays import Array
from stages.decode.record_boundaries import Framing
from stages.decode.slices import Slice, SlicedFile
from stages.formats import cann_records

_RECORDS = 16


@dataclass(frozen=True)
class TickRange:
    """The first tick, and the median ticks at the file's two ends, which resist a bad record."""

    first: int
    head: int
    tail: int


def tick_range_of(file: SlicedFile, layout: cann_records.Layout) -> TickRange | None:
    """For a host file or a task log. None if either end has too few records to go by."""
    filled = [one for one in file.slices if one.size]
    if not filled:
        return None
    size = _RECORDS * layout.itemsize
    head = _ticks(file, filled[0], 0, layout)
    tails = (_ticks(file, one, max(one.size - size, 0), layout) for one in filled[:-3:-1])
    tail = next((ticks for ticks in tails if len(ticks) >= 3), head[:0])
    if len(head) < 3 or not len(tail):
        return None
    return TickRange(int(head[0]), int(head[len(head) // 2]), int(tail[len(tail) // 2]))


def _ticks(file: SlicedFile, one: Slice, offset: int, layout: cann_records.Layout) -> Array:
    """The sorted ticks of the first few records from `offset` on."""
    size = layout.itemsize
    data = np.fromfile(one.path, np.uint8, min(_RECORDS * size, one.size - offset), offset=offset)
    on_host = file.device is None
    magic = cann_records.HOST_MAGIC if on_host else cann_records.DEVICE_MAGIC
    framing = Framing(size, magic, magic_at=0 if on_host else 2)
    start = framing.search(data, 0)
    if start is None:
        return np.empty(0, np.int64)
    records = np.frombuffer(data[start:], layout, (len(data) - start) // size)
    timed = (records["magic"] == framing.magic) & (records["tick"] > 0)
    if not on_host:
        function_bits = 7 if file.kind == "hwts" else 0x3F
        timed &= np.isin(records["head"] & function_bits, cann_records.TASK_LOG_FUNCTIONS)
    return np.sort(records["tick"][timed])
