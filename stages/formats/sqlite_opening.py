"""Opening a database so that nothing is written, to it or beside it.

SQLite is only ever given an input as `immutable`: it then takes no locks, which network file
systems may refuse, and looks for no log. What a log holds is applied to a private copy.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from pipeline.context import Context
from pipeline.errors import ProfileError

MAGIC = b"SQLite format 3\0"
REMEDY = "Copy or export the profile again, or choose another form of it with `prefer`."
COPY_ATTEMPTS = 3

_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_HEADER_BYTES = 100
"""A database and each of its logs start with counters that tell one transaction from the next."""


def _log_paths(path: Path) -> list[Path]:
    """Where a write-ahead log or a rollback journal would be, whether or not there is one.

    SQLite puts them beside a link's target. A folder of links has them beside the link.
    """
    homes = [path.resolve(), path] if path.is_symlink() else [path]
    return [Path(f"{home}{suffix}") for home in homes for suffix in ("-wal", "-journal")]


def with_logs(databases: Iterable[Path]) -> list[Path]:
    """The databases and the paths of their logs: all the files that their contents depend on."""
    return [file for path in databases for file in (path, *_log_paths(path))]


def pending_logs(path: Path) -> dict[str, Path]:
    """The logs that the database cannot be read without, by suffix."""
    found: dict[str, Path] = {}
    for log in filter(Path.is_file, _log_paths(path)):
        if any(_header(log)[:1]):  # one that is done with is left empty, or with a zeroed header
            found.setdefault(log.name.rpartition("-")[2], log)
    return found


class CommittedDatabase:
    """A database as its last commit left it. `file` is the input itself if it has no log."""

    def __init__(self, path: Path) -> None:
        self.path = self.file = path
        self._folder: TemporaryDirectory[str] | None = None
        try:
            self.logs = pending_logs(path)
            if self.logs:
                self._folder = TemporaryDirectory(prefix="npuflow-database-")
                self.file = Path(self._folder.name, "copy.db")
                self._copy()
                self._apply_logs()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | sqlite3.Error):
                raise ProfileError(self._explain(error)) from error
            raise

    def close(self) -> None:
        """Remove the copy. Failing that, it goes when this object does."""
        if self._folder:
            self._folder.cleanup()

    def _copy(self) -> None:
        """Copy the database and its logs, and start again if a writer changed them meanwhile."""
        for _ in range(COPY_ATTEMPTS):
            before = _states(self.path)
            try:
                self.logs = pending_logs(self.path)
                shutil.copyfile(self.path, self.file)
                for suffix, log in self.logs.items():
                    shutil.copyfile(log, f"{self.file}-{suffix}")
            except FileNotFoundError:
                if _states(self.path) == before:  # else a commit has just removed the log
                    raise
            if _states(self.path) == before:
                return
            for stale in self.file.parent.iterdir():
                stale.unlink()
        raise ProfileError(
            f"{self.path}: another program is writing to it. Run again when that has ended."
        )

    def _apply_logs(self) -> None:
        # Such a journal ends with the path of a further file, which a rollback may delete.
        if "journal" in self.logs and _ends_with(Path(f"{self.file}-journal"), _JOURNAL_MAGIC):
            raise ProfileError(
                f"{self.path}: its writer stopped in a transaction over several databases. {REMEDY}"
            )
        with closing(sqlite3.connect(self.file)) as connection:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # needs no shared memory
            connection.execute("PRAGMA synchronous = OFF")
            table_names(connection)  # the first read rolls a journal back
            connection.execute("PRAGMA journal_mode = DELETE")  # moves a log into the database

    def _explain(self, error: OSError | sqlite3.Error) -> str:
        if isinstance(error, sqlite3.Error) and not isinstance(error, sqlite3.OperationalError):
            return f"{self.path}: is no sound SQLite database with its log ({error}). {REMEDY}"
        return (
            f"{self.path}: has a -wal or -journal file, so it is read from a temporary copy, "
            f"which could not be made: {error}. Check that the files can be read, and set TMPDIR "
            "to a folder with room for them."
        )


def committed_source(context: Context) -> CommittedDatabase:
    """The profile's database. Call it through `context.once`, so that stages share one copy."""
    return CommittedDatabase(context.profile.source)


def _states(path: Path) -> list[tuple[int, int, bytes] | None]:
    def state(file: Path) -> tuple[int, int, bytes] | None:
        try:
            status = file.stat()
            return (status.st_size, status.st_mtime_ns, _header(file)) if file.is_file() else None
        except FileNotFoundError:
            return None

    return [state(file) for file in with_logs([path])]


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _ends_with(path: Path, ending: bytes) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(ending), 0))
        return file.read() == ending


def read_only_uri(path: Path) -> str:
    return f"file://{quote(os.fsencode(path.absolute()))}?mode=ro&immutable=1"


@contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection for small queries, which ignores logs. May raise `sqlite3.Error`."""
    with closing(sqlite3.connect(read_only_uri(path), uri=True)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        yield connection


def table_names(connection: sqlite3.Connection) -> set[str]:
    """The names of the database's tables, in upper case."""
    rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name.upper() for (name,) in rows}


def meta_data(connection: sqlite3.Connection) -> dict[str, str]:
    if "META_DATA" not in table_names(connection):
        return {}
    rows = connection.execute("SELECT name, value FROM META_DATA")
    return {str(name): str(value) for name, value in rows if value is not None}
