"""Prints the answer to a query. Integers stay exact, and text stays text."""

import json
import sys
from collections.abc import Callable, Iterator

import polars as pl
import polars.selectors as cs
from rich.cells import cell_len

from npuflow._cli.streams import plain
from stages.sinks.spreadsheet_text import with_safe_text

MAX_TABLE_ROWS = 1000
_BATCH_ROWS = 50_000


def print_table(answer: pl.DataFrame) -> None:
    """Print aligned columns. Cells are never cut or wrapped, so that no digit is lost."""
    columns = []
    for column in answer.head(MAX_TABLE_ROWS).iter_columns():
        cells = [_shown(column.name), *map(_shown, column.to_list())]
        width = max(map(cell_len, cells))
        cells.insert(1, "-" * width)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        sides = (gaps, cells) if column.dtype.is_numeric() else (cells, gaps)
        columns.append([left + right for left, right in zip(*sides, strict=True)])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())
    if answer.height > MAX_TABLE_ROWS:
        print(f"({MAX_TABLE_ROWS:,} of {answer.height:,} rows; --format csv prints them all)")


def _shown(value: object) -> str:
    if value is None:
        return "null"
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    return plain(text).replace("\n", "\\n").replace("\t", "\\t")


def print_csv(answer: pl.DataFrame) -> None:
    flat = answer.with_columns(_flat(answer[name]) for name in answer.select(cs.nested()).columns)
    flat = with_safe_text(flat.with_columns(cs.duration().dt.to_string()))
    for number, batch in enumerate(_batches(flat)):
        _write(batch.write_csv(include_header=not number))


def _flat(column: pl.Series) -> pl.Series:
    """A list is joined by `;`, as in the CSV files; anything deeper is written as JSON."""
    if isinstance(column.dtype, pl.List) and not column.dtype.inner.is_nested():
        return column.cast(pl.List(pl.String)).list.join(";")
    texts = [None if one is None else json.dumps(one, default=str) for one in column.to_list()]
    return pl.Series(column.name, texts, pl.String)


def print_json(answer: pl.DataFrame) -> None:
    """An array of objects, one on a line."""
    _write("[")
    for number, batch in enumerate(_batches(answer)):
        lines = batch.write_ndjson().rstrip("\n").replace("\n", ",\n")
        _write(f",\n{lines}" if number else lines)
    _write("]\n")


def _batches(answer: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return iter([answer]) if answer.is_empty() else answer.iter_slices(_BATCH_ROWS)


def _write(text: str) -> None:
    """Write UTF-8 to a file or pipe, whatever the locale. On a terminal, escape control codes."""
    if sys.stdout.isatty():
        sys.stdout.write(plain(text))
    else:
        sys.stdout.buffer.write(text.encode())


PRINTERS: dict[str, Callable[[pl.DataFrame], None]] = {
    "table": print_table,
    "csv": print_csv,
    "json": print_json,
}
