"""Reads chosen members (a key and its value) of many events as columns, without parsing the rest.

A mark is a comma or a bracket outside any string. In compact JSON, a member starts right after a
mark and ends at the next mark of its depth, so numpy can find it and polars can convert it.
`scripts/bench json_index` measures this against the JSON parsers of msgspec, polars and pyarrow.
"""

from collections.abc import Mapping
from functools import cached_property

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.table import TEXT, DataType
from stages.algorithms.arrays import Flags, Ints, count
from stages.formats.trace_json.punctuation import BACKSLASH, COMMA, CURLY, OPEN, QUOTE, find_marks
from stages.formats.trace_json.string_views import PADDING, texts_at

Fields = Mapping[str, tuple[str, DataType]]
"""From a column's name to its JSON key and its type. A numeric column takes numbers in quotes too,
and is null for anything else. A text column takes any value, and keeps a list as JSON."""

OWN, ARGS = 2, 3
"""The depth of an event's own members, and of those of its `args`."""


class MemberIndex:
    """Where the members are in one array of events from `compact`. Events are numbered from 0."""

    def __init__(self, text: bytes) -> None:
        self._text = text = text + PADDING
        self._data = np.frombuffer(text, np.uint8)
        self._words = np.ndarray((len(text) - 7,), "<u8", text, strides=(1,))
        self._marks = marks = find_marks(self._data)
        # For each mark, the 8 bytes that start 2 bytes after it: a key's start, if one follows.
        self._heads = self._words[2:][marks.at]
        self._initials = self._heads.astype(np.uint16)
        self._found: dict[tuple[str, int], Ints] = {}

        self._starts = np.flatnonzero((marks.characters == OPEN) & (marks.depth == OWN))
        self.events = len(self._starts)
        self.depth = int(marks.depth.max()) - 1
        elements = count((marks.characters == COMMA) & (marks.depth == 1)) + (text[1] != ord("]"))
        self.non_objects = elements - self.events

    def has(self, key: str, depth: int, events: Ints) -> Flags:
        return self._marks_before(key, depth).take(events) >= 0

    def read(self, fields: Fields, depth: int, events: Ints) -> list[pl.Series]:
        """A column for each field, with a row for each event number. `depth` is OWN or ARGS."""
        return [
            self._column(key, dtype, depth, events).rename(name)
            for name, (key, dtype) in fields.items()
        ]

    def _column(self, key: str, dtype: DataType, depth: int, events: Ints) -> pl.Series:
        marks = self._marks_before(key, depth).take(events) if len(events) else events
        if marks.max(initial=-1) < 0:
            return pl.Series(dtype=dtype).clear(len(events))
        if dtype == TEXT and (letters := self._letters(marks, len(key))) is not None:
            return letters
        texts = self._values(marks, len(key), depth)
        if dtype in (pl.String, TEXT):
            return texts.cast(dtype)
        numbers = texts.cast(dtype, strict=False)
        if numbers.null_count() == texts.null_count():
            return numbers
        return numbers.fill_null(texts.cast(pl.Float64, strict=False).cast(dtype, strict=False))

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

    def _letters(self, marks: Ints, key_length: int) -> pl.Series | None:
        """The values, if each is one letter after a short key, as in `ph":"X"`: a head holds it."""
        if key_length > 2 or marks.min() < 0:
            return None
        heads = self._heads.take(marks).view(np.uint8).reshape(-1, 8)
        before, codes, after = heads.T[key_length + 2 : key_length + 5]
        if not ((before == QUOTE) & (after == QUOTE) & (codes != BACKSLASH)).all():
            return None
        present = np.bincount(codes) > 0
        letters = [chr(code) if is_present else None for code, is_present in enumerate(present)]
        return pl.Series(letters, dtype=TEXT).gather(codes)

    def _values(self, marks: Ints, key_length: int, depth: int) -> pl.Series:
        """The value of the member after each of these marks, without quotes. Null for mark -1."""
        at, following = self._marks.at, marks + 1
        start = at.take(marks) + (key_length + 4)
        first = self._data.take(start)
        is_known = (marks >= 0) & (first != ord("n"))  # no value but `null` begins so
        if (is_nested := (first | CURLY == OPEN) & is_known).any():
            closing = np.flatnonzero((self._marks.depth == depth) & (self._marks.change < 0))
            following[is_nested] = closing[np.searchsorted(closing, following[is_nested])] + 1
        is_quoted = first == QUOTE
        start += is_quoted
        return texts_at(self._text, start, at.take(following) - is_quoted - start, is_known)


def _begin_with(words: NDArray[np.uint64], text: bytes) -> Flags:
    mask = np.uint64((1 << 8 * len(text)) - 1)
    same: Flags = words & mask == np.uint64(int.from_bytes(text, "little"))
    return same


def _kept(rows: Ints, keep: Flags) -> Ints:
    return rows if keep.all() else rows.compress(keep)


def unescaped(rows: pl.DataFrame) -> pl.DataFrame:
    """Decode the JSON escapes that `MemberIndex` leaves in text, once for each distinct text."""
    columns = (column for column in rows if column.dtype == TEXT and column.count())
    return rows.with_columns(map(_unescaped, columns))


def _unescaped(texts: pl.Series) -> pl.Series:
    distinct = texts.unique().cast(pl.String)
    if (escaped := distinct.filter(distinct.str.contains("\\", literal=True))).is_empty():
        return texts
    return texts.replace(escaped.cast(TEXT), pl.Series(map(_string, escaped), dtype=TEXT))


def _string(escaped: str) -> str:
    try:
        return msgspec.json.decode(f'"{escaped}"', type=str)
    except msgspec.DecodeError:  # it is an array or an object, and stays JSON
        return escaped
