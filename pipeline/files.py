"""The files that stages write. They stay in a scratch folder until the store commits them."""

import io
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from threading import Lock
from typing import BinaryIO
from uuid import uuid4

import polars as pl
from polars.io.plugins import register_io_source

from pipeline.errors import NO_ROOM, NpuflowError, OutputError
from pipeline.private_tables import write_private
from pipeline.run_cache import cached_for_run
from pipeline.spilled import Spilled
from pipeline.table import STREAMING, Table

PRIVATE = ".npuflow"
"""The folder that marks an output folder as ours, and holds what users do not read."""

RUN = "@run"
"""Used in place of a profile id for the files of run-wide stages. No real id has an @."""

_ROW_GROUP = 1 << 17
"""Of a spilled table. The writer holds a few row groups for each thread."""


def table_path(table: Table, owner: str) -> PurePosixPath:
    if table.public:
        return PurePosixPath(f"tables/{table.name}/{owner}.parquet")
    return PurePosixPath(f"{PRIVATE}/tables/{table.name}/{owner}.arrows")


def checksum(path: Path) -> int:
    """Return a file's CRC-32. A crash can fill a file with zeros and keep its size and time."""
    value = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 18):
            value = zlib.crc32(block, value)
    return value


def unwritable(path: object, error: BaseException) -> OutputError:
    # Some libraries give the error number only inside their message.
    quoted = re.search(r"(?:os error|\[Errno) (\d+)", str(error))
    number = getattr(error, "errno", None) or (int(quoted[1]) if quoted else None)
    reason = os.strerror(number) if number else error
    advice = "Free some space, or choose" if number in NO_ROOM else "Choose"
    return OutputError(f"{path}: cannot be written: {reason}. {advice} another output folder.")


# How polars, SQLite and xlsxwriter word a failed write, in errors of their own.
_FAILED_WRITE = re.compile(r"os error|\[Errno|disk is full|disk I/O error|underlying IO error")


@cached_for_run
def _empty_parquet(names: tuple[str, ...], dtypes: tuple[pl.DataType, ...]) -> bytes:
    """Most profiles of a run leave the same tables empty."""
    file = io.BytesIO()
    pl.DataFrame(schema=dict(zip(names, dtypes, strict=True))).write_parquet(file)
    return file.getvalue()


class Files:
    """How a stage writes files."""

    def __init__(
        self,
        scratch: Path | None = None,
        owner: str = RUN,
        identify: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame,
    ) -> None:
        """With no `scratch` folder, nothing can be written."""
        self._scratch = scratch
        self._owner = owner
        self._identify = identify
        self._lock = Lock()
        self.staged: dict[PurePosixPath, Path] = {}
        self.checksums: dict[str, int] = {}

    @contextmanager
    def create(self, name: str | PurePosixPath) -> Iterator[Path]:
        """For a `with` block: a path to write, which becomes `name` under the output folder."""
        relative = PurePosixPath(name) if isinstance(name, str) else name
        if self._scratch is None or relative.is_absolute() or ".." in relative.parts:
            raise ValueError(f"{name} is not a place in an output folder")
        temporary = self._scratch / f"{uuid4().hex}.tmp"
        try:
            yield temporary
            written = checksum(temporary) if temporary.exists() else None
        except NpuflowError:
            raise
        except Exception as error:
            if not isinstance(error, OSError) and not _FAILED_WRITE.search(str(error)):
                raise
            raise unwritable(self._scratch.parents[1] / relative, error) from error
        if written is not None:
            with self._lock:
                self.checksums[str(relative)] = written
                self.staged[relative] = temporary

    def discard(self) -> None:
        self.checksums.clear()
        while self.staged:
            self.staged.popitem()[1].unlink(missing_ok=True)

    def store(self, table: Table, rows: pl.DataFrame | Spilled) -> None:
        self._store_at_once({table: rows})

    def store_all(self, tables: Mapping[Table, pl.DataFrame | Spilled]) -> None:
        """Write tables with the identity columns: the public ones as Parquet, in one query."""
        try:
            self._store_at_once(tables)
        except OutputError:
            if len(tables) == 1:
                raise
            # The query does not say which file it could not write. Alone, each does.
            for table, rows in tables.items():
                self.store(table, rows)

    def _store_at_once(self, tables: Mapping[Table, pl.DataFrame | Spilled]) -> None:
        with ExitStack() as open_files:
            sinks = []
            for table, rows in tables.items():
                path = open_files.enter_context(self.create(table_path(table, self._owner)))
                if not table.public:
                    write_private(path, self._stored_runs(table, rows))
                elif isinstance(rows, pl.DataFrame) and rows.is_empty():
                    empty = self._identify(rows)
                    path.write_bytes(_empty_parquet(tuple(empty.columns), tuple(empty.dtypes)))
                else:
                    sinks.append(self._sink(table, rows, open_files.enter_context(path.open("wb"))))
            if sinks:
                pl.collect_all(sinks, optimizations=pl.QueryOptFlags.none(), engine=STREAMING)

    def _sink(self, table: Table, rows: pl.DataFrame | Spilled, file: BinaryIO) -> pl.LazyFrame:
        """The query that writes the rows as Parquet."""
        group: int | None = _ROW_GROUP
        if isinstance(rows, pl.DataFrame):
            source = self._stored(table, rows).lazy()
            # A small frame is one row group anyway, and is written faster if told so.
            group = group if rows.height <= _ROW_GROUP else None
        else:
            schema = self._stored(table, table.empty()).schema
            source = register_io_source(lambda *_: self._stored_runs(table, rows), schema=schema)
        return source.sink_parquet(file, compression="snappy", row_group_size=group, lazy=True)

    def _stored_runs(self, table: Table, rows: pl.DataFrame | Spilled) -> Iterator[pl.DataFrame]:
        if isinstance(rows, Spilled):
            yield from (self._stored(table, run.read()) for run in rows.in_runs_of(_ROW_GROUP))
        else:
            yield from (self._stored(table, run) for run in rows.iter_slices(_ROW_GROUP))

    def _stored(self, table: Table, frame: pl.DataFrame) -> pl.DataFrame:
        return self._identify(table.settled(frame) if self._owner != RUN else frame)
