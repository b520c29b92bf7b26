"""Sorting, searching and rounding of long numpy columns. A row number of -1 means no row."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from operator import or_
from typing import Any, Literal, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.table import DataType, Table

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Array = NDArray[Any]
_Rows = TypeVar("_Rows", pl.DataFrame, pl.Series)

_MANY = 1 << 14


def count(flags: Flags) -> int:
    return int(np.count_nonzero(flags))


def is_sorted(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def order_by(*columns: Array) -> Ints:
    """The stable order of rows by signed integer columns, the first deciding.

    numpy sorts values with SIMD, several times faster than it sorts indices, so each pass
    packs as many bits of the key as fit above the row number, and sorts that.
    """
    if len(columns) == 1 and columns[0].itemsize <= 2:  # numpy sorts these by counting
        return np.argsort(columns[0], kind="stable")
    size = len(columns[0])
    rows = np.arange(size)
    while columns and is_sorted(columns[-1]):
        columns = columns[:-1]
    row_bits = size.bit_length()
    room = 63 - row_bits
    passes: list[Ints] = []
    used = room
    for column in reversed(columns):
        low = int(column.min())
        bits = (int(column.max()) - low).bit_length()
        for shift in range(0, bits, room):
            width = min(room, bits - shift)
            digit = np.subtract(column, low, dtype=np.int64)
            if bits > room:
                digit = (digit >> shift) & ((1 << width) - 1)
            if used + width > room:
                digit <<= row_bits
                passes.append(digit)
                used = 0
            else:
                digit <<= row_bits + used
                passes[-1] |= digit
            used += width
    order = rows
    for packed in passes:
        key = packed if order is rows else packed[order]
        key |= rows
        key.sort()
        key &= (1 << row_bits) - 1
        order = key if order is rows else order[key]
    return order


def sorted_by(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """`rows` in stable order of an integer column with no nulls. Not copied if already in order."""
    values = rows[name].to_numpy()
    return rows if is_sorted(values) else taken(rows, order_by(values))


def filtered(rows: pl.DataFrame, is_kept: pl.Series | Flags) -> pl.DataFrame:
    """`rows.filter(is_kept)`, with no query where the rows are few."""
    if len(is_kept) >= _MANY:
        return rows.filter(is_kept)
    flags = filled(is_kept, False) if isinstance(is_kept, pl.Series) else is_kept
    if not len(kept := np.flatnonzero(flags)):
        return rows.clear()
    return rows.clone() if len(kept) == len(flags) else taken(rows, kept)


def taken(rows: _Rows, numbers: Array) -> _Rows:
    """The rows of a frame or a column that have these numbers, with nulls for -1."""
    wanted = nullable(numbers)
    if isinstance(rows, pl.Series) or len(wanted) >= _MANY:
        return rows[wanted]
    # A frame would hand even a few rows to another thread.
    return pl.DataFrame([column[wanted] for column in rows.get_columns()])


def with_values(rows: pl.DataFrame, **columns: Array | pl.Series) -> pl.DataFrame:
    """`rows.with_columns(**columns)` for columns that are computed already, with no query."""
    rows, names = rows.clone(), rows.columns
    for name, values in columns.items():
        column = _named(name, values)
        if name in names:
            rows.replace_column(names.index(name), column)
        else:
            rows.hstack([column], in_place=True)
    return rows


def run_starts(*columns: Array) -> Flags:
    """Marks each row that differs from the one before it."""
    first = np.zeros(len(columns[0]), bool)
    first[:1] = True
    for column in columns:
        first[1:] |= column[1:] != column[:-1]
    return first


def distinct_in_runs(values: Array) -> Array:
    """`np.unique`, which is fast if most values repeat the one before."""
    return np.unique(values[run_starts(values)])


def distinct(values: Array) -> Array:
    """`np.unique` of integers, which starts more slowly."""
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]


def places(counts: Array) -> Ints:
    """Counts from 0 for each count in turn: [2, 3] gives [0, 1, 0, 1, 2]."""
    ends = np.cumsum(counts, dtype=np.int64)
    numbers = np.arange(ends[-1] if len(ends) else 0)
    numbers -= np.repeat(ends - counts, counts)
    return numbers


def occurrence(keys: Array) -> Ints:
    """How many earlier rows have the same key."""
    order = order_by(keys)
    starts = np.flatnonzero(run_starts(keys[order]))
    numbers = np.empty(len(keys), np.int64)
    numbers[order] = places(np.diff(starts, append=len(keys)))
    return numbers


def next_rows(*keys: Array) -> Ints:
    """For each row, the next one that has the same integer keys, or -1."""
    order = order_by(*keys)
    continues = ~run_starts(*(key[order] for key in keys))[1:]
    following = np.full(len(order), -1)
    following[order[:-1][continues]] = order[1:][continues]
    return following


def search(ordered: Array, keys: Array, side: Literal["left", "right"] = "left") -> Ints:
    """`np.searchsorted`. polars does it twice as fast, after a slower start."""
    if len(keys) < _MANY or ordered.dtype != keys.dtype:
        return np.searchsorted(ordered, keys, side)
    return pl.Series(ordered).search_sorted(pl.Series(keys), side).to_numpy().astype(np.int64)


def find(sorted_keys: Array, keys: Array) -> Ints:
    """For each key, the first row of `sorted_keys` that has it, or -1."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    rows = search(sorted_keys, keys)
    rows[sorted_keys.take(rows, mode="clip") != keys] = -1
    return rows


def first_from(keys: Array, times: Array, wanted_keys: Array, since: Array) -> Ints:
    """For each wanted key, the earliest row that has it and is not before `since`, or -1."""
    size = len(wanted_keys)
    every = np.concatenate([wanted_keys, keys])
    order = order_by(every, np.concatenate([since, times]))
    is_row = order >= size
    following = np.where(is_row, np.arange(len(order)), len(order))
    following = np.minimum.accumulate(following[::-1])[::-1]
    rows = np.empty(size, np.int64)
    rows[order[~is_row]] = np.append(order - size, -1)[following[~is_row]]
    rows[pick(keys, rows, 0) != wanted_keys] = -1
    return rows


class HashIndex:
    """A faster `find` for many unsorted 64-bit keys, on which a binary search is slow."""

    _FACTOR = np.uint64(0x9E3779B97F4A7C15)

    def __init__(self, sorted_keys: Array) -> None:
        bits = (16 * len(sorted_keys) + 1).bit_length()
        self._keys, self._shift = sorted_keys, np.uint64(64 - bits)
        self._rows = np.zeros(1 << bits, np.int32)
        self._rows[self._slots(sorted_keys)] = np.arange(len(sorted_keys))

    def find(self, keys: Array) -> Array:
        if not len(self._keys):
            return np.full(len(keys), -1)
        rows = self._rows.take(self._slots(keys))
        # A key that lost its slot to another, or is not there at all, gets the search.
        missed = np.flatnonzero(self._keys.take(rows) != keys)
        rows[missed] = find(self._keys, keys[missed])
        return rows

    def _slots(self, keys: Array) -> Array:
        slots: Array = keys * self._FACTOR
        slots >>= self._shift
        return slots.view(np.int64)


def filled(column: pl.Series, missing: int) -> Array:
    """The column's values, with `missing` for a null. Mostly it starts no query."""
    if column.has_nulls() and column.dtype in (pl.Int64, pl.Boolean) and len(column) < _MANY:
        # A null is not equal to itself.
        column = column.zip_with(column == column, _single(missing, column.dtype))
    # Filling also widens an unsigned type for a negative value.
    elif column.has_nulls() or (missing < 0 and column.dtype.is_unsigned_integer()):
        column = column.fill_null(missing)
    return column.to_numpy()


@lru_cache(64)
def _single(value: int, dtype: pl.DataType) -> pl.Series:
    return pl.Series([value], dtype=dtype, strict=False)


def is_known(column: pl.Series) -> Flags:
    """Marks the values that are not null, with no query where they are few."""
    if not column.has_nulls():
        return np.ones(len(column), bool)
    return (
        filled(column == column, False) if len(column) < _MANY else column.is_not_null().to_numpy()
    )


def repeated(value: object, size: int, dtype: DataType) -> pl.Series:
    """`pl.repeat`, with no query."""
    return pl.Series([value], dtype=dtype).new_from_index(0, size)


def nulls(size: int, dtype: DataType) -> pl.Series:
    return repeated(None, size, dtype)


def first_known(column: pl.Series, fallback: pl.Series) -> pl.Series:
    """`column.fill_null(fallback)` for columns of one type, with no query."""
    if not column.has_nulls() or fallback.null_count() == len(fallback):
        return column
    return column.zip_with(pl.Series(is_known(column)), fallback)


def is_one_of(column: pl.Series, *values: str | int) -> Flags:
    """Marks the values that are among these few, with no query. A null is not."""
    return filled(reduce(or_, (column == value for value in values)), False)


def pick(values: Array, rows: Array, missing: object) -> Array:
    """`values[rows]`, with `missing` where there is no row."""
    return np.append(values, np.array([missing], values.dtype)).take(rows)


def nullable(rows: Array) -> pl.Series:
    """Row numbers for a polars `gather`, with -1 as null, so that it gathers a null."""
    return pl.Series(rows).cast(pl.UInt32, strict=False)


@dataclass
class SpanIndex:
    """Finds the span around a time. Spans are sorted by begin, and those of a group do not nest."""

    groups: Array
    begins: Array
    ends: Array

    def holding(self, groups: Array, times: Array, closed: Literal["right", "both"]) -> Ints:
        """For each time, the row of its group's last span to begin, or -1 if that span has
        ended."""
        if not len(self.begins):
            return np.full(len(times), -1)
        rows = search(self.begins, times, "left" if closed == "right" else "right")
        rows -= 1
        # Mostly the latest of all is of the right group. Only the rest need a search by group.
        others = np.flatnonzero((self.groups[rows] != groups) & (rows >= 0))
        if len(others):
            distinct, order, keys = self._by_group
            group = find(distinct, groups[others])
            latest = order[np.searchsorted(keys, group * len(order) + rows[others], "right") - 1]
            found = (self.groups[latest] == groups[others]) & (latest <= rows[others])
            rows[others] = np.where(found, latest, -1)
        rows[self.ends[rows] < times] = -1
        return rows

    @cached_property
    def _by_group(self) -> tuple[Array, Ints, Ints]:
        order = order_by(self.groups)
        groups = self.groups[order]
        first = run_starts(groups)
        return groups[first], order, (np.cumsum(first) - 1) * len(order) + order


def span_holding(spans: pl.DataFrame, keys: Array, times: Array) -> Ints:
    """For each key and time, the row of the span that holds it, ends included, or -1.

    The columns of `spans` are a key, a begin and an end. Those of one key do not nest.
    """
    own_keys, begins, ends = (column.to_numpy() for column in spans)
    order = order_by(begins)
    index = SpanIndex(own_keys[order], begins[order], ends[order])
    return pick(order, index.holding(keys, times, "both"), -1)


def scaled_round(values: Floats, scale: int) -> Floats:
    """`values * scale` to whole numbers, rounding the exact product as printf does.

    0.4875 is a little under that as a double, so it gives 487 though the double product is 487.5.
    """
    product = values * scale
    rounded = np.rint(product)
    product -= rounded
    ties = np.flatnonzero(np.abs(product, out=product) == 0.5)
    tied = values[ties]
    # Dekker's split: both halves multiply exactly, which shows the side that the product is on.
    spread = tied * (2**27 + 1)
    high = spread - (spread - tied)
    error = (high * scale - tied * scale) + (tied - high) * scale
    rounded[ties] = np.rint(tied * scale + np.sign(error) / 4)
    return rounded


def frame_of(
    table: Table, columns: Mapping[str, Array | pl.Series], **constants: object
) -> pl.DataFrame:
    """Every column of `table`, from arrays of one length and from constants."""
    size = len(next(iter(columns.values())))
    series = []
    for name, dtype in table.schema.items():
        if name in columns:
            one = _named(name, columns[name])
            series.append(one if one.dtype == dtype else one.cast(dtype))
        else:
            series.append(repeated(constants[name], size, dtype).alias(name))
    return series[0].to_frame().hstack(series[1:])  # the constructor takes ten times as long


def _named(name: str, values: Array | pl.Series) -> pl.Series:
    return values.alias(name) if isinstance(values, pl.Series) else pl.Series(name, values)
