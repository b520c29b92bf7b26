"""Opening a database so that nothing is written, to it or beside it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

MAGIC = b"SQLite format 3\0"

KEEP_INDEX_IN_MEMORY = "PRAGMA locking_mode = EXCLUSIVE"
"""The first statement of a connection. A log's index would else be a `-shm` file beside it."""


def read_only_uri(path: Path) -> str:
    # Without `immutable`, SQLite takes locks, which network file systems may refuse, and makes
    # two files beside a database in WAL mode. With it, SQLite would miss what a log still holds.
    # Such a log is read with no locks, which needs `KEEP_INDEX_IN_MEMORY`.
    log = path.with_name(f"{path.name}-wal")
    mode = "mode=ro&" + ("vfs=unix-none" if log.is_file() and log.stat().st_size else "immutable=1")
    return f"file://{quote(os.fsencode(path.absolute()))}?{mode}"


@contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    """For small queries. It raises `sqlite3.Error`."""
    with closing(sqlite3.connect(read_only_uri(path), uri=True)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        connection.execute(KEEP_INDEX_IN_MEMORY)
        yield connection


def table_names(connection: sqlite3.Connection) -> set[str]:
    """In upper case."""
    rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name.upper() for (name,) in rows}


def meta_data(connection: sqlite3.Connection) -> dict[str, str]:
    if "META_DATA" not in table_names(connection):
        return {}
    rows = connection.execute("SELECT name, value FROM META_DATA")
    return {str(name): str(value) for name, value in rows if value is not None}
