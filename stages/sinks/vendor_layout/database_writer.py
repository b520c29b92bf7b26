"""Writes frames as the tables of a new SQLite file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_SLICE_ROWS = 200_000


class DatabaseWriter:
    """A column of repeated text is stored as ids of `STRING_IDS`, and a string column as text.

    Only names that this package spells out reach SQL. What a profile holds is bound as values.
    """

    def __init__(self, cursor: "Cursor") -> None:
        self._cursor = cursor
        self._strings = pl.Series("value", [], pl.String)
        self._created: set[str] = set()

    def table(self, name: str, rows: pl.DataFrame, key: str | None = None) -> None:
        """Add rows to a table. As in the vendor's files, a table with no rows is absent."""
        if rows.is_empty():
            return
        rows = rows.with_columns(self.ids(column) for column in rows if column.dtype == TEXT)
        rows = rows.cast({pl.Boolean: pl.Int64})
        self._create(name, rows.schema, key)
        for part in rows.iter_slices(_SLICE_ROWS):
            self._cursor.adbc_ingest(name, _as_arrow(part), mode="append")

    def long_table(self, name: str, key: pl.Series, values: pl.DataFrame) -> None:
        """A table of (`key`, `name`, `value`), with a row for each cell of `values`."""
        if values.is_empty():
            return
        self._create(name, pl.Schema({key.name: pl.Int64, "name": pl.Int64, "value": pl.Float64}))
        # One statement for a whole row of `values` is several times as fast as one for each cell.
        names = self.ids(pl.Series(values.columns))
        cells = ",".join(f"(?1,{one},?{place})" for place, one in enumerate(names, 2))
        for part in key.to_frame().hstack(values).iter_slices(_SLICE_ROWS):
            self._cursor.executemany(f"INSERT INTO {name} VALUES {cells}", _as_arrow(part))

    def index(self, name: str, table: str, *columns: str) -> None:
        if table in self._created:
            self._cursor.execute(f"CREATE INDEX {name} ON {table} ({','.join(columns)})")

    def enum(self, name: str, names: Mapping[int, str]) -> None:
        self.table(name, pl.DataFrame({"id": list(names), "name": list(names.values())}), "id")

    def ids(self, texts: pl.Series) -> pl.Series:
        return each_distinct(texts, self._ids_of_distinct).alias(texts.name)

    def _ids_of_distinct(self, texts: pl.Series) -> pl.Series:
        new = texts.filter(~texts.is_in(self._strings.implode())).sort()
        self._strings = pl.concat([self._strings, new])
        known = self._strings.to_frame().with_row_index("id")
        found = texts.to_frame("value").join(known, "value", "left", maintain_order="left")
        return found["id"].cast(pl.Int64)

    def _create(self, name: str, schema: pl.Schema, key: str | None = None) -> None:
        if name in self._created:
            return
        self._created.add(name)
        columns = (
            f"{column} {_affinity(dtype)}" + " PRIMARY KEY" * (column == key)
            for column, dtype in schema.items()
        )
        self._cursor.execute(f"CREATE TABLE {name} ({', '.join(columns)})")

    def finish(self) -> None:
        self.table("STRING_IDS", self._strings.to_frame().with_row_index("id"), "id")


def _affinity(dtype: pl.DataType) -> str:
    return "TEXT" if dtype == pl.String else "NUMERIC" if dtype.is_float() else "INTEGER"


def _as_arrow(rows: pl.DataFrame) -> object:
    return rows.to_arrow(compat_level=pl.CompatLevel.oldest())


@contextmanager
def database_file(path: Path) -> Iterator[DatabaseWriter]:
    # Imported here, so that a run that writes no database does not pay for it.
    from adbc_driver_sqlite import dbapi

    with dbapi.connect(str(path), autocommit=True) as connection, connection.cursor() as cursor:
        # The file has a temporary name until it is whole, so it needs no journal.
        for setting in ("journal_mode = OFF", "synchronous = OFF"):
            cursor.execute(f"PRAGMA {setting}")
            cursor.fetchall()
        connection.adbc_connection.set_autocommit(False)
        writer = DatabaseWriter(cursor)
        yield writer
        writer.finish()
        connection.adbc_connection.commit()
