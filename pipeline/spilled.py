"""A table that lies in scratch files. The handle is small, and can be sent to another process."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.spill_files import SpillReader, write_columns

RowNumbers = NDArray[np.integer[Any]]

_SCAN = 1 << 18
"""The rows that are looked at in one go, of the few columns that a question is about."""


class Repeated(NamedTuple):
    value: pl.Series


Source = Path | Repeated | range | pl.Series | None
"""A file, one value for every row, row numbers, values too few to be worth a file, or nulls."""


class Piece(NamedTuple):
    """A stretch of a column."""

    source: Source
    start: int
    size: int


@dataclass(frozen=True)
class SpilledColumn:
    dtype: pl.DataType
    pieces: tuple[Piece, ...]

    @cached_property
    def bounds(self) -> list[int]:
        """The first row of each piece, and then the height."""
        return [0, *accumulate(piece.size for piece in self.pieces)]

    def between(self, start: int, stop: int) -> "SpilledColumn":
        pieces = []
        for number in range(bisect_right(self.bounds, start) - 1, len(self.pieces)):
            piece, at = self.pieces[number], self.bounds[number]
            first, last = max(start - at, 0), min(stop - at, piece.size)
            if first >= last:
                break
            pieces.append(Piece(piece.source, piece.start + first, last - first))
        return SpilledColumn(self.dtype, tuple(pieces))

    def read(self, name: str, reader: SpillReader, is_picked: pl.Series | None) -> pl.Series:
        def values(piece: Piece, at: int) -> pl.Series:
            source, start, size = piece
            picks = None if is_picked is None else is_picked.slice(at, size)
            if isinstance(source, Path):
                return reader.read(source, name, self.dtype, slice(start, start + size), picks)
            if isinstance(source, range):
                found = pl.Series(np.arange(source[start], source[start] + size))
            elif isinstance(source, Repeated):
                found = source.value.new_from_index(0, size)
            elif source is None:
                found = reader.nulls(self.dtype, size)
            else:
                found = source.slice(start, size)
            return found if picks is None else found.filter(picks)

        if all(piece.source is None for piece in self.pieces):
            height = self.bounds[-1] if is_picked is None else int(is_picked.sum())
            return reader.nulls(self.dtype, height).alias(name)
        found = list(map(values, self.pieces, self.bounds))
        return (found[0] if len(found) == 1 else pl.concat(found, rechunk=True)).alias(name)


@dataclass(frozen=True)
class Spilled:
    """Rows in a fixed order. Choosing, joining and adding rows or columns reads and writes nothing.

    Only `read`, `frames`, `distinct`, `count`, `take` and `referenced` open the files.
    """

    columns: Mapping[str, SpilledColumn]

    @classmethod
    def held(cls, frame: pl.DataFrame) -> "Spilled":
        """A frame that stays in memory, for one that is too small to be worth a file."""
        return cls._of(frame, lambda column: column)

    @classmethod
    def written(cls, frame: pl.DataFrame, path: Path) -> "Spilled":
        names = write_columns(path, frame)
        # The value is copied. A slice would keep the whole column in memory.
        return cls._of(
            frame, lambda one: path if one.name in names else Repeated(one.new_from_index(0, 1))
        )

    @classmethod
    def _of(cls, frame: pl.DataFrame, source: Callable[[pl.Series], Source]) -> "Spilled":
        def pieces(column: pl.Series) -> tuple[Piece, ...]:
            own = None if column.null_count() == len(column) else source(column)
            return (Piece(own, 0, len(column)),) if len(column) else ()

        return cls({one.name: SpilledColumn(one.dtype, pieces(one)) for one in frame})

    @classmethod
    def concat(cls, parts: Iterable["Spilled"]) -> "Spilled":
        """One or more tables with the same columns, end to end."""
        every = list(parts)
        return cls(
            {
                name: SpilledColumn(
                    column.dtype, tuple(p for part in every for p in part.columns[name].pieces)
                )
                for name, column in every[0].columns.items()
            }
        )

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: column.dtype for name, column in self.columns.items()})

    @property
    def height(self) -> int:
        return next((column.bounds[-1] for column in self.columns.values()), 0)

    def files(self) -> set[Path]:
        sources = (piece.source for column in self.columns.values() for piece in column.pieces)
        return {source for source in sources if isinstance(source, Path)}

    def select(self, *names: str) -> "Spilled":
        """These columns, or all if none is named."""
        return Spilled({name: self.columns[name] for name in names}) if names else self

    def with_columns(self, other: "Spilled") -> "Spilled":
        """Add or replace columns. `other` has as many rows."""
        assert other.height == self.height
        return Spilled({**self.columns, **other.columns})

    def with_row_numbers(self, name: str, first: int = 0) -> "Spilled":
        numbers = Piece(range(first, first + self.height), 0, self.height)
        column = SpilledColumn(pl.Int64(), (numbers,) if self.height else ())
        return Spilled({**self.columns, name: column})

    def between(self, start: int, stop: int) -> "Spilled":
        return Spilled({name: one.between(start, stop) for name, one in self.columns.items()})

    def in_runs_of(self, size: int, overlap: int = 0) -> list["Spilled"]:
        """Runs of `size` rows, and `overlap` of the next. An empty table gives one empty run."""
        return [self.between(at, at + size + overlap) for at in range(0, self.height or 1, size)]

    def read(self, *names: str, where: pl.Series | None = None) -> pl.DataFrame:
        """Load these columns, or all if none is named: every row, or those `where` it is true."""
        if where is not None and not where.any():
            return self.between(0, 0).read(*names)
        if where is not None and where.sum() == self.height:
            return self.read(*names)
        reader, columns = SpillReader(), self.select(*names).columns
        return pl.DataFrame([one.read(name, reader, where) for name, one in columns.items()])

    def stretches(self) -> list["Spilled"]:
        """Runs of rows that are cheap to hold. There is always at least one."""
        return self.in_runs_of(_SCAN)

    def frames(self, *names: str) -> Iterator[pl.DataFrame]:
        """These columns, a stretch of rows at a time."""
        return (run.read() for run in self.select(*names).stretches())

    def distinct(self, name: str) -> pl.Series:
        column = self.columns[name]
        once = (p._replace(size=1) if isinstance(p.source, Repeated) else p for p in column.pieces)
        shorter = Spilled({name: SpilledColumn(column.dtype, tuple(once))})
        return pl.concat(frame[name].unique() for frame in shorter.frames()).unique()

    def count(self, condition: pl.Expr) -> int:
        """How many rows meet the condition."""
        frames = self.frames(*dict.fromkeys(condition.meta.root_names()))
        return sum(frame.select(condition.sum()).item() for frame in frames)

    def take(self, rows: RowNumbers) -> pl.DataFrame:
        """The rows with these numbers, in this order. -1 gives nulls."""
        frame, places = self.referenced(rows)
        return frame.gather(pl.Series(places).cast(pl.UInt32, strict=False))

    def referenced(self, rows: RowNumbers) -> tuple[pl.DataFrame, RowNumbers]:
        """Each of these rows once, in the table's order, and where each of `rows` is among them.

        -1 stands for no row, in `rows` and in the result.
        """
        wanted, places = _distinct_rows(rows)
        frames = []
        for start, stop in pairwise(
            np.searchsorted(wanted, [*range(0, self.height, _SCAN), self.height])
        ):
            if len(own := wanted[start:stop]):
                span = self.between(int(own[0]), int(own[-1]) + 1)
                is_wanted = np.zeros(span.height, bool)
                is_wanted[own - own[0]] = True
                frames.append(span.read(where=pl.Series(is_wanted)))
        found = pl.concat(frames, rechunk=True) if frames else self.between(0, 0).read()
        return found, places


def _distinct_rows(rows: RowNumbers) -> tuple[RowNumbers, RowNumbers]:
    """The sorted distinct numbers other than -1, and the place of each of `rows` among them."""
    valid = rows[rows >= 0]
    if not len(valid):
        return valid, rows
    low, high = int(valid.min()), int(valid.max())
    if high - low > 8 * len(rows):
        valid.sort()
        wanted = valid[np.diff(valid, prepend=-1) > 0]
        return wanted, np.where(rows < 0, -1, np.searchsorted(wanted, rows)).astype(rows.dtype)
    # Rows that lie close together are marked, which is faster. Mark 0 stands for no row.
    marks = np.maximum(rows - (low - 1), 0)
    is_wanted = np.zeros(high - low + 2, bool)
    is_wanted[marks] = True
    is_wanted[0] = False
    places = np.cumsum(is_wanted, dtype=rows.dtype) - 1
    return np.flatnonzero(is_wanted) + (low - 1), places[marks]
