"""Keeps text from a profile as text when a spreadsheet opens a CSV."""

import polars as pl

from pipeline.table import TEXT

# A cell that starts so is a formula, unless it is only numbers, as the shape -1,8 is.
_FORMULA = r"^[=+\-@\t\r]"
_NUMBERS = r"^[-\d,;.]+$"


def as_text(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each cell that a spreadsheet would run."""
    distinct = cells.unique().cast(pl.String)
    risky = distinct.filter(distinct.str.contains(_FORMULA))
    if risky.is_empty() or (risky := risky.filter(~risky.str.contains(_NUMBERS))).is_empty():
        return cells
    return cells.cast(pl.String).replace(risky, "'" + risky)


def with_safe_text(frame: pl.DataFrame) -> pl.DataFrame:
    texts = (name for name, dtype in frame.schema.items() if dtype in (pl.String, TEXT))
    return frame.with_columns(as_text(frame[name]) for name in texts)
