"""Finds the table in a CSV file that a spreadsheet may have saved."""

import csv
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from stages.formats.text_blocks import WORKBOOK_MAGICS, as_utf8, byte_blocks

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 100


@dataclass(frozen=True)
class TableText:
    headers: list[str]
    separator: str
    rows: bytes
    """The header's line and all below it, as UTF-8."""


def header_key(header: str) -> str:
    """A header without what people and releases change: letter case, spaces and underscores."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", header).lower().replace("μs)", "us)"))


def find_table(path: Path, key_headers: Collection[str], problems: Problems) -> TableText:
    """The file from its header on: the first line that has one of `key_headers` and other cells."""
    text = _as_utf8(path, problems)
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    if has_zeros := b"\0" in text:
        text = _without_zeroed_lines(text, path, problems)
    keys, start = set(map(header_key, key_headers)), 0
    for _ in range(_HEADER_WITHIN_LINES):
        end = text.find(b"\n", start) + 1 or len(text)
        line = text[start : min(end, start + (1 << 16))].decode(errors="replace")
        for separator in _SEPARATORS:
            cells = _cells(line, separator)
            if len(cells) > 1 and not keys.isdisjoint(map(header_key, cells)):
                rows = _whole_rows(text[start:], len(cells), separator, path, problems)
                _check_fill(rows, len(cells), path)
                return TableText(
                    [unicodedata.normalize("NFKC", cell).strip() for cell in cells], separator, rows
                )
        start = end
    if has_zeros:
        raise ProfileError(f"{path}: has zero bytes in place of its header. Copy it again.")
    cause = f"has no column {' or '.join(map(repr, key_headers))}" if text.strip() else "is empty"
    raise ProfileError(f"{path}: {cause}. Use the file as the profiler wrote it.")


def _without_zeroed_lines(text: bytes, path: Path, problems: Problems) -> bytes:
    """Zeros join the start of one row to the end of a later one, which can look like a row."""
    detail = "Zero bytes in place of text. The rows that they touch are lost. Copy the file again."
    problems.damage(path, "zeroed_bytes", text.count(0), detail)
    return b"".join(line for line in text.splitlines(keepends=True) if 0 not in line)


def _check_fill(rows: bytes, width: int, path: Path) -> None:
    """Refuse a file of mostly empty rows: a missing cell takes no disk space, but takes memory."""
    if rows.count(b"\n") * width > max(len(rows), 1 << 22):
        raise ProfileError(
            f"{path}: nearly all of its rows are empty, or far shorter than its header. "
            "Use the file as the profiler wrote it."
        )


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _whole_rows(rows: bytes, width: int, separator: str, path: Path, problems: Problems) -> bytes:
    """`rows` without the last one, if the file is cut off in the middle of it."""
    last = rows.rfind(b"\n") + 1
    line = rows[last:].decode(errors="replace")
    if not last or not line.strip(" \t\r\x1a" + separator):
        return rows[:last] or rows
    if line.count('"') % 2 == 0 and len(_cells(line, separator)) >= width:
        return rows
    detail = "The file ends inside a row, and those before it were read. Copy it again."
    problems.damage(path, "csv_cut_off", 1, detail)
    return rows[:last]


def _as_utf8(path: Path, problems: Problems) -> bytes:
    raw = b"".join(byte_blocks(path, problems))
    if raw.startswith(WORKBOOK_MAGICS):
        raise ProfileError(f"{path}: is a workbook with the name of a CSV file. Save it as CSV.")
    return b"".join(as_utf8(iter([raw]), path, problems))
