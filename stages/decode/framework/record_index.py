"""Finds where the records of a `FRAMEWORK` file start and end."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stages.algorithms.arrays import Array, Flags, Ints
from stages.formats.cann_records import Layout, layout
from stages.formats.framework_records import HEADER, Tagged

Bytes = NDArray[np.uint8]

BLOCK_BYTES = 1 << 19
"""The scan for record starts works on what fits the processor's cache."""
MAX_FIELDS = 16
"""No release writes more than 9 text fields in a record."""
_LONGEST_START = 1024
"""More bytes than it takes to tell whether a record starts at an offset."""


IS_NUMBERED = "is_numbered"
"""Stands for a field that says whether a record's name may end as in `#12`."""
_LONGEST_NUMBER = 18


@dataclass(frozen=True)
class RecordFile:
    path: Path
    size: int
    whole: Bytes | None = None
    """Its bytes, unless they are read a stretch at a time."""

    def between(self, start: int, stop: int) -> Bytes:
        if self.whole is not None:
            return self.whole[start:stop]
        count = min(stop, self.size) - start
        data = np.fromfile(self.path, np.uint8, count, offset=start)
        if data.size < count:
            raise OSError(0, "It got shorter while it was read")
        return data


@dataclass(frozen=True)
class RecordIndex:
    """Where the records of a file start and end, or those that are left after `where`."""

    file: RecordFile
    tagged: Tagged
    starts: Ints
    ends: Ints
    skipped_bytes: int = 0

    def where(self, is_kept: Flags) -> "RecordIndex":
        starts, ends = self.starts[is_kept], self.ends[is_kept]
        skipped = int(self.ends.sum() - self.starts.sum() - (ends - starts).sum())
        return replace(self, starts=starts, ends=ends, skipped_bytes=self.skipped_bytes + skipped)

    def stretches(self, step: int) -> Iterator[tuple[Bytes, Ints, Ints]]:
        """About `step` bytes of the file at a time, with its records' starts and ends in them."""
        cuts = np.unique(self.starts.searchsorted(np.arange(step, self.file.size, step)))
        parts = zip(np.split(self.starts, cuts), np.split(self.ends, cuts), strict=True)
        for starts, ends in parts:
            first, last = (int(starts[0]), int(ends[-1])) if starts.size else (0, 0)
            yield self.file.between(first, last), starts - first, ends - first


def find_records(
    file: RecordFile, layouts: Sequence[Tagged], names: Sequence[str] = ()
) -> tuple[RecordIndex, dict[str, Array]] | None:
    """The file's records, and those of the named fields of their fixed part that the layout has.

    None if the file does not begin with a record in one of the layouts.
    """
    head = file.between(0, _LONGEST_START)
    tagged = next((one for one in layouts if _candidates(head, one, 1)[0].size), None)
    if tagged is None:
        return None
    # Room for as many records as could fit costs nothing until it is written to, and saves a copy.
    room, size = file.size // tagged.fixed.itemsize + 1, 0
    dtypes = {name: tagged.fixed[name] for name in tagged.fixed.names or ()}
    dtypes |= {IS_NUMBERED: np.dtype(bool), "offset": np.dtype(np.int64)}
    wanted = (name for name in (*names, "length", "offset") if name in dtypes)
    fields: dict[str, Array] = {name: np.empty(room, dtypes[name]) for name in wanted}
    for at in range(0, file.size, BLOCK_BYTES):
        block = file.between(at, at + BLOCK_BYTES + _LONGEST_START)
        offsets, heads = _candidates(block, tagged, BLOCK_BYTES)
        own = slice(size, size + offsets.size)
        size = own.stop
        if size > room:  # look-alikes can overlap
            room = 2 * size
            fields = {name: np.resize(values, room) for name, values in fields.items()}
        for name, values in fields.items():
            if name == IS_NUMBERED:
                values[own] = _is_numbered(block, offsets, heads)
            else:
                values[own] = offsets + at if name == "offset" else heads[name]
    fields = {name: values[:size] for name, values in fields.items()}
    starts = fields.pop("offset")
    ends = starts + HEADER.itemsize
    ends += fields["length"]
    if not (is_record := _are_records(file, tagged, starts, ends)).all():
        starts, ends = starts[is_record], ends[is_record]
        fields = {name: values[is_record] for name, values in fields.items()}
    return RecordIndex(file, tagged, starts, ends), fields


def records_at(data: Bytes, dtype: Layout, offsets: Ints) -> Array:
    """The records that start at these bytes."""
    if not offsets.size:
        return np.empty(0, dtype)
    places = data.size - dtype.itemsize + 1
    # Gathered as plain bytes, since numpy would copy a structured type field by field.
    anywhere = np.ndarray((places,), f"V{dtype.itemsize}", data, strides=(1,))
    return anywhere[offsets].view(dtype)


@cache
def _with_name_header(fixed: Layout) -> Layout:
    assert fixed.fields is not None
    fields = {name: (offset, dtype) for name, (dtype, offset, *_) in fixed.fields.items()}
    name = {"name_tag": (fixed.itemsize, "<u2"), "name_length": (fixed.itemsize + 2, "<u4")}
    return layout(fixed.itemsize + HEADER.itemsize, **fields, **name)


def _candidates(data: Bytes, tagged: Tagged, end: int) -> tuple[Ints, Array]:
    """The offsets before `end` at which a record could start, and how it would begin there."""
    fixed, name_tag = tagged.fixed.itemsize, tagged.fields.get("name")
    head = tagged.fixed if name_tag is None else _with_name_header(tagged.fixed)
    end = max(min(end, data.size - head.itemsize + 1), 0)
    hit = data[:end] == tagged.tag
    if name_tag is not None:
        hit &= data[fixed : end + fixed] == name_tag
    found = np.flatnonzero(hit)
    heads = records_at(data, head, found)
    rest = heads["length"].astype(np.int64) + (HEADER.itemsize - head.itemsize)
    fits: Flags = heads["tag"] == tagged.tag
    if name_tag is None:
        fits &= rest == 0
    else:
        fits &= (heads["name_tag"] == name_tag) & (heads["name_length"] <= rest)
    return (found, heads) if fits.all() else (found[fits], records_at(data, head, found[fits]))


def _is_numbered(data: Bytes, offsets: Ints, heads: Array) -> Flags:
    """Whether each name ends with a digit and has a `#` close before, or ends outside `data`."""
    lasts = offsets + heads["name_length"] + (heads.itemsize - 1)
    is_numbered: Flags = lasts >= data.size
    rows = np.flatnonzero((data.take(lasts, mode="clip") - ord("0") < 10) & ~is_numbered)
    endings = data[lasts[rows, None] - np.arange(_LONGEST_NUMBER + 1)]
    is_numbered[rows] = (endings == ord("#")).any(axis=1)
    return is_numbered


def _are_records(file: RecordFile, tagged: Tagged, starts: Ints, ends: Ints) -> Flags:
    """Which candidates are records: the same as following each record's length to the next."""
    is_record = np.zeros(starts.size, bool)
    if not (fits := ends <= file.size).all():
        is_record[fits] = _are_records(file, tagged, starts[fits], ends[fits])
        return is_record
    # A run of candidates that each end where the next starts is taken whole. After one, the walk
    # goes on at the first candidate past its end, which leaves out look-alikes within records.
    breaks = np.append(np.flatnonzero(ends[:-1] != starts[1:]), starts.size - 1)
    first = 0
    while first < starts.size:
        last = int(breaks[breaks.searchsorted(first)])
        if _is_whole(file, int(starts[last]) + tagged.fixed.itemsize, int(ends[last])):
            is_record[first : last + 1] = True
            first = int(starts.searchsorted(ends[last]))
        else:
            is_record[first:last] = True
            first = last + 1
    return is_record


def _is_whole(file: RecordFile, at: int, end: int) -> bool:
    """Whether text fields fill a range exactly, so that its record's length can be believed."""
    for _ in range(MAX_FIELDS):
        if at + HEADER.itemsize <= end:
            at += (
                HEADER.itemsize
                + struct.unpack("<HI", file.between(at, at + HEADER.itemsize).data)[1]
            )
    return at == end
