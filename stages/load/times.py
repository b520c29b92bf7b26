"""Times as exported files write them."""

import polars as pl


def exact_ns(microseconds: pl.Expr) -> pl.Expr:
    """Nanoseconds from text, or null. A float is only good to 250 ns at today's epoch times."""
    decimal = microseconds.cast(pl.Decimal(19, 3), strict=False)
    return decimal.to_physical().cast(pl.Int64, strict=False)


def scaled(number: pl.Expr, factor: float) -> pl.Expr:
    """A duration or a size in a smaller unit, as a whole number; null if it is no number."""
    return (number.cast(pl.Float64, strict=False) * factor).round().cast(pl.Int64, strict=False)
