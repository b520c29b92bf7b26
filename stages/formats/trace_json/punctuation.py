"""Finds the strings, commas and brackets of a JSON text with numpy, without parsing it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stages.algorithms.arrays import Flags, Ints

QUOTE, BACKSLASH, COMMA, OPEN, CLOSE, SPACE = b'"\\,{} '
CURLY = 0x20
"""`[` and `]` differ from `{` and `}` in this bit alone."""

_CACHED_BYTES = 1 << 17
"""Passes over this much stay in the processor's cache, and are several times as fast."""

Bytes = NDArray[np.uint8]
Bits = NDArray[np.uint64]
"""One bit for each byte of a text."""


@dataclass(frozen=True)
class Marks:
    """The commas and brackets outside strings. Every array has one entry for each, in order."""

    at: Ints  # the offset in the text
    characters: Bytes
    change: NDArray[np.int8]
    """1 for a bracket that opens, -1 for one that closes, and 0 for a comma."""
    depth: NDArray[np.int8]
    """How many brackets are open after each. It wraps after 127, which is past the limit."""


def find_marks(data: Bytes) -> Marks:
    """The marks of a text, which must start outside any string."""
    quotes, slashes, marks = (np.zeros(len(data) // 64 + 1, "<u8") for _ in range(3))
    for start in range(0, len(data), _CACHED_BYTES):
        block = data[start : start + _CACHED_BYTES]
        folded = block | CURLY
        is_mark = block == COMMA
        is_mark |= folded == OPEN
        is_mark |= folded == CLOSE
        _pack(is_mark, marks, start)
        _pack(block == QUOTE, quotes, start)
        _pack(block == BACKSLASH, slashes, start)
    at = _unpacked(marks & ~_within_strings(quotes, slashes)).nonzero()[0]
    characters = data.take(at)
    folded = characters | CURLY
    change = (folded == OPEN).view(np.int8) - (folded == CLOSE).view(np.int8)
    return Marks(at, characters, change, np.cumsum(change, dtype=np.int8))


def within_strings(data: Bytes) -> Flags:
    quotes, slashes = (np.zeros(len(data) // 64 + 1, "<u8") for _ in range(2))
    _pack(data == QUOTE, quotes, 0)
    _pack(data == BACKSLASH, slashes, 0)
    return _unpacked(_within_strings(quotes, slashes))[: len(data)]


def _pack(flags: Flags, words: Bits, start: int) -> None:
    bits = np.packbits(flags, bitorder="little")
    words.view(np.uint8)[start // 8 :][: len(bits)] = bits


def _unpacked(words: Bits) -> Flags:
    return np.unpackbits(words.view(np.uint8), bitorder="little").view(np.bool_)


def _within_strings(quotes: Bits, slashes: Bits) -> Bits:
    """A bit for each byte from an opening quote to just before the closing one: a running xor."""
    _unmark_escaped(quotes, slashes)
    for shift in (1, 2, 4, 8, 16, 32):
        quotes ^= quotes << np.uint64(shift)
    # The top bit, spread over its word, says whether the word holds an odd number of quotes.
    is_odd = (quotes.view(np.int64) >> 63).view(np.uint64)
    quotes[1:] ^= np.bitwise_xor.accumulate(is_odd[:-1])
    return quotes


def _unmark_escaped(quotes: Bits, slashes: Bits) -> None:
    """Clear the quotes that follow an odd number of backslashes."""
    after_slash = slashes << np.uint64(1)
    after_slash[1:] |= slashes[:-1] >> np.uint64(63)
    if not (suspects := quotes & after_slash).any():
        return
    at, run_starts = _positions(suspects), _positions(slashes & ~after_slash)
    escaped = at[(at - run_starts[np.searchsorted(run_starts, at) - 1]) % 2 == 1]
    np.bitwise_xor.at(quotes, escaped >> 6, np.uint64(1) << (escaped & 63).astype(np.uint64))


def _positions(words: Bits) -> Ints:
    """The positions of the set bits. It is fast when few are set."""
    used = np.flatnonzero(words)
    bits = np.flatnonzero(_unpacked(words[used]))
    positions: Ints = used[bits >> 6] * 64 + (bits & 63)
    return positions
