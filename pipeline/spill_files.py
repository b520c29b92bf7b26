"""The files of a spilled profile: one Arrow IPC batch each, which any process can read.

Integers are stored in the narrowest type that holds them, and text with a dictionary of its own,
because polars' codes hold only in the process that made them. pyarrow is imported on first use, so
that a run which spills nothing does not wait for it.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl


def write_columns(path: Path, columns: list[pl.Series]) -> None:
    import pyarrow as pa

    batch = pa.record_batch({column.name: _packed(column.rechunk()) for column in columns})
    with pa.OSFile(os.fsencode(path), "wb") as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)


def _packed(column: pl.Series) -> Any:
    import pyarrow as pa

    if column.dtype.is_integer():
        return column.shrink_dtype().to_arrow()
    if not isinstance(column.dtype, pl.Categorical):
        return column.to_arrow()
    names = column.unique().drop_nulls()
    codes = names.cat.physical().to_numpy()
    row_of_code = np.zeros(codes.max() + 1, np.min_scalar_type(len(codes)))
    row_of_code[codes] = np.arange(len(codes))
    rows = pl.Series(row_of_code).gather(column.cat.physical())
    words = names.cast(pl.String).to_arrow()
    return pa.DictionaryArray.from_arrays(rows.to_arrow(), words, safe=False)


class SpillReader:
    """Reads stretches of columns. A file is mapped for as long as a column from it is in use."""

    def __init__(self) -> None:
        self._batches: dict[Path, Any] = {}

    def read(self, path: Path, name: str, dtype: pl.DataType, start: int, size: int) -> pl.Series:
        import pyarrow as pa

        if path not in self._batches:
            with pa.memory_map(os.fsencode(path)) as file:
                self._batches[path] = pa.ipc.open_file(file).get_batch(0)
        values = self._batches[path].column(name).slice(start, size)
        if isinstance(dtype, pl.Categorical):
            return pl.Series(name, values.dictionary).cast(dtype).gather(pl.Series(values.indices))
        column = pl.Series(name, values)
        return column if column.dtype == dtype else column.cast(dtype)
