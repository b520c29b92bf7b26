"""From the bytes of a `FRAMEWORK` file to a frame with a row for each sound record."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.problems import Problems
from pipeline.table import TEXT
from stages.algorithms.arrays import Array, Flags, Ints, taken
from stages.algorithms.text_columns import decoded
from stages.formats.cann_records import Layout
from stages.formats.framework_records import HEADER, Tagged
from stages.sources.regular_files import is_regular

Bytes = NDArray[np.uint8]

BLOCK_BYTES = 1 << 20
"""The scan for record starts works on what fits the processor's cache."""
MAX_FIELDS = 16
"""No release writes more than 9 text fields in a record."""
_LONGEST_START = 1024
"""More bytes than it takes to tell whether a record starts at an offset."""


@dataclass(frozen=True)
class _File:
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

    file: _File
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

    def fields(self, *names: str) -> dict[str, Array]:
        """Fields of the fixed part. `is_numbered` says whether the name may end as in `#12`."""
        layout, at = self.tagged.fixed, 0
        found = {
            name: np.empty(self.starts.size, bool if name == "is_numbered" else layout[name])
            for name in names
        }
        for data, starts, _ in self.stretches(BLOCK_BYTES):
            records = _at(data, layout, starts)
            for name, values in found.items():
                values[at : at + starts.size] = (
                    _is_numbered(data, starts + layout.itemsize)
                    if name == "is_numbered"
                    else records[name]
                )
            at += starts.size
        return found


def _is_numbered(data: Bytes, texts: Ints) -> Flags:
    """Whether each text field ends with a digit, and has a `#` among its last 19 bytes."""
    lasts = texts + _at(data, HEADER, texts)["length"] + (HEADER.itemsize - 1)
    is_numbered: Flags = data[lasts] - ord("0") < 10
    rows = np.flatnonzero(is_numbered)
    is_numbered[rows] = (data[lasts[rows, None] - np.arange(19)] == ord("#")).any(axis=1)
    return is_numbered


def index_records(path: Path, layouts: Sequence[Tagged]) -> RecordIndex | None:
    """None for a file that gives no record. Reading it with `read_tagged` then says why."""
    try:
        index = _index(_opened(path, Problems(), is_whole=False), layouts)
    except OSError:
        return None
    return index if index and index.starts.size else None


def read_tagged(
    path: Path,
    layouts: Sequence[Tagged],
    texts: Sequence[str],
    problems: Problems,
    chunk_bytes: int | None,
    only: RecordIndex | None = None,
) -> pl.DataFrame | None:
    """The fixed part and these text fields of each record. None if the file gives nothing.

    With `chunk_bytes`, only about so much of the file is in memory at a time.
    With `only`, the other records are passed over.
    """
    try:
        if only is not None:
            return _records(only, texts, problems, chunk_bytes or 8 * BLOCK_BYTES)
        file = _opened(path, problems, is_whole=chunk_bytes is None)
        if not file.size:
            return None
        if (index := _index(file, layouts)) is None:
            detail = (
                "Bytes in no layout that npuflow knows: the file is damaged, or from a newer "
                "torch_npu. It is left out. Export the profile with torch_npu to include it."
            )
            problems.damage(path, "framework_layout", file.size, detail)
            return None
        return _records(index, texts, problems, chunk_bytes or file.size)
    except OSError as error:
        _count_unreadable(path, error, problems)
        return None


def _index(file: _File, layouts: Sequence[Tagged]) -> RecordIndex | None:
    head = file.between(0, _LONGEST_START) if file.size else np.empty(0, np.uint8)
    tagged = next((one for one in layouts if _candidates(head, one, 0, 1).size), None)
    return None if tagged is None else RecordIndex(file, tagged, *_boundaries(file, tagged))


def _records(
    index: RecordIndex, texts: Sequence[str], problems: Problems, step: int
) -> pl.DataFrame:
    file, path, tagged = index.file, index.file.path, index.tagged
    frames, read_bytes = [], index.skipped_bytes
    for data, starts, ends in index.stretches(step):
        sound, fields = _fields(data, tagged, texts, starts, ends)
        read_bytes += int((ends - starts)[sound].sum())
        columns = _columns(_at(data, tagged.fixed, starts[sound]))
        for name, bounds in fields.items():
            columns.append(_texts(data, bounds[sound], path, problems).alias(name))
        frames.append(pl.DataFrame(columns))
    _count_lost(path, file.size - read_bytes, problems)
    return pl.concat(frames, rechunk=True)


def read_bare(path: Path, layout: Layout, problems: Problems) -> pl.DataFrame | None:
    """The records of a file of fixed-size records, with no headers and no text."""
    try:
        file = _opened(path, problems, is_whole=True)
    except OSError as error:
        _count_unreadable(path, error, problems)
        return None
    count, rest = divmod(file.size, layout.itemsize)
    _count_lost(path, rest, problems)
    if not count:
        return None
    return pl.DataFrame(_columns(np.frombuffer(file.between(0, file.size), layout, count)))


def _opened(path: Path, problems: Problems, is_whole: bool) -> _File:
    if not is_regular(path, problems):
        return _File(path, 0)
    if not is_whole:
        return _File(path, path.stat().st_size)
    data = np.fromfile(path, np.uint8)
    return _File(path, data.size, data)


def _count_unreadable(path: Path, error: OSError, problems: Problems) -> None:
    problems.damage(path, "unreadable_file", 1, f"It cannot be read: {error.strerror}.")


def _count_lost(path: Path, count: int, problems: Problems) -> None:
    detail = "Bytes that are no whole record: the file is cut off or damaged. Copy it again."
    problems.damage(path, "framework_bytes", count, detail)


def _at(data: Bytes, layout: Layout, offsets: Ints) -> Array:
    """The records that start at these bytes."""
    if not offsets.size:
        return np.empty(0, layout)
    places = data.size - layout.itemsize + 1
    # Gathered as plain bytes, since numpy would copy a structured type field by field.
    anywhere = np.ndarray((places,), f"V{layout.itemsize}", data, strides=(1,))
    return anywhere[offsets].view(layout)


def _columns(records: Array) -> list[pl.Series]:
    """A column for each field but those of the header."""
    names = (name for name in records.dtype.names or () if name not in (HEADER.names or ()))
    return [pl.Series(name, np.ascontiguousarray(records[name])) for name in names]


def _candidates(data: Bytes, tagged: Tagged, begin: int, end: int) -> Ints:
    """The offsets in a range at which a record could start."""
    fixed, name_tag = tagged.fixed.itemsize, tagged.fields.get("name")
    least = fixed if name_tag is None else fixed + HEADER.itemsize
    end = max(min(end, data.size - least + 1), begin)
    hit = data[begin:end] == tagged.tag
    if name_tag is not None:
        hit &= data[begin + fixed : end + fixed] == name_tag
    found = np.flatnonzero(hit) + begin
    header = _at(data, HEADER, found)
    size = header["length"].astype(np.int64) + HEADER.itemsize
    fits: Flags = header["tag"] == tagged.tag
    if name_tag is None:
        fits &= size == fixed
    else:
        name = _at(data, HEADER, found + fixed)
        fits &= (name["tag"] == name_tag) & (name["length"] <= size - least)
    return found[fits]


def _boundaries(file: _File, tagged: Tagged) -> tuple[Ints, Ints]:
    """Where records start and end: the same as following each record's length to the next."""
    found, lengths = [], []
    for at in range(0, file.size, BLOCK_BYTES):
        block = file.between(at, at + BLOCK_BYTES + _LONGEST_START)
        offsets = _candidates(block, tagged, 0, BLOCK_BYTES)
        found.append(offsets + at)
        lengths.append(_at(block, HEADER, offsets)["length"])
    starts = np.concatenate(found)
    ends = starts + HEADER.itemsize + np.concatenate(lengths)
    starts, ends = starts[ends <= file.size], ends[ends <= file.size]
    # A run of candidates that each end where the next starts is taken whole. After one, the walk
    # goes on at the first candidate past its end, which leaves out look-alikes within records.
    breaks = np.append(np.flatnonzero(ends[:-1] != starts[1:]), starts.size - 1)
    is_record = np.zeros(starts.size, bool)
    first = 0
    while first < starts.size:
        last = int(breaks[breaks.searchsorted(first)])
        if _is_whole(file, int(starts[last]) + tagged.fixed.itemsize, int(ends[last])):
            is_record[first : last + 1] = True
            first = int(starts.searchsorted(ends[last]))
        else:
            is_record[first:last] = True
            first = last + 1
    return starts[is_record], ends[is_record]


def _is_whole(file: _File, at: int, end: int) -> bool:
    """Whether text fields fill a range exactly, so that its record's length can be believed."""
    for _ in range(MAX_FIELDS):
        if at + HEADER.itemsize <= end:
            at += (
                HEADER.itemsize
                + struct.unpack("<HI", file.between(at, at + HEADER.itemsize).data)[1]
            )
    return at == end


def _fields(
    data: Bytes, tagged: Tagged, texts: Sequence[str], starts: Ints, ends: Ints
) -> tuple[Flags, dict[str, Ints]]:
    """For each record: whether its fields fill it exactly, and the byte range of each text."""
    bounds = {name: np.stack([starts, starts], axis=1) for name in texts}
    at = starts + tagged.fixed.itemsize
    rows = np.arange(starts.size)
    for _ in range(MAX_FIELDS):
        rows = rows[at[rows] + HEADER.itemsize <= ends[rows]]
        if not rows.size:
            break
        header = _at(data, HEADER, at[rows])
        begin = at[rows] + HEADER.itemsize
        at[rows] = end = begin + header["length"]
        for name, found in bounds.items():
            mine = np.flatnonzero(header["tag"] == tagged.fields[name])
            found[rows[mine], 0], found[rows[mine], 1] = begin[mine], end[mine]
    return at == ends, bounds


def _texts(data: Bytes, bounds: Ints, path: Path, problems: Problems) -> pl.Series:
    """The text between each pair of offsets. An empty one is null."""
    import pyarrow as pa

    if (is_empty := bounds[:, 0] == bounds[:, 1]).all():
        return pl.Series([None], dtype=TEXT).new_from_index(0, len(bounds))
    # Seen as one Arrow array, the file's bytes are the texts and the gaps between them in turn.
    buffers = [None, pa.py_buffer(bounds.ravel()), pa.py_buffer(data)]
    both = pa.Array.from_buffers(pa.large_binary(), bounds.size - 1, buffers)
    raw = taken(pl.Series(both), np.where(is_empty, -1, np.arange(0, bounds.size, 2)))
    return decoded(raw, path, problems).cast(TEXT)
