"""Reads columns by name from a SQLite file, with the types that the caller asks for."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import polars as pl

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.spilled import Spilled
from pipeline.table import TEXT, DataType
from stages.algorithms.arrays import find, nullable
from stages.algorithms.text_columns import decoded
from stages.formats.row_storage import IN_MEMORY, Storage
from stages.formats.sqlite_opening import (
    REMEDY,
    CommittedDatabase,
    connect,
    meta_data,
    read_only_uri,
    table_names,
)
from stages.load.database.unresolved_ids import UnresolvedIds
from stages.load.vendor_spellings import NO_NAMES
from stages.model.implausible_times import CaptureSpan

BATCH_ROWS = 1 << 17
NO_ENUM_VALUE = 65535

Kind = Literal["integer", "real", "text", "string_id"]
Source = str | tuple[str, Kind]
"""A column of the file, an integer unless it says otherwise. `a|b` is the first that exists."""

# A cast reads `N/A` or an empty text as 0. Numbers sort before all text, and digits before `:`.
_IF_NUMBER = "CASE WHEN {0} < ':' AND {0} <> '' THEN CAST({0} AS %s) END"
_SQL: dict[Kind, tuple[str, str]] = {
    "integer": (_IF_NUMBER % "INTEGER", "0"),
    "string_id": (_IF_NUMBER % "INTEGER", "0"),
    "real": (_IF_NUMBER % "REAL", "0.5"),
    "text": ("CAST({0} AS BLOB)", "x'00'"),  # as bytes: SQLite does not check that text is UTF-8
}
"""For each kind, the SQL that casts a column, and a literal of that type."""
_DTYPES: dict[Kind, DataType] = {
    "integer": pl.Int64,
    "string_id": TEXT,
    "real": pl.Float64,
    "text": pl.String,
}


def string_id(column: str) -> Source:
    """A column of ids in `STRING_IDS`, read as their text."""
    return column, "string_id"


@dataclass
class Database:
    path: Path
    problems: Problems
    meta: dict[str, str]
    columns: dict[str, dict[str, str]]
    """By table name, then by `_plain` of a column's name: that name as the file spells it."""
    connection: Any
    unresolved: UnresolvedIds = field(default_factory=UnresolvedIds)
    span: CaptureSpan | None = None
    storage: Storage = IN_MEMORY

    def has(self, table: str, column: str | None = None) -> bool:
        found = self.columns.get(table.upper())
        return found is not None and (column is None or _plain(column) in found)

    def read(
        self, table: str, needs: int = 0, where: str = "1", /, **sources: Source
    ) -> pl.DataFrame:
        return self.stored(table, needs, where, **sources).read()

    def stored(self, table: str, needs: int = 0, where: str = "1", /, **sources: Source) -> Spilled:
        """A table's rows in file order. Each keyword names a column of the result and its source.

        An absent table gives no rows, and an absent column nulls. But the first `needs` columns are
        required: without one of them, the table is left out and reported as damage.
        """
        asked: dict[str, tuple[str, Kind]] = {
            name: (one, "integer") if isinstance(one, str) else one for name, one in sources.items()
        }
        schema = {name: _DTYPES[kind] for name, (_, kind) in asked.items()}
        if not self.has(table):
            return Spilled.held(pl.DataFrame(schema=schema))
        found = {name: self._column(table, column) for name, (column, _) in asked.items()}
        if missing := [asked[name][0] for name in list(asked)[:needs] if not found[name]]:
            detail = f"Table {table} has no column {', '.join(missing)}, and is left out. {REMEDY}"
            self.problems.damage(self.path, f"missing_column:{table}", len(missing), detail)
            return Spilled.held(pl.DataFrame(schema=schema))
        # The driver infers each type from the first batch, and fails if a later value has another:
        # a column that starts with nulls is taken for integers. So every value is cast, and the
        # query starts with a row of literals that fixes the types, which is dropped below.
        first = ", ".join(f'{_SQL[kind][1]} AS "{name}"' for name, (_, kind) in asked.items())
        values = ", ".join(
            _SQL[kind][0].format(found[name] or "NULL") for name, (_, kind) in asked.items()
        )
        sql = f"SELECT {first} UNION ALL SELECT {values} FROM {table} NOT INDEXED WHERE {where}"
        rows = self.storage.joined(self._query(table, sql))
        rows = rows.between(1, rows.height)
        for name, (column, kind) in asked.items():
            if kind in ("text", "string_id"):
                as_text = partial(self._texts, kind, f"{table}.{column}")
                rows = rows.with_columns(self.storage.map(as_text, rows.select(name)))
        return rows

    def count(self, table: str) -> int:
        quoted = table.replace('"', '""')
        return int(pl.concat(self._query(table, f'SELECT count(*) FROM "{quoted}"')).item())

    def strings(self, ids: pl.Series, column: str) -> pl.Series:
        """The text of the ids that were read from `column`. `N/A` and the empty text are null."""
        known = self._strings
        rows = find(known["id"].to_numpy(), ids.fill_null(-1).to_numpy())
        self.unresolved.add("STRING_IDS", column, ids.filter(pl.Series(rows < 0)))
        return known["value"].gather(nullable(rows)).alias(ids.name)

    def enum(self, table: str, ids: pl.Series, column: str) -> pl.Series:
        """The names of an enum's numbers. Before version 1.0 they are ids of strings."""
        if not self.has(table) and "SCHEMA_VERSION" not in self.meta:
            return self.strings(ids, column)
        names = self.read(table, 2, id="id", name=("name", "text")).unique("id", keep="first")
        if self.has(table):
            self.unresolved.check(table, column, ids.filter(ids != NO_ENUM_VALUE), names["id"])
        elif ids.count():
            self.report_missing(table)
        names = names.filter(~pl.col("name").is_in(NO_NAMES))
        texts = names["name"].cast(TEXT)
        return ids.replace_strict(names["id"], texts, default=None, return_dtype=TEXT)

    def report_missing(self, table: str) -> None:
        detail = f"Table {table} is missing, though other tables refer to it. {REMEDY}"
        self.problems.damage(self.path, f"missing_table:{table}", 1, detail)

    @cached_property
    def _strings(self) -> pl.DataFrame:
        strings = self.read("STRING_IDS", 2, id="id", value=("value", "text")).drop_nulls()
        value = pl.when(~pl.col("value").is_in(["N/A", ""])).then("value").cast(TEXT)
        return strings.with_columns(value).sort("id", maintain_order=True)

    def _column(self, table: str, choices: str) -> str | None:
        present = self.columns[table.upper()]
        names = (present.get(_plain(choice)) for choice in choices.split("|"))
        return next((f'"{name}"' for name in names if name), None)

    def _texts(self, kind: Kind, column: str, rows: pl.DataFrame) -> pl.DataFrame:
        values = rows.to_series()
        if kind == "text":
            return decoded(values, self.path, self.problems).to_frame(values.name)
        return self.strings(values, column).to_frame()

    def _query(self, table: str, sql: str) -> Iterator[pl.DataFrame]:
        import pyarrow as pa
        from adbc_driver_manager import AdbcStatement, Error

        try:
            with AdbcStatement(self.connection) as statement:
                statement.set_options(**{"adbc.sqlite.query.batch_rows": str(BATCH_ROWS)})
                statement.set_sql_query(sql)
                stream, _ = statement.execute_query()
                with pa.RecordBatchReader.from_stream(stream) as batches:
                    yield from map(pl.DataFrame, batches)
        except (Error, OSError, pa.ArrowException) as error:
            raise ProfileError(
                f"{self.path}: table {table} cannot be read: {error}. {REMEDY}"
            ) from error


@contextmanager
def open_database(source: CommittedDatabase, problems: Problems) -> Iterator[Database]:
    """Open `source`. At the end, report the ids that were not resolved, and close `source`."""
    import adbc_driver_sqlite
    from adbc_driver_manager import AdbcConnection

    path = source.path
    detail = (
        f"It has a log ({', '.join(log.name for log in source.logs.values())}), so its writer is "
        "still running or was stopped. What was committed is read; the export may be incomplete."
    )
    problems.note(path, "unfinished_database", len(source.logs), detail)
    with closing(source):
        try:
            with connect(source.file) as plain:
                meta = meta_data(plain)
                columns = {table: _columns(plain, table) for table in table_names(plain)}
                (page_bytes,) = plain.execute("PRAGMA page_size").fetchone()
        except sqlite3.Error as error:
            raise ProfileError(
                f"{path}: is no sound SQLite database ({error}); it may be cut off. {REMEDY}"
            ) from error
        # SQLite refuses a file that lacks whole pages, but fills up a short last one with zeros.
        problems.damage(
            path,
            "database_cut_off",
            source.file.stat().st_size % page_bytes > 0,
            f"It ends inside a page, so the rows there may be lost or wrong. {REMEDY}",
        )
        with (
            adbc_driver_sqlite.connect(read_only_uri(source.file)) as file,
            AdbcConnection(file) as connection,
        ):
            database = Database(path, problems, meta, columns, connection)
            yield database
            database.unresolved.report(path, problems)


def _columns(connection: sqlite3.Connection, table: str) -> dict[str, str]:
    rows = connection.execute("SELECT name FROM pragma_table_info(?)", [table])
    return {_plain(name): name for (name,) in rows}


def _plain(column: str) -> str:
    """A column's name without case and underscores: early versions spell `blockDim` `block_dim`."""
    return column.lower().replace("_", "")
