"""The files of a spilled profile: one Arrow IPC batch each, which any process can read.

Integers are stored in the narrowest type that holds them, and text with a dictionary of its own,
because polars' codes hold only in the process that made them. pyarrow is imported on first use, so
that a run which spills nothing does not wait for it.
"""

import os
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

_SHORT_DICTIONARY = 2048
"""Up to this length, a dictionary keeps empty places, which saves looking up each code."""
_NARROW = (
    (pl.Int8(), np.iinfo(np.int8)),
    (pl.UInt8(), np.iinfo(np.uint8)),
    (pl.Int16(), np.iinfo(np.int16)),
    (pl.UInt16(), np.iinfo(np.uint16)),
    (pl.Int32(), np.iinfo(np.int32)),
    (pl.UInt32(), np.iinfo(np.uint32)),
)


def write_columns(path: Path, frame: pl.DataFrame) -> set[str]:
    """Write the columns whose values differ, and return their names."""
    import pyarrow as pa

    packed = {one.name: array for one in frame if (array := _packed(one.rechunk())) is not None}
    if packed:
        batch = pa.record_batch(packed)
        with pa.OSFile(os.fsencode(path), "wb") as file, pa.ipc.new_file(file, batch.schema) as ipc:
            ipc.write_batch(batch)
    return set(packed)


def _packed(column: pl.Series) -> Any:
    """The column as an Arrow array, or None if it is all nulls or one integer or text."""
    is_text = isinstance(column.dtype, pl.Categorical)
    if column.null_count() == len(column):
        return None
    if not is_text and not column.dtype.is_integer():
        return column.to_arrow()
    numbers = column.to_physical()
    low, high = cast(int, numbers.min()), cast(int, numbers.max())
    if low == high and not column.has_nulls():
        return None
    if not is_text:
        return numbers.cast(_narrowest(low, high, column.dtype), wrap_numerical=True).to_arrow()
    return _with_dictionary(column, low, high)


def _with_dictionary(texts: pl.Series, low: int, high: int) -> Any:
    """Text whose codes in this process lie from `low` to `high`."""
    import pyarrow as pa

    codes = texts.to_physical()
    # Marking the codes is several times faster than polars' `unique`.
    is_used = np.zeros(high + 1, bool)
    is_used[(codes.fill_null(low) if texts.has_nulls() else codes).to_numpy()] = True
    if high - low < _SHORT_DICTIONARY:
        listed = pl.Series(np.arange(low, high + 1, dtype=np.uint32))
        listed = listed.set(pl.Series(~is_used[low:]), None)
        rows = (codes - low).cast(pl.UInt8 if high - low < 256 else pl.UInt16, wrap_numerical=True)
    else:
        used = np.flatnonzero(is_used).astype(np.uint32)
        row_of_code = np.zeros(high + 1, np.min_scalar_type(len(used)))
        row_of_code[used] = np.arange(len(used))
        listed, rows = pl.Series(used), pl.Series(row_of_code).gather(codes)
    words = listed.cat.to(texts.dtype).cast(pl.String)
    return pa.DictionaryArray.from_arrays(rows.to_arrow(), words.to_arrow(), safe=False)


def _narrowest(low: int, high: int, dtype: pl.DataType) -> pl.DataType:
    for narrow, limits in _NARROW:
        if limits.min <= low and high <= limits.max:
            return narrow
    return dtype


class SpillReader:
    """Reads stretches of columns. A file is mapped for as long as a column from it is in use."""

    def __init__(self) -> None:
        self._batches: dict[Path, Any] = {}
        self._nulls: dict[tuple[pl.DataType, int], pl.Series] = {}

    def nulls(self, dtype: pl.DataType, size: int) -> pl.Series:
        """Columns of nulls share their memory. Most columns of `counters` are such."""
        if (dtype, size) not in self._nulls:
            self._nulls[dtype, size] = pl.Series(dtype=dtype).clear(size)
        return self._nulls[dtype, size]

    def read(self, path: Path, name: str, dtype: pl.DataType, start: int, size: int) -> pl.Series:
        import pyarrow as pa

        if path not in self._batches:
            with pa.memory_map(os.fsencode(path)) as file:
                self._batches[path] = pa.ipc.open_file(file).get_batch(0)
        values = self._batches[path].column(name).slice(start, size)
        if isinstance(dtype, pl.Categorical):
            return pl.Series(name, values.dictionary).cast(dtype).gather(pl.Series(values.indices))
        column = pl.Series(name, values)
        return column if column.dtype == dtype else column.cast(dtype, wrap_numerical=True)
