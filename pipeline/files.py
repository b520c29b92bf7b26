"""The files that stages write. They stay in a scratch folder until the store commits them."""

import errno
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from threading import Lock
from uuid import uuid4

import polars as pl
from polars.io.plugins import register_io_source

from pipeline.errors import NpuflowError, OutputError
from pipeline.run_cache import cached_for_run
from pipeline.spilled import Spilled
from pipeline.table import Table

PRIVATE = ".npuflow"
"""The folder that marks an output folder as ours, and holds what users do not read."""

RUN = "@run"
"""Used in place of a profile id for the files of run-wide stages. No real id has an @."""

_ROW_GROUP = 1 << 17
"""Of a spilled table. The writer holds a few row groups for each thread."""

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)  # an unknown error may be a full disk


def table_path(table: Table, owner: str) -> PurePosixPath:
    folder = "tables" if table.public else f"{PRIVATE}/tables"
    return PurePosixPath(f"{folder}/{table.name}/{owner}.parquet")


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
    advice = "Free some space, or choose" if number in _NO_ROOM else "Choose"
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

    def store(self, table: Table, rows: pl.DataFrame | Spilled) -> Path:
        """Write a table as Parquet, with the identity columns. Returns where it is for now."""

        def stored(frame: pl.DataFrame) -> pl.DataFrame:
            return self._identify(table.settled(frame) if self._owner != RUN else frame)

        with self.create(table_path(table, self._owner)) as path, path.open("wb") as file:
            if isinstance(rows, pl.DataFrame):
                frame = stored(rows)
                if frame.height:
                    # A small frame is one row group anyway, and is written faster if told so.
                    group = _ROW_GROUP if frame.height <= _ROW_GROUP else None
                    frame.write_parquet(file, compression="snappy", row_group_size=group)
                else:
                    file.write(_empty_parquet(tuple(frame.columns), tuple(frame.dtypes)))
            else:
                runs = rows.in_runs_of(_ROW_GROUP)
                source = register_io_source(
                    lambda *_: (stored(run.read()) for run in runs),
                    schema=stored(table.empty()).schema,
                )
                source.sink_parquet(file, compression="snappy", row_group_size=_ROW_GROUP)
        return path
