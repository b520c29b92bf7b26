"""Where the objects of a JSON text begin and end, found without parsing it.

No JSON library cuts a stream into its elements faster than it parses them, and none can stop at
a damaged one and go on. So the cutting is done here, on whole arrays, and polars parses the pieces.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stages.arrays import Flags, Ints

_QUOTE, _BACKSLASH, _NEWLINE, _SPACE, _OPEN, _CLOSE = b'"\\\n {}'
# `[` and `]` differ from `{` and `}` in this bit alone.
_CURLY = 0x20


@dataclass(frozen=True)
class Brackets:
    """The brackets of a text that starts outside any string, less those within strings."""

    at: Ints
    opens: Flags
    depth: Ints
    """How many are open after each."""
    stray: Ints
    """Where a string has a control character, which JSON forbids."""

    def before(self, end: int) -> "Brackets":
        kept = slice(np.searchsorted(self.at, end))
        return Brackets(
            self.at[kept], self.opens[kept], self.depth[kept], self.stray[self.stray < end]
        )


def find_brackets(text: bytes) -> Brackets:
    data = np.frombuffer(text, np.uint8)
    folded = data | _CURLY
    marks = np.flatnonzero((folded == _OPEN) | (folded == _CLOSE) | (data < _SPACE))
    quoted, is_control = _in_string(data, marks), data[marks] < _SPACE
    at = marks[~quoted & ~is_control]
    opens = folded[at] == _OPEN
    return Brackets(at, opens, np.cumsum(opens * 2 - 1), marks[quoted & is_control])


def _in_string(data: NDArray[np.uint8], at: Ints) -> Flags:
    """Whether an odd number of quotes comes before each position, counted 64 bytes at a time."""
    quotes = np.zeros((len(data) // 64 + 1) * 64, np.bool_)
    np.equal(data, _QUOTE, out=quotes[: len(data)])
    quotes[_escaped(data, quotes)] = False
    words = np.packbits(quotes, bitorder="little").view("<u8")
    counts = np.bitwise_count(words)
    # These sums wrap at 256, which keeps their parity.
    earlier = np.cumsum(counts, dtype=np.uint8) - counts
    word = at >> 6
    below = (np.uint64(1) << (at & 63).astype(np.uint64)) - np.uint64(1)
    inside: Flags = ((earlier[word] + np.bitwise_count(words[word] & below)) & 1).astype(np.bool_)
    return inside


def _escaped(data: NDArray[np.uint8], quotes: Flags) -> Ints:
    """The quotes that follow an odd number of backslashes."""
    is_slash = data == _BACKSLASH
    after_slash = np.flatnonzero(is_slash & quotes[1 : len(data) + 1]) + 1
    if not after_slash.size:
        return after_slash
    slashes = np.flatnonzero(is_slash)
    run_starts = slashes[np.diff(slashes, prepend=-2) > 1]
    lengths = after_slash - run_starts[np.searchsorted(run_starts, after_slash) - 1]
    escaped: Ints = after_slash[lengths % 2 == 1]
    return escaped


def cut_events(text: bytes, brackets: Brackets) -> tuple[pl.DataFrame, pl.Series]:
    """The events of a text that ends with one, and what lies between them.

    Each event comes as `own`, its members less its first inner object, and `args`, that object's
    members if its key is `args`. Neither has its braces.
    """
    data = np.maximum(np.frombuffer(text, np.uint8), _SPACE)
    level = brackets.depth + ~brackets.opens
    outer = brackets.at[level == 1]
    starts, ends = outer[::2], outer[1::2]
    inner = brackets.at[level == 2].reshape(-1, 2)
    inner = inner[data[inner[:, 0]] == _OPEN]
    owners = np.searchsorted(ends, inner[:, 0])
    is_first = np.diff(owners, prepend=-1) > 0
    has_inner = np.zeros(len(starts), np.bool_)
    has_inner[owners[is_first]] = True

    # With these brackets as line ends, an event has two lines (the gap before it and its members)
    # or four (gap, members, inner members, members).
    data[outer] = data[inner[is_first]] = _NEWLINE
    # The space keeps the first bytes from being taken for the mark of a compressed file.
    lines = pl.read_lines(b" " + data.data).to_series()
    counts = 2 + 2 * has_inner
    gaps = np.cumsum(counts) - counts
    pieces = pl.DataFrame(
        {
            "has_inner": has_inner,
            "head": lines.gather(gaps + 1),
            "inner": lines.gather(gaps + 1 + has_inner),
            "tail": lines.gather(gaps + counts - 1),
        }
    )
    is_args = pl.col("head").str.strip_chars_end(" :").str.ends_with('"args"')
    events = pieces.select(
        own=pl.when("has_inner").then(pl.col("head") + "0" + pl.col("tail")).otherwise("head"),
        args=pl.when(pl.col("has_inner") & is_args).then("inner"),
    )
    return events, lines.gather(gaps)
