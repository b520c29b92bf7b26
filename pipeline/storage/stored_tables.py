"""Reads the tables of an output folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from pipeline.errors import suggest


def scan_files(paths: Sequence[Path]) -> pl.LazyFrame:
    if all(os.fsencode(path) == str(path).encode(errors="replace") for path in paths):
        return pl.scan_parquet(list(paths), glob=False, hive_partitioning=False)
    # polars opens only paths that are UTF-8.
    return pl.scan_parquet([path.read_bytes() for path in paths])


class StoredTables(Mapping[str, pl.DataFrame]):
    """The tables of a finished run by name, each read when it is asked for."""

    def __init__(self, output: Path) -> None:
        self._files: dict[str, list[Path]] = {}
        for path in sorted((output / "tables").glob("*/*.parquet")):
            self._files.setdefault(path.parent.name, []).append(path)

    def scan(self, name: str) -> pl.LazyFrame:
        if name not in self._files:
            raise KeyError(f"The run has no table '{name}'. {suggest(name, self._files)}")
        return scan_files(self._files[name])

    def __getitem__(self, name: str) -> pl.DataFrame:
        return self.scan(name).collect()

    def __repr__(self) -> str:
        return f"<tables: {', '.join(self._files)}>"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._files)

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
