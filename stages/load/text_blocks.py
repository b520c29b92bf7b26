"""A trace or a CSV file as blocks of valid UTF-8, however it was compressed and encoded."""

import codecs
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from pipeline.errors import ProfileError
from pipeline.problems import Problems

BLOCK_BYTES = 16 << 20

MAX_BYTES = 64 << 30
"""Of a trace's text. The largest real ones have a few GiB."""

MAX_RATIO = 200
"""Of text to compressed bytes, once past `RATIO_FROM_BYTES`. Real traces have 7 to 40."""
RATIO_FROM_BYTES = 32 << 20

GZIP_MAGIC = b"\x1f\x8b"
WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""Of .xlsx, which is a ZIP archive, and of .xls."""
_REPLACEMENT = "\ufffd"


def text_blocks(path: Path, problems: Problems) -> Iterator[bytes]:
    with path.open("rb") as file:
        is_gzip = file.read(2) == GZIP_MAGIC
        file.seek(0)
        if is_gzip:
            blocks = _gathered(_inflated(file, path, problems))
        else:
            _check_size(path, path.stat().st_size)
            blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
        yield from _as_utf8(blocks, path, problems)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ProfileError(
            f"{path}: has more than {MAX_BYTES >> 30} GiB of text, the limit for a trace. "
            "Capture fewer steps."
        )


def _inflated(file: BinaryIO, path: Path, problems: Problems) -> Iterator[bytes]:
    # Not the gzip module: it drops what it has buffered when the file is cut short.
    inflater, pending, size = zlib.decompressobj(31), b"", 0
    while pending := pending or file.read(1 << 16):
        if inflater.eof:
            if not (pending := pending.lstrip(b"\0")):
                continue
            inflater = zlib.decompressobj(31)
        try:
            piece = inflater.decompress(pending, BLOCK_BYTES)
        except zlib.error as error:
            detail = f"The compressed data is corrupt ({error}). Copy the file again."
            problems.damage(path, "corrupt_gzip", 1, detail)
            return
        pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        size += len(piece)
        _check_size(path, size)
        if size > max(RATIO_FROM_BYTES, MAX_RATIO * file.tell()):
            raise ProfileError(
                f"{path}: decompresses to more than {MAX_RATIO} times its size, the limit for a "
                "trace. If it is a real one, decompress it first."
            )
        yield piece
    yield inflater.flush()
    detail = "The compressed data ends early. Copy the file again."
    problems.damage(path, "corrupt_gzip", not inflater.eof, detail)


def _gathered(pieces: Iterator[bytes]) -> Iterator[bytes]:
    held: list[bytes] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= BLOCK_BYTES:
            yield b"".join(held)
            held, size = [], 0
    if size:
        yield b"".join(held)


def wide_encoding(head: bytes) -> str | None:
    """Which UTF-16 a text is in, by its mark or by the zero byte beside an ASCII first letter."""
    if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if len(head) > 1 and head[:2].count(0) == 1:
        return "utf-16-le" if head[0] else "utf-16-be"
    return None


def _as_utf8(blocks: Iterator[bytes], path: Path, problems: Problems) -> Iterator[bytes]:
    first = next(blocks, b"")
    wide = wide_encoding(first)
    decoder = codecs.getincrementaldecoder(wide or "utf-8")("replace")
    for block in chain([first.removeprefix(codecs.BOM_UTF8)], blocks):
        if not wide and block.isascii() and not decoder.getstate()[0]:
            yield block
        else:
            text = decoder.decode(block)
            note_invalid_text(path, text.count(_REPLACEMENT), problems)
            yield text.encode()


def note_invalid_text(path: Path, count: int, problems: Problems) -> None:
    detail = "Bytes in names that are not text, which read as U+FFFD or a space, or bare quotes."
    problems.note(path, "invalid_text", count, detail)
