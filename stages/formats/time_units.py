"""Converts the times and sizes of exported files to whole nanoseconds and bytes."""

from typing import TypeVar

import polars as pl

Column = TypeVar("Column", pl.Expr, pl.Series)


def exact_ns(microseconds: Column) -> Column:
    """Nanoseconds from text, or null. A float is only good to 250 ns at today's epoch times."""
    decimal = microseconds.cast(pl.Decimal(19, 3), strict=False)
    return decimal.to_physical().cast(pl.Int64, strict=False)


def scaled(number: Column, factor: float) -> Column:
    """A duration or a size in a smaller unit, as a whole number; null if it is no number."""
    return (number.cast(pl.Float64, strict=False) * factor).round().cast(pl.Int64, strict=False)
