"""The files of a profile's private tables, which only the run-wide stages read.

Most have a few rows, and Parquet costs twenty times as much to start as Arrow's stream format. So a
file is a series of Arrow streams, each after its length in bytes. A table with no rows has no file.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

_LENGTH_BYTES = 8
_ROWS_AT_ONCE = 1 << 15
"""Short frames are joined up to this length, so that a query does not start anew for each."""


def write_private(path: Path, frames: Iterable[pl.DataFrame]) -> None:
    for frame in filter(len, frames):
        stream = frame.write_ipc_stream(None).getbuffer()
        with path.open("ab") as file:
            file.write(len(stream).to_bytes(_LENGTH_BYTES, "little"))
            file.write(stream)


def scan_private(paths: Sequence[Path], schema: pl.Schema) -> pl.LazyFrame:
    """The rows of these files in their order. Few of them are in memory at a time."""

    def source(
        columns: list[str] | None, condition: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for rows in _joined(chain.from_iterable(map(_frames, paths))):
            if limit is not None:
                rows = rows.head(limit)
                limit -= rows.height
            if condition is not None:
                rows = rows.filter(condition)
            yield rows if columns is None else rows.select(columns)
            if limit == 0:
                return

    return register_io_source(source, schema=schema)


def _frames(path: Path) -> Iterator[pl.DataFrame]:
    if not path.exists():
        return
    with path.open("rb") as file:
        while length := file.read(_LENGTH_BYTES):
            yield pl.read_ipc_stream(file.read(int.from_bytes(length, "little")))


def _joined(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    height = 0
    for frame in frames:
        held.append(frame)
        if (height := height + frame.height) >= _ROWS_AT_ONCE:
            yield pl.concat(held, rechunk=True)
            held, height = [], 0
    if held:
        yield pl.concat(held, rechunk=True)
