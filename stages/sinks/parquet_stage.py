"""The Parquet sink."""

from collections.abc import Sequence

from pipeline.context import Context
from pipeline.stage import Stage
from pipeline.table import Table, Tables
from pipeline.windows import Large, Windowed, Windows
from stages.sinks.table_selection import TableSelection


def write_parquet(tables: Tables, options: TableSelection, context: Context) -> None:
    """Write each table to tables/<table>/<profile>.parquet."""
    context.files.store_all(tables)


def _write_spilled(large: Large, small: Tables, options: TableSelection, windows: Windows) -> None:
    for table, rows in large.items():
        windows.context.files.store(table, rows)


def _needs(options: TableSelection, offered: Sequence[Table]) -> list[Table]:
    # The engine stores the run-wide tables itself.
    return [table for table in options.pick(offered) if not table.run_wide]


PARQUET = Stage(
    write_parquet,
    _needs,
    options=TableSelection,
    each_table=True,
    stores_needs=True,
    windowed=Windowed(_write_spilled),
)
