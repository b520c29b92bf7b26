"""A table of a spilled profile, of which each rule loads only the rows and columns it reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from pipeline.spilled import Spilled
from stages.algorithms.arrays import filtered


@dataclass(frozen=True)
class LargeTable:
    """`filter` and `with_columns` are as a frame's, but take effect when rows are read."""

    rows: Spilled
    conditions: tuple[pl.Expr, ...] = ()
    changes: tuple[pl.Expr, ...] = ()
    """Each changes one column, from that column alone. They come before the conditions."""

    def __contains__(self, name: str) -> bool:
        return name in self.rows

    def filter(self, condition: pl.Expr) -> "LargeTable":
        return replace(self, conditions=(*self.conditions, condition))

    def with_columns(self, change: pl.Expr) -> "LargeTable":
        return replace(self, changes=(*self.changes, change))

    def frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These columns, or all if none is named, a stretch of rows at a time."""
        wanted = list(columns or self.rows.columns)
        judged = dict.fromkeys(name for one in self.conditions for name in one.meta.root_names())
        for rows in self.rows.stretches():
            is_picked = None
            if self.conditions:
                evidence = self._changed(rows.read(*judged))
                is_picked = evidence.select(pl.all_horizontal(self.conditions)).to_series()
            yield self._changed(rows.read(*wanted, where=is_picked))

    def _changed(self, frame: pl.DataFrame) -> pl.DataFrame:
        changes = [one for one in self.changes if one.meta.output_name() in frame]
        return frame.with_columns(changes) if changes else frame

    def frames_for(self, condition: pl.Expr) -> Iterator[pl.DataFrame]:
        """The columns that a condition reads."""
        return self.frames(list(dict.fromkeys(condition.meta.root_names())))


def parts_of(
    table: pl.DataFrame | LargeTable, columns: Sequence[str], where: pl.Expr | None = None
) -> Iterator[pl.DataFrame]:
    """These columns of the rows that meet a condition, in one or more frames.

    With no columns named, all are given. The condition must judge each row on its own.
    """
    if isinstance(table, LargeTable):
        return (table if where is None else table.filter(where)).frames(columns)
    chosen = table[list(columns)] if columns else table
    return iter([chosen if where is None else filtered(chosen, table.select(where).to_series())])
