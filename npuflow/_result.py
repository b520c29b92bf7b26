"""A finished run, as Python sees it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pipeline.config.loading import with_home
from pipeline.errors import ConfigError
from pipeline.execute.finished_run import stored_timings
from pipeline.storage.manifest import read_manifest
from pipeline.storage.stored_tables import StoredTables
from pipeline.timings import Timings
from pipeline.urls import looks_like_url

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Result:
    """A finished run. In Jupyter, it shows the summary with which the command ends."""

    output: Path
    exit_code: int
    """What the command would exit with: 0, 3 for damaged input, or 4 for a failed gate."""
    tables: Mapping[str, pl.DataFrame]
    """Each is read from the output folder when it is asked for."""
    timings: Timings
    _warnings: tuple[str, ...] = ()
    """Those of the call that made it. They are not stored in the output folder."""

    def scan(self, name: str) -> pl.LazyFrame:
        """A table as a lazy frame, so that a query reads only the rows and columns it needs."""
        if isinstance(self.tables, StoredTables):
            return self.tables.scan(name)
        return self.tables[name].lazy()

    def __repr__(self) -> str:
        place = repr(str(self.output))
        return f"Result(output={place}, exit_code={self.exit_code}, {len(self.tables)} tables)"

    def _repr_html_(self) -> str:
        from npuflow._notebook import summary_html

        return summary_html(self.output, self._warnings)


def open(output: PathLike) -> Result:
    """Open the output folder of a finished run. It writes nothing, and runs none of its code.

    `timings` has the stages' times for all stored results, whichever run made them. Raises
    ConfigError for a folder that is no finished run, and OutputError for one that cannot be read
    or has a newer format.
    """
    if looks_like_url(text := os.fspath(output), Path()):
        raise ConfigError("output: must be on a file system. Download the folder, and give that.")
    folder = Path(with_home(text, Path())).absolute()
    manifest = read_manifest(folder)
    timings = stored_timings(folder, manifest)
    return Result(folder, manifest.exit_code, StoredTables(folder), timings)
