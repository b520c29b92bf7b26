"""Where the objects of a JSON text begin and end, found without parsing it.

No JSON library cuts a stream into its elements faster than it parses them, and none can stop at
a damaged one and go on. So the cutting is done here, on whole arrays, and polars parses the pieces.
"""

import io
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stages.arrays import Flags, Ints

_QUOTE, _BACKSLASH, _NEWLINE, _SPACE, _OPEN, _CLOSE = b'"\\\n {}'
# `[` and `]` differ from `{` and `}` in this bit alone.
_CURLY = 0x20

_CACHED_BYTES = 1 << 17
"""Passes over this much stay in the processor's cache, and are several times as fast."""

Bits = NDArray[np.uint64]
"""One bit for each byte of a text."""


@dataclass(frozen=True)
class Brackets:
    """The brackets of a text that starts outside any string, less those within strings."""

    at: Ints
    opens: Flags
    depth: Ints
    """How many are open after each."""
    controls: Ints
    """Where the text has a control character, such as a line end."""
    stray: Ints
    """Those of them that are within a string, which JSON forbids."""

    def before(self, end: int) -> "Brackets":
        kept = slice(np.searchsorted(self.at, end))
        controls, stray = (at[at < end] for at in (self.controls, self.stray))
        return Brackets(self.at[kept], self.opens[kept], self.depth[kept], controls, stray)


def find_brackets(text: bytes) -> Brackets:
    data = np.frombuffer(text, np.uint8)
    quotes, slashes = (np.zeros(len(data) // 64 + 1, "<u8") for _ in range(2))
    found = [np.empty(0, np.int64)]
    for start in range(0, len(data), _CACHED_BYTES):
        block = data[start : start + _CACHED_BYTES]
        for words, byte in ((quotes, _QUOTE), (slashes, _BACKSLASH)):
            bits = np.packbits(block == byte, bitorder="little")
            words.view(np.uint8)[start // 8 :][: len(bits)] = bits
        folded = block | _CURLY
        found.append(((folded == _OPEN) | (folded == _CLOSE) | (block < _SPACE)).nonzero()[0])
        found[-1] += start
    marks = np.concatenate(found)
    _unmark_escaped(quotes, slashes)
    quoted, characters = _odd_before(quotes, marks), data[marks]
    is_control = characters < _SPACE
    is_bracket = ~(quoted | is_control)
    opens = (characters[is_bracket] | _CURLY) == _OPEN
    depth = np.cumsum(opens * 2 - 1)
    return Brackets(marks[is_bracket], opens, depth, marks[is_control], marks[quoted & is_control])


def _odd_before(words: Bits, at: Ints) -> Flags:
    """Whether an odd number of bits is set before each position."""
    counts = np.bitwise_count(words)
    # These sums wrap at 256, which keeps their parity.
    earlier = np.cumsum(counts, dtype=np.uint8) - counts
    word = at >> 6
    below = (np.uint64(1) << (at & 63).astype(np.uint64)) - np.uint64(1)
    odd: Flags = ((earlier[word] + np.bitwise_count(words[word] & below)) & 1).astype(np.bool_)
    return odd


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
    used = np.flatnonzero(words)
    bits = np.flatnonzero(np.unpackbits(words[used].view(np.uint8), bitorder="little"))
    positions: Ints = used[bits >> 6] * 64 + (bits & 63)
    return positions


def cut_events(text: memoryview, brackets: Brackets) -> tuple[pl.DataFrame, pl.Series]:
    """The events of a text that ends with one, and what lies between them.

    Each event comes as `own`, its members less its first inner object, and `args`, that object's
    members if its key is `args`. Neither has its braces.
    """
    level = brackets.depth + ~brackets.opens
    outer, inner = brackets.at[level == 1], brackets.at[level == 2].reshape(-1, 2)
    inner = inner[np.frombuffer(text, np.uint8)[inner[:, 0]] == _OPEN]
    owners = np.searchsorted(outer[1::2], inner[:, 0])
    is_first = np.diff(owners, prepend=-1) > 0
    has_inner = np.zeros(len(outer) // 2, np.bool_)
    has_inner[owners[is_first]] = True

    # With these brackets as line ends, an event has two lines (the gap before it and its members)
    # or four (gap, members, inner members, members).
    lines = _lines(text, np.concatenate([outer, inner[is_first].ravel()]), brackets.controls)
    counts = (2 + 2 * has_inner).astype(np.uint32)
    gaps = np.cumsum(counts, dtype=np.uint32) - counts
    heads = lines[gaps + 1]
    is_args = heads.str.ends_with('"args": ') | heads.str.ends_with('"args":')
    if is_args.sum() < has_inner.sum():
        is_args = heads.str.contains('"args" *: *$')
    pieces = {
        "has_inner": has_inner,
        "head": heads,
        "inner": lines[gaps + 1 + has_inner],
        "tail": lines[gaps + counts - 1],
    }
    events = pl.DataFrame(pieces).select(
        own=pl.when("has_inner")
        .then(pl.concat_str("head", "tail", separator="0"))
        .otherwise("head"),
        args=pl.when(pl.col("has_inner") & is_args).then("inner"),
    )
    return events, lines[gaps]


def _lines(text: memoryview, ends: Ints, blanks: Ints) -> pl.Series:
    # The one kind of buffer that can be changed in place and then given to polars with no copy.
    buffer = io.BytesIO(text)
    data = np.frombuffer(buffer.getbuffer(), np.uint8)
    data[blanks] = _SPACE
    data[ends] = _NEWLINE
    if int(data[0]) not in b" ,\n":
        # It is no JSON, and polars must not take it for the mark of a compressed file.
        data[0] = ord("?")
    del data
    return pl.read_lines(buffer.getvalue()).to_series().rechunk()
