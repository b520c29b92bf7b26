"""Loads, for a window of matched tasks, only the launches that they refer to."""

import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import Table
from stages.model.tables import raw


def with_launches(tasks: pl.DataFrame, launches: Spilled) -> dict[Table, pl.DataFrame]:
    """`matched_tasks` and `launches`, where a task's `launch` is a row of the loaded ones."""
    own, rows = launches.referenced(tasks["launch"].to_numpy())
    return {raw.MATCHED_TASKS: tasks.with_columns(launch=rows), raw.LAUNCHES: own}
