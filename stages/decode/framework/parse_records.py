"""From the bytes of a `FRAMEWORK` file to a frame with a row for each sound record."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.problems import Problems
from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.arrays import Array, Flags, Ints, nulls, taken
from stages.algorithms.text_columns import decoded
from stages.decode.framework.record_index import (
    BLOCK_BYTES,
    MAX_FIELDS,
    Bytes,
    RecordFile,
    RecordIndex,
    find_records,
    records_at,
)
from stages.formats.arrow_columns import from_arrow
from stages.formats.cann_records import Layout
from stages.formats.framework_records import HEADER, Tagged
from stages.formats.row_storage import Storage
from stages.sources.regular_files import is_regular


def index_records(
    path: Path, layouts: Sequence[Tagged], names: Sequence[str]
) -> tuple[RecordIndex, dict[str, Array]] | None:
    """`find_records` of a file. If that gives None, reading it with `read_tagged` says why."""
    try:
        file = _opened(path, Problems(), is_whole=False)
        return find_records(file, layouts, names) if file.size else None
    except OSError:
        return None


def read_tagged(
    path: Path,
    layouts: Sequence[Tagged],
    texts: Sequence[str],
    problems: Problems,
    storage: Storage,
    only: RecordIndex | None = None,
) -> Spilled | None:
    """The fixed part and these text fields of each record. None if the file gives nothing.

    In a spilled profile, only a stretch of the file and its records are in memory at a time.
    With `only`, the other records are passed over.
    """
    chunk_bytes = storage.chunk_bytes
    try:
        if only is not None:
            return storage.joined(_records(only, texts, problems, chunk_bytes or 16 * BLOCK_BYTES))
        file = _opened(path, problems, is_whole=chunk_bytes is None)
        if not file.size:
            return None
        if (found := find_records(file, layouts)) is None:
            detail = (
                "Bytes in no layout that npuflow knows: the file is damaged, or from a newer "
                "torch_npu. It is left out. Export the profile with torch_npu to include it."
            )
            problems.damage(path, "framework_layout", file.size, detail)
            return None
        return storage.joined(_records(found[0], texts, problems, chunk_bytes or file.size))
    except OSError as error:
        _count_unreadable(path, error, problems)
        return None


def _records(
    index: RecordIndex, texts: Sequence[str], problems: Problems, step: int
) -> Iterator[pl.DataFrame]:
    file, path, tagged = index.file, index.file.path, index.tagged
    read_bytes = index.skipped_bytes
    for data, starts, ends in index.stretches(step):
        sound, fields = _fields(data, tagged, texts, starts, ends)
        read_bytes += int((ends - starts)[sound].sum())
        columns = _columns(records_at(data, tagged.fixed, starts[sound]))
        for name, bounds in fields.items():
            columns.append(_texts(data, bounds[sound], path, problems).alias(name))
        yield pl.DataFrame(columns)
    _count_lost(path, file.size - read_bytes, problems)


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


def _opened(path: Path, problems: Problems, is_whole: bool) -> RecordFile:
    if not is_regular(path, problems):
        return RecordFile(path, 0)
    if not is_whole:
        return RecordFile(path, path.stat().st_size)
    data = np.fromfile(path, np.uint8)
    return RecordFile(path, data.size, data)


def _count_unreadable(path: Path, error: OSError, problems: Problems) -> None:
    problems.damage(path, "unreadable_file", 1, f"It cannot be read: {error.strerror}.")


def _count_lost(path: Path, count: int, problems: Problems) -> None:
    detail = "Bytes that are no whole record: the file is cut off or damaged. Copy it again."
    problems.damage(path, "framework_bytes", count, detail)


def _columns(records: Array) -> list[pl.Series]:
    """A column for each field but those of the header."""
    names = (name for name in records.dtype.names or () if name not in (HEADER.names or ()))
    return [pl.Series(name, np.ascontiguousarray(records[name])) for name in names]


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
        header = records_at(data, HEADER, at[rows])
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
        return nulls(len(bounds), TEXT)
    # Seen as one Arrow array, the file's bytes are the texts and the gaps between them in turn.
    buffers = [None, pa.py_buffer(bounds.ravel()), pa.py_buffer(data)]
    both = pa.Array.from_buffers(pa.large_binary(), bounds.size - 1, buffers)
    raw = taken(from_arrow(both), np.where(is_empty, -1, np.arange(0, bounds.size, 2)))
    return decoded(raw, path, problems).cast(TEXT)
