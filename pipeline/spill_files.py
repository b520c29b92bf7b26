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
    numbers = column.to_physical() if is_text else column
    if not is_text and _are_wide_and_differ(numbers[0], numbers[-1]):
        return column.to_arrow()
    low, high = cast(int, numbers.min()), cast(int, numbers.max())
    if low == high and not column.has_nulls():
        return None
    if not is_text:
        return numbers.cast(_narrowest(low, high, column.dtype), wrap_numerical=True).to_arrow()
    return _with_dictionary(column, low, high)


def _are_wide_and_differ(first: int | None, last: int | None) -> bool:
    """Tells a column of times, which cannot be packed, without a pass over it."""
    return first is not None and first != last and first >= 1 << 32


def _with_dictionary(texts: pl.Series, low: int, high: int) -> Any:
    """Text whose codes in this process lie from `low` to `high`."""
    import pyarrow as pa

    codes = texts.to_physical()
    if high - low < 256:
        # So few are listed whether they are used or not, which saves looking for them.
        listed = np.arange(low, high + 1)
        rows = (codes - low).cast(pl.UInt8, wrap_numerical=True)
    else:
        # Marking the codes is several times faster than polars' `unique`.
        is_used = np.zeros(high + 1, bool)
        is_used[(codes.fill_null(low) if texts.has_nulls() else codes).to_numpy()] = True
        listed = np.flatnonzero(is_used)
        row_of_code = np.zeros(high + 1, np.min_scalar_type(len(listed)))
        row_of_code[listed] = np.arange(len(listed))
        rows = _looked_up(pl.Series(row_of_code), codes)
    words = pl.Series(listed, dtype=pl.UInt32).cat.to(texts.dtype).cast(pl.String)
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
            self._nulls[dtype, size] = pl.Series([None], dtype=dtype).new_from_index(0, size)
        return self._nulls[dtype, size]

    def read(
        self, path: Path, name: str, dtype: pl.DataType, rows: slice, is_picked: pl.Series | None
    ) -> pl.Series:
        """Rows are picked while they are still packed, since unpacking costs the most."""
        import pyarrow as pa

        if path not in self._batches:
            with pa.memory_map(os.fsencode(path)) as file:
                self._batches[path] = pa.ipc.open_file(file).get_batch(0)
        values = self._batches[path].column(name)[rows]
        is_text = isinstance(dtype, pl.Categorical)
        packed = pl.Series(name, values.indices if is_text else values)
        if is_picked is not None:
            packed = packed.filter(is_picked)
        if is_text:
            return _looked_up(pl.Series(name, values.dictionary).cast(dtype), packed)
        return packed if packed.dtype == dtype else packed.cast(dtype, wrap_numerical=True)


def _looked_up(values: pl.Series, rows: pl.Series) -> pl.Series:
    """`values.gather(rows)`, which takes three times as long, and six times if a row is null."""
    rows = rows.cast(pl.UInt32, wrap_numerical=True)
    if not rows.has_nulls():
        return values[rows]
    is_known, first = rows.is_not_null(), pl.Series([0], dtype=pl.UInt32)
    return values[rows.zip_with(is_known, first)].zip_with(is_known, values.clear(1))
