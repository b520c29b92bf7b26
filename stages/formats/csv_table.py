"""Finds the table in a CSV file that a spreadsheet may have saved."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain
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
    blocks: Iterator[bytes]
    """One or more stretches of whole rows as UTF-8. Each starts with the header's line."""


def header_key(header: str) -> str:
    """A header without what people and releases change: letter case, spaces and underscores."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", header).lower().replace("μs)", "us)"))


def find_table(path: Path, key_headers: Collection[str], problems: Problems) -> TableText:
    """The file from its header on: the first line that has one of `key_headers` and other cells."""
    blocks = _whole_lines(path, problems)
    text = next(blocks)
    has_zeros = b"\0" in text
    text = _without_zeroed_lines(text, path, problems)
    keys, start = set(map(header_key, key_headers)), 0
    for _ in range(_HEADER_WITHIN_LINES):
        end = text.find(b"\n", start) + 1 or len(text)
        line = text[start : min(end, start + (1 << 16))].decode(errors="replace")
        for separator in _SEPARATORS:
            cells = _cells(line, separator)
            if len(cells) > 1 and not keys.isdisjoint(map(header_key, cells)):
                rest = (_without_zeroed_lines(block, path, problems) for block in blocks)
                rows = _under_header(text[start:end], chain([text[end:]], rest))
                return TableText(
                    [unicodedata.normalize("NFKC", cell).strip() for cell in cells],
                    separator,
                    _checked(rows, len(cells), separator, path, problems),
                )
        start = end
    if has_zeros:
        raise ProfileError(f"{path}: has zero bytes in place of its header. Copy it again.")
    cause = f"has no column {' or '.join(map(repr, key_headers))}" if text.strip() else "is empty"
    raise ProfileError(f"{path}: {cause}. Use the file as the profiler wrote it.")


def _under_header(header: bytes, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Each block after the header. One that ends inside a quoted cell is joined to the next."""
    waiting = [header, next(blocks)]
    quotes = 0
    for block in blocks:
        quotes += waiting[-1].count(b'"')
        if quotes % 2 == 0:
            yield b"".join(waiting)
            waiting = [header]
        waiting.append(block)
    yield b"".join(waiting)


def _checked(
    blocks: Iterator[bytes], width: int, separator: str, path: Path, problems: Problems
) -> Iterator[bytes]:
    for block in blocks:
        rows = _whole_rows(block, width, separator, path, problems)
        _check_fill(rows, width, path)
        yield rows


def _without_zeroed_lines(text: bytes, path: Path, problems: Problems) -> bytes:
    """Zeros join the start of one row to the end of a later one, which can look like a row."""
    if b"\0" not in text:
        return text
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


def _whole_lines(path: Path, problems: Problems) -> Iterator[bytes]:
    """The file in blocks of UTF-8 that end with a line. The first is long enough for the header."""
    raw = byte_blocks(path, problems)
    first = next(raw, b"")
    if first.startswith(WORKBOOK_MAGICS):
        raise ProfileError(f"{path}: is a workbook with the name of a CSV file. Save it as CSV.")
    text, is_first = b"", True
    for block in as_utf8(chain([first], raw), path, problems):
        if not is_first or text.count(b"\n") >= _HEADER_WITHIN_LINES:
            end = text.rfind(b"\n") + 1
            yield text[:end]
            text, is_first = text[end:], False
        text += block
    yield text.replace(b"\r", b"\n") if is_first and b"\n" not in text else text
