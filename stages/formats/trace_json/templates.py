"""Groups events that differ only in their digits, which nine in ten of a real trace's events do.

Events with one template are all valid JSON or all invalid, and have each member at the same offset.
So only one sample of each template needs to be validated and indexed.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints
from stages.formats.trace_json.punctuation import COMMA, OPEN, QUOTE, SPACE, Bytes
from stages.formats.trace_json.string_views import PADDING, bytes_at, texts_at

_BLOCK_BYTES = 1 << 18
"""Passes over this much stay in the processor's cache."""

_POINT, _ZERO, _ONE, _NINE, _COLON = b".019:"
_MASK = 0xFF
"""No UTF-8 text has this byte."""


@dataclass(frozen=True)
class Templates:
    """The likely events of a text. Where each starts is a guess, which the samples can confirm."""

    starts: Ints
    """For each event, its offset in the text."""
    sample_of: Ints
    """For each event, the number of the sample that has its template."""
    samples: bytes
    """The first event of each template, with what separates it from the next event."""
    sample_starts: Ints
    """For each sample, its offset in `samples`."""


def find_templates(text: bytes) -> Templates:
    """`text` has events with commas between them, and `PADDING` at both ends."""
    data = np.frombuffer(text, np.uint8)
    starts = _likely_starts(data)
    lengths = np.diff(starts, append=len(text) - len(PADDING))
    masked = bytes_at(_with_digits_masked(data), starts, lengths)
    numbered = masked.to_frame("template").with_row_index()
    first_of = numbered.select(pl.first("index").over("template"))["index"].to_numpy()
    is_first = first_of == np.arange(len(starts))
    lengths = lengths[is_first]
    samples = texts_at(text, starts[is_first], lengths).str.join().cast(pl.Binary).item()
    sample_of = (np.cumsum(is_first) - 1).take(first_of)
    return Templates(starts, sample_of, samples, np.cumsum(lengths) - lengths)


def _likely_starts(data: Bytes) -> Ints:
    """The start of the text, and each later `{` that is no key's value and no part of a name."""
    starts = [np.array([len(PADDING)])]
    for start in range(len(PADDING) + 1, len(data), _BLOCK_BYTES):
        at = (data[start : start + _BLOCK_BYTES] == OPEN).nonzero()[0] + start
        before = data.take(at - 1)
        follows_event = (before == COMMA) | ((before <= SPACE) & (data.take(at - 2) != _COLON))
        precedes_key = data.take(at + 1) <= QUOTE  # or white space
        starts.append(at[follows_event & precedes_key])
    return np.concatenate(starts)


def _with_digits_masked(data: Bytes) -> Bytes:
    r"""`data` with `_MASK` for each digit whose value has no bearing on whether JSON is valid.

    Only the first digit of a run can have: `01` is no number, and `\ud800` and `\ud900` are halves
    of a character. So a first 0, 8 or 9 stays.
    """
    masked = np.empty_like(data)
    masked[0] = data[0]
    for start in range(1, len(data), _BLOCK_BYTES):
        block = data[start - 1 : start + _BLOCK_BYTES]
        in_number = block - _POINT <= _NINE - _POINT  # also `/`, which does no harm
        block = block[1:]
        is_masked = block - _ZERO < 10
        is_masked &= in_number[:-1]
        is_masked |= block - _ONE < 7
        np.bitwise_or(block, is_masked.view(np.uint8) * _MASK, out=masked[start:][: len(block)])
    return masked
