"""Keeps text from a profile as text when a spreadsheet opens a CSV."""

import polars as pl

from pipeline.table import TEXT

# A cell that starts so is a formula, unless it is only numbers, as the shape -1,8 is.
_FORMULA = r"^[=+\-@\t\r]"
_NUMBERS = r"^[-\d,;.]+$"


def as_text(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each cell that a spreadsheet would run."""
    if (risky := _risky(_distinct(cells))).is_empty():
        return cells
    return cells.cast(pl.String).replace(risky, "'" + risky)


def with_safe_text(frame: pl.DataFrame) -> pl.DataFrame:
    texts = [column for column in frame if column.dtype in (pl.String, TEXT)]
    # One test of all columns, since compiling a regular expression costs more than a small table.
    if not texts or _risky(pl.concat(map(_distinct, texts))).is_empty():
        return frame
    return frame.with_columns(map(as_text, texts))


def _distinct(cells: pl.Series) -> pl.Series:
    return cells.unique().cast(pl.String)


def _risky(texts: pl.Series) -> pl.Series:
    formulas = texts.filter(texts.str.contains(_FORMULA))
    return formulas if formulas.is_empty() else formulas.filter(~formulas.str.contains(_NUMBERS))
