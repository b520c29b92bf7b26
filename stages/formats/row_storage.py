"""Where a reader keeps its rows: in memory, or in scratch files if the profile is spilled."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.table import Table, Tables
from pipeline.windows import Given, Keyed, Large, Windowed, Windows
from stages.algorithms.arrays import Flags, filtered, is_sorted, order_by, sorted_by, taken

Change = Callable[[pl.DataFrame], pl.DataFrame]

_TEXT_BYTES_PER_ROW = 32
_LEAST_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Storage:
    """With no `windows`, rows stay in memory and a table is one window. The results are equal."""

    windows: Windows | None = None

    def keep(self, frame: pl.DataFrame) -> Spilled:
        return Spilled.held(frame) if self.windows is None else self.windows.spill(frame)

    def is_full(self, rows: int) -> bool:
        """Whether so many rows make a window."""
        return self.windows is not None and rows >= self.windows.rows

    @property
    def chunk_bytes(self) -> int | None:
        """How much of a file to parse at once, so that it costs about as much as a window."""
        if self.windows is None:
            return None
        return max(self.windows.rows * _TEXT_BYTES_PER_ROW, _LEAST_CHUNK_BYTES)

    def runs(self, rows: Spilled, overlap: int = 0) -> list[Spilled]:
        """Consecutive rows, a window at a time. There is always at least one run.

        With `overlap`, each run ends with so many rows of the next.
        """
        return [rows] if self.windows is None else rows.in_runs_of(self.windows.rows, overlap)

    def slices(self, frame: pl.DataFrame) -> Iterable[pl.DataFrame]:
        """The same for rows that are in memory, so that what is made of them need not be."""
        if self.windows is None or frame.is_empty():
            return [frame]
        return frame.iter_slices(self.windows.rows)

    def map(self, change: Change, rows: Spilled) -> Spilled:
        """`change` of the rows, for a function that looks at each row by itself."""
        return self.joined(change(run.read()) for run in self.runs(rows))

    def by_key(self, function: Callable[..., pl.DataFrame], *tables: Keyed) -> Spilled:
        """`function` of the tables, if it relates only rows with equal keys. Keys come rising."""
        if self.windows is None:
            return self.keep(function(*(rows.read() for rows, _ in tables)))
        windows = self.windows.by_key(*tables)
        return self.joined(function(*(rows.read() for rows in window)) for window in windows)

    def parts_by_key(self, rows: Spilled, key: str) -> list[Spilled]:
        """Windows of rising keys, in which the rows keep their order."""
        if self.windows is None:
            return [rows]
        return [part for (part,) in self.windows.by_key((rows, pl.col(key)))]

    def sorted_by(self, rows: Spilled, key: str) -> Spilled:
        """A stable sort by an integer column with no nulls."""
        if self.windows is None:
            return self.keep(sorted_by(rows.read(), key))
        return self.windows.sort(rows, pl.col(key))

    def sorted_in_groups(self, rows: Spilled, group: str, *keys: str) -> Spilled:
        """A stable sort by `group` and then `keys`. A group may be larger than a window."""
        if self.windows is None:
            return self.keep(_in_order((group, *keys), rows.read()))
        rows = self.by_key(partial(_in_order, keys), (rows, pl.col(keys[0])))
        groups = rows.distinct(group).sort().to_numpy()
        return Spilled.concat(self.windows.split(rows, pl.col(group), groups[1:]))

    def matched(self, rows: pl.DataFrame, others: Spilled, keys: Sequence[str]) -> pl.DataFrame:
        """For each of `rows`, the other columns of the first of `others` that has the same keys.

        They are null if there is none. The first key is an integer, and should seldom repeat.
        """

        def join(own: pl.DataFrame, near: pl.DataFrame) -> pl.DataFrame:
            if near[keys[0]].n_unique() < len(near):
                near = near.unique(keys, keep="first")
            return own.join(near, keys, "left", maintain_order="left").drop(keys)

        wanted = rows.select(keys)
        if rows.is_empty():
            others = others.between(0, 0)
        if not self.is_full(max(len(rows), others.height)):
            return join(wanted, others.read())
        key, numbered = pl.col(keys[0]), Spilled.held(wanted).with_row_numbers("row")
        found = self.by_key(join, (numbered, key), (others, key)).read()
        return (found if found["row"].is_sorted() else found.sort("row")).drop("row")

    def in_file_order(self, rows: Spilled, row_number: str) -> Spilled:
        """Undo what `by_key` did to the order, for a function that keeps the order of its rows."""
        return rows if self.windows is None else self.windows.sort(rows, pl.col(row_number))

    def joined(self, frames: Iterable[pl.DataFrame]) -> Spilled:
        return Spilled.concat(map(self.keep, frames))

    def chosen(self, rows: Spilled, columns: Sequence[str], choose: Change) -> Spilled:
        """The rows that `choose` keeps. It sees all rows at once, but only these columns."""
        narrow = rows.read(*(name for name in columns if name in rows))
        kept = choose(narrow.with_row_index("row"))["row"]
        if len(kept) == rows.height:
            return rows
        is_kept = np.zeros(rows.height, bool)
        is_kept[kept.to_numpy()] = True
        return self.filtered(rows, is_kept)

    def filtered(self, rows: Spilled, is_kept: Flags) -> Spilled:
        if is_kept.all():
            return rows
        marked = rows.with_columns(Spilled.held(pl.DataFrame({"is_kept": is_kept})))
        return self.map(lambda run: filtered(run.drop("is_kept"), run["is_kept"]), marked)

    def table(self, table: Table, rows: Spilled | pl.DataFrame | None) -> Spilled | pl.DataFrame:
        """The rows as a stage gives them: with the table's columns, and spilled if need be."""
        if rows is None:
            return table.empty()
        if isinstance(rows, pl.DataFrame):
            if self.windows is None or rows.is_empty():
                return table.conform(rows)
            rows = Spilled.held(rows)
        if self.windows is None:
            return table.conform(rows.read())
        # Columns that are in scratch files as the table has them are not written again.
        in_files = [
            name
            for name, column in rows.columns.items()
            if column.dtype == table.schema.get(name) and rows.select(name).files()
        ]
        others = [name for name in table.schema if name not in in_files]
        source = rows.with_row_numbers("row").select("row", *(n for n in others if n in rows))
        if others:
            rows = rows.with_columns(self.map(lambda run: table.conform(run)[others], source))
        return rows.select(*table.schema)


def _in_order(keys: Sequence[str], rows: pl.DataFrame) -> pl.DataFrame:
    order = order_by(*(rows[name].to_numpy() for name in keys))
    return rows if is_sorted(order) else taken(rows, order)


IN_MEMORY = Storage()

Reader = Callable[[Tables, Context, Storage], Given]


def in_memory(read: Reader, tables: Tables, context: Context) -> Tables:
    given = read(tables, context, IN_MEMORY)
    return {t: rows.read() if isinstance(rows, Spilled) else rows for t, rows in given.items()}


@dataclass(frozen=True)
class _Spilling:
    read: Reader

    def __call__(self, large: Large, small: Tables, options: object, windows: Windows) -> Given:
        return self.read(small, windows.context, Storage(windows))


def spilling(read: Reader) -> Windowed:
    """How a reader's stage runs on a spilled profile. The tables that it needs are small."""
    return Windowed(_Spilling(read), large=())
