"""Reads chosen members of a chunk's events as columns.

`scripts/bench json_index` measures this against the JSON parsers of msgspec, polars and pyarrow.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl

from pipeline.table import TEXT, DataType
from stages.algorithms.arrays import Flags, Ints
from stages.formats.trace_json.member_index import MemberIndex, Values
from stages.formats.trace_json.punctuation import SPACE, within_strings
from stages.formats.trace_json.repair import compact
from stages.formats.trace_json.string_views import PADDING, texts_at
from stages.formats.trace_json.templates import find_templates

Fields = Mapping[str, tuple[str, DataType]]
"""From a column's name to its JSON key and its type. A numeric column takes numbers in quotes too,
and is null for anything else. A text column takes any value, and keeps a list as compact JSON.
A key has no digits, since the events of one template may differ in those."""

_MOST_SAMPLED = 0.5
"""If the samples are a larger share of the text, it is faster to index all of it."""


@dataclass(frozen=True)
class Chunk:
    """Valid events, numbered from 0. Each has its members where its sample has them."""

    text: bytes
    starts: Ints
    """For each event, its offset in `text`."""
    sample_of: Ints
    """For each event, the number of its sample."""
    samples: MemberIndex
    """It has the samples in compact form."""
    spaces: Ints
    """For each byte of white space that the compact form leaves out, its offset in that form."""

    @classmethod
    def of_compact(cls, array: bytes) -> "Chunk":
        """From the result of `compact`. Each event is its own sample."""
        index = MemberIndex(array)
        return cls(index.text, index.offsets, np.arange(index.events), index, np.zeros(0, np.int64))

    @classmethod
    def if_valid(cls, events: bytes | memoryview) -> "Chunk | None":
        """From events with commas between them, or None if they are not valid JSON."""
        text = b"".join((PADDING, events, PADDING))
        found = find_templates(text)
        if len(found.samples) <= _MOST_SAMPLED * len(events) and (array := compact(found.samples)):
            index = MemberIndex(array)
            chunk = cls(text, found.starts, found.sample_of, index, _spaces(found.samples))
            starts = chunk._with_spaces(index.offsets) - len(b"[")
            if not index.non_objects and np.array_equal(starts, found.sample_starts):
                return chunk
        # Few events are alike, the text is damaged, or something in it only looks like an event.
        return cls.of_compact(array) if (array := compact(events)) else None

    @property
    def events(self) -> int:
        return len(self.starts)

    def has(self, key: str, depth: int, events: Ints) -> Flags:
        return self.samples.has(key, depth, self.sample_of.take(events))

    def read(self, fields: Fields, depth: int, events: Ints) -> list[pl.Series]:
        """A column for each field, with a row for each event number. `depth` is OWN or ARGS."""
        if not len(events):
            return [pl.Series(name, dtype=dtype) for name, (_, dtype) in fields.items()]
        samples, places = _distinct(self.sample_of.take(events), self.samples.events)
        starts = self.starts.take(events)
        origins = self._with_spaces(self.samples.offsets.take(samples))
        columns = []
        for name, (key, dtype) in fields.items():
            if (values := self.samples.values(key, depth, samples)) is None:
                column = pl.Series(dtype=dtype).clear(len(events))
            elif dtype == TEXT and (shared := self._shared_texts(values)) is not None:
                column = shared.gather(places)
            else:
                column = _converted(self._texts(values, origins, places, starts), dtype)
            columns.append(column.rename(name))
        return columns

    def _shared_texts(self, values: Values) -> pl.Series | None:
        """The samples' values, if they have no digits and so are those of all their events."""
        starts = values.starts + values.is_quoted
        lengths = values.ends - values.is_quoted - starts
        texts = texts_at(self.samples.text, starts, lengths, values.is_known)
        return None if texts.str.contains("[0-9]").any() else texts.cast(TEXT)

    def _texts(self, values: Values, origins: Ints, places: Ints, starts: Ints) -> pl.Series:
        """The values, without quotes, of the events at `starts`.

        `values` and `origins`, where an event starts, are the samples'. `places` picks an event's.
        """
        first = self._with_spaces(values.starts) + values.is_quoted
        last = self._with_spaces(values.ends - 1) - values.is_quoted
        offsets, lengths = (first - origins) * values.is_known, last + 1 - first
        is_known = None if values.is_known.all() else values.is_known.take(places)
        texts = texts_at(self.text, starts + offsets.take(places), lengths.take(places), is_known)
        if values.is_nested.any():
            rows = np.flatnonzero(values.is_nested.take(places))
            texts = texts.scatter(rows, _without_spaces(texts.gather(rows)))
        return texts

    def _with_spaces(self, offsets: Ints) -> Ints:
        """Where these bytes of the compact samples were before the white space was removed."""
        moved: Ints = offsets + np.searchsorted(self.spaces, offsets, "right")
        return moved


def _spaces(events: bytes) -> Ints:
    data = np.frombuffer(events, np.uint8)
    at = np.flatnonzero((data <= SPACE) & ~within_strings(data))
    return at - np.arange(len(at)) + len(b"[")


def _distinct(numbers: Ints, limit: int) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, for numbers below a small limit."""
    is_present = np.zeros(limit, bool)
    is_present[numbers] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1).take(numbers)


def _without_spaces(nested: pl.Series) -> pl.Series:
    distinct = nested.unique()
    compacted = [msgspec.json.format(text, indent=-1) for text in distinct.to_list()]
    return nested.replace_strict(distinct, pl.Series(compacted))


def _converted(texts: pl.Series, dtype: DataType) -> pl.Series:
    if dtype in (pl.String, TEXT):
        return texts.cast(dtype)
    numbers = texts.cast(dtype, strict=False)
    if numbers.null_count() == texts.null_count():
        return numbers
    return numbers.fill_null(texts.cast(pl.Float64, strict=False).cast(dtype, strict=False))


def unescaped(rows: pl.DataFrame) -> pl.DataFrame:
    """Decode the JSON escapes that `Chunk` leaves in text, once for each distinct text."""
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
