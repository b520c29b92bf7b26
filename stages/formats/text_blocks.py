"""A trace or a CSV file as blocks of valid UTF-8, however it was compressed and encoded."""

import codecs
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from pipeline.encodings import GBK, encoding_of_start, is_plain
from pipeline.errors import ProfileError
from pipeline.problems import Problems

BLOCK_BYTES = 16 << 20

MAX_BYTES = 64 << 30
"""The most text that a trace may have. The largest real ones have a few GiB."""

MAX_RATIO = 200
"""The highest compression ratio, checked past `RATIO_FROM_BYTES`. Real traces have 7 to 40."""
RATIO_FROM_BYTES = 32 << 20

GZIP_MAGIC = b"\x1f\x8b"
WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""The first bytes of .xlsx, which is a ZIP archive, and of .xls."""
_REPLACEMENT = "\ufffd"


def text_blocks(path: Path, problems: Problems) -> Iterator[bytes]:
    return as_utf8(byte_blocks(path, problems), path, problems)


def byte_blocks(path: Path, problems: Problems) -> Iterator[bytes]:
    """The file's bytes in blocks of about `BLOCK_BYTES`, decompressed if it is gzipped."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == GZIP_MAGIC
        file.seek(0)
        if is_gzip:
            blocks = _gathered(_inflated(file, path, problems))
        else:
            _check_size(path, path.stat().st_size)
            blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
        yield from blocks


def read_head(path: Path, size: int) -> bytes:
    """Up to `size` first bytes of a file, decompressed. Raises OSError or zlib.error."""
    with path.open("rb") as file:
        head = file.read(size)
    return zlib.decompressobj(31).decompress(head, size) if head.startswith(GZIP_MAGIC) else head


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


def as_utf8(blocks: Iterator[bytes], path: Path, problems: Problems) -> Iterator[bytes]:
    """The blocks in UTF-8. The first block that is not ASCII decides the encoding of the rest."""
    for block in blocks:
        if not is_plain(block):
            # Add the next block: this one may end inside its only character outside ASCII.
            yield from _recoded(block + next(blocks, b""), blocks, path, problems)
            return
        yield block


def _recoded(
    first: bytes, rest: Iterator[bytes], path: Path, problems: Problems
) -> Iterator[bytes]:
    encoding = encoding_of_start(first)
    problems.note(
        path, "assumed_encoding", encoding == GBK, "It is not UTF-8, and was read as GBK."
    )
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    keeps_ascii = not encoding.startswith(("utf_16", "utf_32"))
    blocks = (first[at : at + BLOCK_BYTES] for at in range(0, len(first), BLOCK_BYTES))
    for block in chain(blocks, rest):
        if keeps_ascii and block.isascii() and not decoder.getstate()[0]:
            yield block
        else:
            text = decoder.decode(block)
            note_invalid_text(path, text.count(_REPLACEMENT), problems)
            yield text.encode()


def note_invalid_text(path: Path, count: int, problems: Problems) -> None:
    detail = "Bytes in names that are not text, which read as U+FFFD or a space, or bare quotes."
    problems.note(path, "invalid_text", count, detail)
