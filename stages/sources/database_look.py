"""A quick look into a database while finding profiles. Of one in a bucket, it fetches few pages."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.inputs.on_demand import in_mirror, need_bytes
from stages.formats.sqlite_opening import connect, read_only_uri

_FILE_SYSTEM = "npuflow-mirror"


def look_into(path: Path) -> AbstractContextManager[sqlite3.Connection]:
    """As `connect`, but it only promises `execute`, and `fetchone` and iteration on the rows."""
    return _paged(path) if in_mirror() else connect(path)


@contextmanager
def _paged(path: Path) -> Iterator[Any]:
    """Python's own sqlite3 has no way to say which pages a query reads. apsw has."""
    import apsw

    _file_system()
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    with _as_sqlite3_errors():
        connection = apsw.Connection(read_only_uri(path), flags=flags, vfs=_FILE_SYSTEM)
    with closing(connection):
        yield _Connection(connection)


@cache
def _file_system() -> object:
    """SQLite's usual access to files, which first has the mirror fill in what it will read."""
    import apsw

    class File(apsw.VFSFile):
        def __init__(self, name: Any, flags: list[int]) -> None:
            super().__init__("", name, flags)
            self._path = Path(name.filename()) if isinstance(name, apsw.URIFilename) else None

        def xRead(self, amount: int, offset: int) -> bytes:
            if self._path:
                need_bytes(self._path, amount, offset)
            return super().xRead(amount, offset)

    class FileSystem(apsw.VFS):
        def xFullPathname(self, name: str) -> str:
            return name  # with no link resolved, or the mirror would not know it

        def xOpen(self, name: Any, flags: list[int]) -> File:
            return File(name, flags)

    return FileSystem(_FILE_SYSTEM, "")


@contextmanager
def _as_sqlite3_errors() -> Iterator[None]:
    import apsw

    try:
        yield
    except apsw.SQLError as error:
        raise sqlite3.OperationalError(str(error)) from error
    except OSError as error:
        raise sqlite3.DatabaseError(error.strerror) from error
    except (apsw.Error, UnicodeDecodeError) as error:
        raise sqlite3.DatabaseError(str(error)) from error


class _Rows(list[Any]):
    def fetchone(self) -> Any:
        return self[0] if self else None


class _Connection:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def execute(self, query: str) -> _Rows:
        with _as_sqlite3_errors():
            return _Rows(self._connection.execute(query))
