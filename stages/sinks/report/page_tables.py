"""Turns the rows of a frame into a table of the page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from stages.model.messages.number_text import (
    bytes_text,
    fine_time_text,
    percent,
    shortened,
    time_text,
)
from stages.sinks.report.page_model import Cell, Heading, PageTable, Tone
from stages.sinks.report.wording import Row, Wording

_SHOWN_LENGTH = {"name": 90, "text": 400, "word": 60}
_FOLDED_LENGTH = 4_000


def signed(unit: Callable[[float], str]) -> Callable[[float], str]:
    return lambda value: f"{'+' if value > 0 else '−'}{unit(abs(value))}" if value else "0"


_NUMBERS: dict[str, Callable[[float], str]] = {
    "time": time_text,
    "fine_time": fine_time_text,
    "bytes": bytes_text,
    "share": percent,
    "id": str,
    "count": lambda value: f"{value:,.2f}".rstrip("0").rstrip("."),
    "ratio": "{:.3f}".format,
    "rate": "{:,.2f} GB/s".format,
    "time_change": signed(time_text),
    "bytes_change": signed(bytes_text),
}


@dataclass(frozen=True)
class Field:
    """One column of a table on the page: the frame's column that it shows, and in what style."""

    column: str
    style: str
    """A key of `_NUMBERS` or of `_SHOWN_LENGTH`, or `stack`."""
    heading: str = ""
    """Its key under `report.column`. The default is the column's name."""
    bar: bool = False
    tone: Callable[[Row], Tone] | None = None
    depth: str | None = None
    title: str = ""
    """Its heading in words, for one that `report.column` does not have."""
    full_bar: float | None = None
    """The value of a full bar, for columns that share a scale. The default is its largest."""
    opens: str | None = None
    """The column that an opened cell shows, if its text differs. The default is the field's own."""
    clip: str | None = None
    """The column with the id of the clip that a cell opens, or null."""


def page_table(
    words: Wording,
    title: str,
    rows: pl.DataFrame,
    fields: Sequence[Field],
    note: str = "",
    *,
    sortable: bool = True,
    folded: bool = False,
    half: bool = False,
) -> PageTable | None:
    """Format `rows` as a table, less any column that is all null. None if nothing is left."""
    fields = [one for one in fields if rows[one.column].count()]
    if not fields:
        return None
    headings = [
        Heading(
            one.title or words(f"column.{one.heading or one.column}"),
            "number" if one.style in _NUMBERS else one.style,
        )
        for one in fields
    ]
    longest = {
        one.column: one.full_bar or rows[one.column].abs().max() for one in fields if one.bar
    }
    cells = [
        [_cell(one, row, longest.get(one.column)) for one in fields]
        for row in rows.iter_rows(named=True)
    ]
    return PageTable(title, headings, cells, note, sortable and rows.height > 1, folded, half)


def _cell(field: Field, row: Row, longest: object) -> Cell:
    value = row[field.column]
    if value is None:
        return Cell("")
    tone = field.tone(row) if field.tone else ""
    if field.style in _NUMBERS:
        bar = abs(value) / longest if longest else None
        return Cell(_NUMBERS[field.style](value), value, bar, tone)
    if field.style == "stack":
        # The end of a frame names the file and the function.
        innermost = value.partition("\n")[0].rpartition("/")[2]
        text = shortened(innermost, _SHOWN_LENGTH["word"])
    else:
        text = shortened(value, _SHOWN_LENGTH[field.style])
    whole = row[field.opens or field.column]
    folded = shortened(whole, _FOLDED_LENGTH) if text != whole else ""
    depth = row[field.depth] if field.depth else 0
    clip = row[field.clip] if field.clip else None
    return Cell(text, tone=tone, depth=depth, folded=folded, clip=clip or "")
