"""Cells as the vendor prints them. Text is quoted here, once for each distinct value, so that the
writer need not look into every cell."""

from collections.abc import Callable

import polars as pl

from pipeline.table import TEXT
from stages.arrays import scaled_round
from stages.sinks.cells import as_text

MISSING = "N/A"


def microseconds(nanoseconds: pl.Series) -> pl.Series:
    """With three decimals, exactly."""
    return nanoseconds.cast(pl.Decimal(38, 3)) / 1000


def moment(nanoseconds: pl.Series) -> pl.Series:
    """The tab keeps a spreadsheet from rounding it to 15 digits."""
    return microseconds(nanoseconds).cast(pl.String) + "\t"


def rounded(values: pl.Series) -> pl.Series:
    return pl.Series(scaled_round(values.to_numpy(), 1000) / 1000 + 0.0, nan_to_null=True)


def text(cells: pl.Series, spell: Callable[[pl.Series], pl.Series] = as_text) -> pl.Series:
    distinct = cells.unique().drop_nulls()
    plain = distinct.cast(pl.String)
    spelled = spell(plain)
    quoted = '"' + spelled.str.replace_all('"', '""', literal=True) + '"'
    spelled = quoted.zip_with(spelled.str.contains('[",\r\n]'), spelled)
    if spelled.equals(plain):
        return cells
    return cells.replace_strict(distinct, spelled.cast(TEXT), default=None, return_dtype=TEXT)


def shapes(cells: pl.Series) -> pl.Series:
    """In literal quotes, and with -1 as an unsigned number."""

    def spell(plain: pl.Series) -> pl.Series:
        negative = plain.str.extract_all(r"-\d{1,10}").explode().drop_nulls().unique()
        longest_first = sorted(negative, key=len, reverse=True)
        if longest_first:
            unsigned = [str(int(size) % (1 << 32)) for size in longest_first]
            plain = plain.str.replace_many(longest_first, unsigned, leftmost=True)
        return '"' + plain + '"'

    return text(cells, spell)
