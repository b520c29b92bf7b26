"""The Parquet sink."""

from collections.abc import Sequence

from pipeline.context import Context
from pipeline.stage import Stage
from pipeline.table import Table, Tables
from stages.sinks.table_selection import TableSelection


def write_parquet(tables: Tables, options: TableSelection, context: Context) -> None:
    """Write each table to tables/<table>/<profile>.parquet."""
    for table, frame in tables.items():
        context.files.store(table, frame)


def _needs(options: TableSelection, offered: Sequence[Table]) -> list[Table]:
    # The engine stores the run-wide tables itself.
    return [table for table in options.pick(offered) if not table.run_wide]


PARQUET = Stage(write_parquet, _needs, options=TableSelection, each_table=True)
