"""Repairs events that are not valid JSON, and counts those that cannot be repaired."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from pipeline.problems import Problems
from stages.formats.text_blocks import note_invalid_text
from stages.formats.trace_json.punctuation import SPACE, within_strings

EVENT_START = re.compile(rb'\{(?<!:\{)(?<!: \{)\s*"(?:ph|name|cat)"')
"""Finds the next event where a stray quote or bracket hides the structure."""

_BETWEEN_EVENTS = b" \t\r\n,"
_ZEROED = bytes(4)
"""Lost text, unlike a stray byte in a name. What is on its two sides may be of different events."""

# What profilers write though JSON forbids it: a bandwidth of inf or nan, a Windows path or half a
# character after a backslash, and the quotes in a name, which Kineto does not escape.
_NAME = re.compile(rb'\A((?>.*?"name": "))(.*?)(", "pid": )', re.DOTALL)
_BARE_QUOTE = re.compile(rb'(?<!\\)"')
_NO_NUMBER = re.compile(rb'":\s*+-?(?:[Ii]nf(?:inity)?|nan|NaN)(?=\s*[,}])')
_NO_VALUE = re.compile(rb":\s*+(?=[,}])")
_BACKSLASH = re.compile(
    rb'\\(["\\/bfnrt]|u(?i:(?!d[89a-f])[0-9a-f]{4}|d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}))?'
)


def compact(events: bytes | memoryview) -> bytes | None:
    """Events as an array with no space between its tokens, if they are valid JSON."""
    try:
        return msgspec.json.format(b"".join((b"[", events, b"]")), indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return None


def without_non_numbers(text: bytes) -> bytes:
    """`text` with null in place of each `inf` and `nan`."""
    return _NO_NUMBER.sub(b'":null', text)


def with_nulls(text: bytes) -> tuple[bytes, int]:
    """`text` with null after each key that has no value, and the number of such keys.

    Kineto writes an empty text as nothing at all: `"Process Group Description": ,`.
    """
    ends = np.array([found.end() for found in _NO_VALUE.finditer(text)], np.int64)
    if ends.size:
        ends = ends[~within_strings(np.frombuffer(text, np.uint8))[ends]]
    pieces = (text[start:end] for start, end in pairwise([0, *ends.tolist(), len(text)]))
    return b"null".join(pieces), len(ends)


@dataclass(frozen=True)
class EventRepair:
    path: Path
    problems: Problems

    def count_malformed(self, count: int) -> None:
        detail = "Events, or stretches of them, that are not valid JSON. The rest were read."
        self.problems.damage(self.path, "malformed_events", count, detail)

    def note_empty_values(self, count: int) -> None:
        detail = "Keys that the profiler wrote with no value. They read as unknown."
        self.problems.note(self.path, "empty_values", count, detail)

    def valid_events(self, text: bytes, ends: list[int]) -> bytes:
        """A compact array of the events that can be read. `ends` are their likely end offsets."""
        if whole := self._repaired(text[: ends[-1]]):
            return whole
        arrays = (one for start, end in pairwise([0, *ends]) for one in self._each(text[start:end]))
        return b"[" + b",".join(array[1:-1] for array in arrays if array != b"[]") + b"]"

    def _each(self, stretch: bytes) -> Iterator[bytes]:
        if whole := self._repaired(stretch):
            yield whole
            return
        starts = (found.start() for found in EVENT_START.finditer(stretch))
        for start, end in pairwise([0, *starts, len(stretch)]):
            if piece := self._repaired(stretch[start:end]):
                yield piece
            elif piece := self._repaired(_NAME.sub(_with_quotes_escaped, stretch[start:end])):
                note_invalid_text(self.path, 1, self.problems)
                yield piece
            else:
                self.count_malformed(1)

    def _repaired(self, text: bytes) -> bytes | None:
        text = text.strip(_BETWEEN_EVENTS)
        if valid := compact(text):
            return valid
        if _ZEROED in text:
            return None
        text = without_non_numbers(text)
        text = _BACKSLASH.sub(lambda found: found[0] if found[1] else b"\\\\", text)
        data = np.frombuffer(text, np.uint8)
        if (stray := data < SPACE).any():
            stray &= within_strings(data)
            text = np.where(stray, SPACE, data).tobytes()
        text, empty_values = with_nulls(text)
        if valid := compact(text):
            self.note_empty_values(empty_values)
            note_invalid_text(self.path, int(np.count_nonzero(stray)), self.problems)
        return valid


def _with_quotes_escaped(name: re.Match[bytes]) -> bytes:
    return name[1] + _BARE_QUOTE.sub(rb'\\"', name[2]) + name[3]
