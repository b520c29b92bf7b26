"""Opens the output folder of a finished run, of this release or an earlier one."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from pipeline.files import RUN, table_path
from pipeline.storage.manifest import read_manifest
from pipeline.storage.stored_tables import scan_files
from pipeline.table import IDENTITY, Table
from stages.sinks.trace.run_tables import RunTables


def open_run(output: Path, tables: Sequence[Table]) -> RunTables:
    """No table is read until it is asked for, and then only from the files of that profile."""
    manifest = read_manifest(output)
    stored = {one for one in tables if (output / table_path(one, RUN)).parent.is_dir()}
    scan_run = partial(_scan, output, RUN)

    def scan_profile(table: Table, profile: str) -> pl.LazyFrame:
        parts = [] if table.run_wide else [_scan(output, profile, table)]
        if table.run_wide or (output / table_path(table, RUN)).exists():
            parts.append(scan_run(table).filter(profile=profile))
        return pl.concat(parts)

    return RunTables(manifest.profiles, stored, scan_run, scan_profile)


def _scan(output: Path, owner: str, table: Table) -> pl.LazyFrame:
    """One file, with nulls in the columns that the release which wrote it did not have."""
    rows = scan_files([output / table_path(table, owner)])
    present = rows.collect_schema()
    return rows.select(
        (pl.col(name) if name in present else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in {**IDENTITY, **table.schema}.items()
    )
