"""The CSV sink: the vendor's five files for each profile, and one file for each small table."""

from collections.abc import Sequence

import polars as pl
import polars.selectors as cs

from pipeline.context import RunContext
from pipeline.stage import Stage
from pipeline.table import Scans, Table
from stages.sinks.cells import with_safe_text
from stages.sinks.selection import TableSelection


def write_run_csvs(tables: Scans, options: TableSelection, context: RunContext) -> None:
    for table, scan in tables.items():
        flat = scan.with_columns(
            cs.list(~cs.struct()).cast(pl.List(pl.String)).list.join(";"),
        ).drop(cs.nested())
        with context.files.create(f"csv/{table.name}.csv") as path, path.open("wb") as file:
            with_safe_text(flat.collect()).write_csv(file)


def _run_wide(options: TableSelection, offered: Sequence[Table]) -> list[Table]:
    return [table for table in options.pick(offered) if table.summary or options.tables]


CSV = (Stage(write_run_csvs, _run_wide, scope="run", options=TableSelection),)
