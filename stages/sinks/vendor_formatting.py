"""Cells as the vendor prints them. Text is quoted here, once for each distinct value, so that the
writer need not look into every cell."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from pipeline.run_cache import cached_for_run
from stages.algorithms.arrays import Array, Floats, scaled_round
from stages.algorithms.text_columns import each_distinct
from stages.sinks.spreadsheet_text import as_text

MISSING = "N/A"
REPEAT_MARK = "#"
"""It and a number follow a header that a file has several times. They are not written."""

_Times = TypeVar("_Times", pl.Series, pl.Expr)

_MANY = 1 << 15
_TABLE_SIZES = (1 << 11, 1 << 17)
"""In thousandths: enough for ratios, and for the times of kernels up to 131 microseconds."""
_TIMESTAMP = np.dtype([("digits", np.uint32, 4), ("tail", np.uint32), ("tab", np.uint8)])


def microseconds(nanoseconds: _Times) -> _Times:
    """Nanoseconds as exact decimal microseconds, with three places."""
    return nanoseconds.cast(pl.Decimal(38, 0)) * Decimal("0.001")


def timestamp(nanoseconds: pl.Series) -> pl.Series:
    """Microseconds as text. A tab follows, which stops a spreadsheet rounding to 15 digits."""
    times = nanoseconds.to_numpy()
    if nanoseconds.has_nulls() or len(times) < _MANY or times.min() < 10**18:
        return microseconds(nanoseconds).cast(pl.String) + "\t"
    # Times since 2001 all have 19 digits. Looking up four digits at a time is faster than a cast.
    digits, tails = _spellings()
    cells = np.empty(len(times), _TIMESTAMP)
    for at in range(0, len(times), _MANY):
        block, rest = cells[at : at + _MANY], times[at : at + _MANY]
        above = rest // 1000
        block["tail"] = tails.take(rest - above * 1000)
        for place in reversed(range(4)):
            rest, above = above, above // 10_000
            block["digits"][:, place] = digits.take(rest - above * 10_000)
    cells["tab"] = ord("\t")
    characters = pl.Series(nanoseconds.name, cells.view(np.uint8).reshape(len(times), -1))
    return characters.cast(pl.List(pl.UInt8)).cast(pl.Binary).cast(pl.String)


@cache
def _spellings() -> tuple[Array, Array]:
    """0000 to 9999, and .000 to .999, each as four bytes."""
    digits = b"".join(b"%04d" % number for number in range(10_000))
    tails = b"".join(b".%03d" % number for number in range(1000))
    return np.frombuffer(digits, np.uint32), np.frombuffer(tails, np.uint32)


def rounded(values: pl.Series) -> pl.Series:
    return thousandths(scaled_round(values.to_numpy(), 1000))


def thousandths(counts: Floats) -> pl.Series:
    """`counts / 1000`, with null for NaN. Floats print slowly, so small ones come from a table."""
    if len(counts) >= _MANY and np.fmin.reduce(counts) >= 0:
        highest = np.fmax.reduce(counts)
        for size in _TABLE_SIZES:
            if highest < size <= len(counts):
                rows = np.fmin(counts, size).astype(np.uint32)
                return _spelled_thousandths(size)[pl.Series(rows)]
    return pl.Series(counts / 1000 + 0.0, nan_to_null=True)


@cached_for_run
def _spelled_thousandths(size: int) -> pl.Series:
    """0.0, 0.001 and so on, and then a null. They are kept apart from the profiles' names."""
    numbers = pl.Series(np.append(np.arange(size) / 1000, np.nan), nan_to_null=True)
    return numbers.cast(pl.String).cast(pl.Categorical(pl.Categories("thousandths")))


def text(cells: pl.Series, spell: Callable[[pl.Series], pl.Series] = as_text) -> pl.Series:
    return each_distinct(cells, _spelled_and_quoted, spell)


def _spelled_and_quoted(plain: pl.Series, spell: Callable[[pl.Series], pl.Series]) -> pl.Series:
    cells = spell(plain)
    if not (needs_quotes := cells.str.contains('[",\r\n]')).any():
        return cells
    quoted = '"' + cells.str.replace_all('"', '""', literal=True) + '"'
    return quoted.zip_with(needs_quotes, cells)


def shapes(cells: pl.Series) -> pl.Series:
    return text(cells, _in_quotes)


def quoted_shapes(cells: pl.Series) -> pl.Series:
    """The same for a database, whose cells need no quotes of their own."""
    return each_distinct(cells, _in_quotes)


def _in_quotes(plain: pl.Series) -> pl.Series:
    """Shapes as the vendor prints them: in literal quotes, and -1 as 4294967295."""
    negative = plain.str.extract_all(r"-\d{1,10}").explode().drop_nulls().unique()
    longest_first = sorted(negative, key=len, reverse=True)
    if longest_first:
        unsigned = [str(int(size) % (1 << 32)) for size in longest_first]
        plain = plain.str.replace_many(longest_first, unsigned, leftmost=True)
    return '"' + plain + '"'


def write_cells(parts: Iterable[pl.DataFrame], path: Path, missing: str = MISSING) -> None:
    """Write a CSV from the consecutive parts of its rows."""
    with path.open("wb") as file:
        for number, cells in enumerate(parts):
            if not number:
                headers = ",".join(header.partition(REPEAT_MARK)[0] for header in cells.columns)
                file.write(f"{headers}\n".encode())
                file.flush()
            if cells.height:
                cells.write_csv(file, include_header=False, null_value=missing, quote_style="never")
