"""Finds chosen members (a key and its value) in many events, without parsing the rest.

A mark is a comma or a bracket outside any string. In compact JSON, a member starts right after a
mark and ends at the next mark of its depth, so numpy can find it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stages.algorithms.arrays import Flags, Ints, count
from stages.formats.trace_json.punctuation import COMMA, CURLY, OPEN, QUOTE, find_marks
from stages.formats.trace_json.string_views import PADDING

OWN, ARGS = 2, 3
"""The depth of an event's own members, and of those of its `args`."""


@dataclass(frozen=True)
class Values:
    """The value of one key in some events. Every array has one entry for each event."""

    starts: Ints
    ends: Ints
    is_known: Flags
    """False where the key is missing or null. The other arrays then mean nothing."""
    is_quoted: Flags
    is_nested: Flags
    """Whether it is an array or an object."""


class MemberIndex:
    """Where the members are in one array of events from `compact`. Events are numbered from 0."""

    def __init__(self, text: bytes) -> None:
        self.text = text = text + PADDING
        self._data = np.frombuffer(text, np.uint8)
        self._words = np.ndarray((len(text) - 7,), "<u8", text, strides=(1,))
        self._marks = marks = find_marks(self._data)
        # For each mark, the 8 bytes that start 2 bytes after it: a key's start, if one follows.
        self._heads = self._words[2:][marks.at]
        self._initials = self._heads.astype(np.uint16)
        self._found: dict[tuple[str, int], Ints] = {}

        self._starts = np.flatnonzero((marks.characters == OPEN) & (marks.depth == OWN))
        self.events = len(self._starts)
        self.offsets = marks.at.take(self._starts)
        """Where each event starts in the text."""
        self.depth = int(marks.depth.max()) - 1
        elements = count((marks.characters == COMMA) & (marks.depth == 1)) + (text[1] != ord("]"))
        self.non_objects = elements - self.events

    def has(self, key: str, depth: int, events: Ints) -> Flags:
        return self._marks_before(key, depth).take(events) >= 0

    def values(self, key: str, depth: int, events: Ints) -> Values | None:
        """Where these events have the key's value. None if none has the key."""
        marks = self._marks_before(key, depth).take(events)
        if marks.max(initial=-1) < 0:
            return None
        at, following = self._marks.at, marks + 1
        starts = at.take(marks) + (len(key) + 4)
        first = self._data.take(starts)
        is_known = (marks >= 0) & (first != ord("n"))  # no value but `null` begins so
        if (is_nested := (first | CURLY == OPEN) & is_known).any():
            closing = np.flatnonzero((self._marks.depth == depth) & (self._marks.change < 0))
            following[is_nested] = closing[np.searchsorted(closing, following[is_nested])] + 1
        return Values(starts, at.take(following), is_known, first == QUOTE, is_nested)

    def _marks_before(self, key: str, depth: int) -> Ints:
        """For each event, the number of the mark just before this key, or -1 if it lacks it."""
        if (key, depth) not in self._found:
            spelled = f'{key}":'.encode()
            marks = np.flatnonzero(self._initials == int.from_bytes(spelled[:2], "little"))
            is_it = _begin_with(self._heads.take(marks), spelled[:8])
            marks = _kept(marks, is_it & (self._marks.depth.take(marks) == depth))
            if len(spelled) > 8:
                marks = _kept(marks, self._spells(spelled[8:], self._marks.at.take(marks) + 10))
            if depth == ARGS:
                marks = _kept(marks, self._in_args.take(marks))
            self._found[key, depth] = self._by_event(marks)
        return self._found[key, depth]

    def _by_event(self, marks: Ints) -> Ints:
        starts = self._starts
        if (
            len(marks) == len(starts)
            and (marks >= starts).all()
            and (marks[:-1] < starts[1:]).all()
        ):
            return marks
        found = np.full(self.events, -1)
        found[self._event.take(marks)] = marks
        return found

    @cached_property
    def _event(self) -> NDArray[np.int32]:
        """For each mark, the number of the latest event that has begun."""
        lengths = np.diff(self._starts, prepend=0, append=len(self._heads))
        return np.repeat(np.arange(-1, self.events, dtype=np.int32), lengths)

    @cached_property
    def _in_args(self) -> Flags:
        """For each mark, whether the latest object or array within its event is `args`."""
        opening = np.flatnonzero((self._marks.depth == ARGS) & (self._marks.change > 0))
        # The key follows the mark before.
        is_args = _begin_with(self._heads.take(opening - 1), b'args":{')
        is_args &= self._marks.depth.take(opening - 1) == OWN
        lengths = np.diff(opening, prepend=0, append=len(self._heads))
        return np.repeat(np.append(False, is_args), lengths)

    def _spells(self, text: bytes, at: Ints) -> Flags:
        same = _begin_with(self._words[at], text[:8])
        return same & self._spells(text[8:], at + 8) if len(text) > 8 else same


def _begin_with(words: NDArray[np.uint64], text: bytes) -> Flags:
    mask = np.uint64((1 << 8 * len(text)) - 1)
    same: Flags = words & mask == np.uint64(int.from_bytes(text, "little"))
    return same


def _kept(rows: Ints, keep: Flags) -> Ints:
    return rows if keep.all() else rows.compress(keep)
