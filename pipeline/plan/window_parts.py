"""The node that narrows a table to the rows whose kernel or collective is in the time window."""

from functools import partial

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
from pipeline.windows import Given, Large, Windowed, Windows


def narrowing_stage(table: Table, owner: Table, id_column: str) -> Stage:
    """The engine narrows `owner` by time, and this stage keeps the rows that refer to the rest."""
    return Stage(
        partial(_narrowed, table, owner, id_column),
        [table, owner],
        [table],
        columns={owner: ("device", id_column)},
        windowed=Windowed(partial(_narrowed_spilled, table, owner, id_column), [table]),
    )


def _refers_to(owners: pl.DataFrame, id_column: str) -> pl.Expr:
    key = pl.col("device").fill_null(-1).cast(pl.Int64) * (1 << 40) + pl.col(id_column)
    return key.is_in(owners.select(key).to_series().implode())


def _narrowed(
    table: Table, owner: Table, id_column: str, tables: Tables, options: Options, context: Context
) -> Tables:
    return {table: tables[table].filter(_refers_to(tables[owner], id_column))}


def _narrowed_spilled(
    table: Table,
    owner: Table,
    id_column: str,
    large: Large,
    small: Tables,
    options: Options,
    windows: Windows,
) -> Given:
    return {table: windows.filter(large[table], _refers_to(small[owner], id_column))}
