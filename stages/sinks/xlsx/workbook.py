"""Writes frames as the sheets of a workbook.

XlsxWriter makes the file with its styles and headers. It takes a Python call for each cell, which
is minutes for a full sheet, so polars renders the rows and they are spliced in.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl
import polars.selectors as cs

from pipeline.table import TEXT
from stages.model.messages import say

MAX_ROWS = 1_048_576
MAX_CELL_UNITS = 32_767
"""Excel counts a cell's length in UTF-16 code units."""
MAX_SHEET_BYTES = 2_100_000_000
"""Of a sheet's XML. From 2 GiB on, `zipfile` needs ZIP64, which Excel reads only in some forms."""
_MARKUP_BYTES = 85
"""The most that a cell takes beside its text."""
_HEADER_ROWS = 2
_ROWS_AT_ONCE = 20_000
_FORMATS = {"text": "@", "number": "#,##0.00", "fine": "#,##0.000", "count": "General"}
_FORMATS |= {"share": "0.00%", "ratio": "0.0000"}
_ILLEGAL = [*map(chr, [*range(9), 11, 12, *range(13, 32), 0xFFFE, 0xFFFF])]
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", **{c: f"_x{ord(c):04X}_" for c in _ILLEGAL}}

Style = Literal["text", "number", "fine", "count", "share", "ratio"]


class SheetColumn(NamedTuple):
    header: str
    values: pl.Expr
    style: Style = "number"
    width: int = 16
    above: str = ""
    """The title over this header and its neighbours, such as their side."""


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: pl.DataFrame
    fields: Sequence[SheetColumn]
    table: str
    """The name of the Parquet table that has all the rows, for when the sheet is cut."""

    @cached_property
    def shown(self) -> pl.DataFrame:
        """The values of the rows that fit, with the fields' numbers for column names."""
        values = (field.values.alias(str(n)) for n, field in enumerate(self.fields))
        rows = self.rows.head(MAX_ROWS - _HEADER_ROWS).select(values)
        names = [str(n) for n, field in enumerate(self.fields) if field.style == "text"]
        rows = rows.with_columns(pl.col(names).cast(TEXT))
        distinct = pl.concat([pl.Series(dtype=TEXT), *rows.select(names)]).unique().drop_nulls()
        escaped = _escaped(plain := distinct.cast(pl.String))
        if not escaped.equals(plain):
            new = pl.col(names).replace_strict(distinct, escaped.cast(TEXT), return_dtype=TEXT)
            rows = rows.with_columns(new)
        markup_bytes = _MARKUP_BYTES * (rows.width + 1)
        longest_bytes = int(escaped.str.len_bytes().to_numpy().max(initial=0))
        if rows.height * (markup_bytes + len(names) * longest_bytes) <= MAX_SHEET_BYTES:
            return rows
        markup = pl.repeat(markup_bytes, pl.len(), dtype=pl.Int64)
        sizes = pl.sum_horizontal(markup, pl.col(names).cat.len_bytes())
        return rows.filter(sizes.cum_sum() <= MAX_SHEET_BYTES)


def write_workbook(path: Path, sheets: Iterable[Sheet], language: str = "en") -> list[str]:
    """Write the file. Returns a warning for each sheet that was cut to fit Excel's limits."""
    listed = list(sheets)
    parts = {f"xl/worksheets/sheet{n}.xml": sheet for n, sheet in enumerate(listed, 1)}
    with (
        zipfile.ZipFile(_skeleton(listed)) as skeleton,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
    ):
        for name in skeleton.namelist():
            xml = skeleton.read(name)
            with book.open(name, "w") as part:
                part.writelines(_filled(xml.decode(), parts[name]) if name in parts else [xml])
    return [
        f"{sheet.name}: {warning}" for sheet in listed if (warning := _warning(sheet, language))
    ]


def _warning(sheet: Sheet, language: str = "en") -> str | None:
    if sheet.shown.height == sheet.rows.height:
        return None
    counts = {"shown": sheet.shown.height, "total": sheet.rows.height}
    return say("terminal.workbook.sheet", language, table=sheet.table, **counts)


def _skeleton(sheets: Sequence[Sheet]) -> io.BytesIO:
    """The workbook with its styles, headers and filters, but no data rows."""
    import xlsxwriter

    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # the same input, the same bytes
        styles = {name: book.add_format({"num_format": code}) for name, code in _FORMATS.items()}
        heading = book.add_format({"bold": True, "bg_color": "#DDE6F2", "text_wrap": True})
        title = book.add_format({"bold": True})
        higher, lower = (book.add_format({"font_color": one}) for one in ("#C00000", "#00803C"))
        for sheet in sheets:
            page = book.add_worksheet(sheet.name)
            last = _HEADER_ROWS - 1 + sheet.shown.height
            for column, field in enumerate(sheet.fields):
                page.set_column(column, column, field.width, styles[field.style])
                page.write_string(1, column, field.header, heading)
                if field.above and field.above != sheet.fields[column - 1].above:
                    page.write_string(0, column, field.above[: MAX_CELL_UNITS // 2], title)
                if field.style == "ratio":
                    for test, colour in ((">1.05", higher), ("<0.95", lower)):
                        cell = f"{_letters(column)}{_HEADER_ROWS + 1}"
                        formula = f"=AND(ISNUMBER({cell}),{cell}{test})"
                        rule = {"type": "formula", "criteria": formula, "format": colour}
                        page.conditional_format(2, column, last, column, rule)
            if warning := _warning(sheet):
                page.write_string(0, 0, warning, title)
            page.freeze_panes(_HEADER_ROWS, 0)
            page.autofilter(1, 0, last, len(sheet.fields) - 1)
    return file


def _letters(column: int) -> str:
    from xlsxwriter.utility import xl_col_to_name

    return str(xl_col_to_name(column))


def _filled(xml: str, sheet: Sheet) -> Iterator[bytes]:
    """The XML of a sheet of the skeleton, in pieces, with the data rows put in."""
    corner = f"{_letters(len(sheet.fields) - 1)}{_HEADER_ROWS + sheet.shown.height}"
    xml = re.sub(r'<dimension ref="[^"]*"', f'<dimension ref="A1:{corner}"', xml, count=1)
    # A cell does not inherit its column's style, but the skeleton says which number that has.
    ranges = re.findall(r'<col min="(\d+)" max="(\d+)"[^>]* style="(\d+)"', xml)
    styles = [style for first, last, style in ranges for _ in range(int(first), int(last) + 1)]
    head, end, tail = xml.partition("</sheetData>")
    yield head.encode()
    rows = sheet.shown.with_row_index("row", _HEADER_ROWS + 1)
    cells = (
        _cell(column, field, style)
        for column, (field, style) in enumerate(zip(sheet.fields, styles, strict=True))
    )
    line = pl.concat_str(
        pl.format('<row r="{}">', "row"), *cells, pl.lit("</row>"), ignore_nulls=True
    )
    for batch in rows.iter_slices(_ROWS_AT_ONCE):
        batch = batch.with_columns((cs.categorical() | cs.by_name("row")).cast(pl.String))
        yield batch.select(line.str.join()).item().encode()
    yield (end + tail).encode()


def _cell(column: int, field: SheetColumn, style: str) -> pl.Expr:
    """Null for an empty cell. An inline string is never read as a formula, a number or a link."""
    value, opening = pl.col(str(column)), f'<c r="{_letters(column)}{{}}" s="{style}"'
    text = opening + ' t="inlineStr"><is><t xml:space="preserve">{}</t></is></c>'
    if field.style == "text":
        return pl.format(text, "row", value)
    number = pl.format(opening + "><v>{}</v></c>", "row", value)
    if field.style != "ratio":
        return number
    return (
        pl.when(value.is_infinite()).then(pl.format(text, "row", pl.lit("INF"))).otherwise(number)
    )


def _escaped(texts: pl.Series) -> pl.Series:
    if (texts.str.len_bytes() > MAX_CELL_UNITS).any():
        texts = pl.Series(map(_fitted, texts))
    # Excel would read _x0041_ in the text as an escape.
    return texts.str.replace_all(r"_(x[0-9A-Fa-f]{4})", "_x005F_${1}").str.replace_many(_ESCAPES)


def _fitted(text: str) -> str:
    units = text.encode("utf-16-le")
    if len(units) <= 2 * MAX_CELL_UNITS:
        return text
    return units[: 2 * (MAX_CELL_UNITS - 3)].decode("utf-16-le", "ignore") + "..."
