"""Turns a column of numbers, such as hashes or enum values, into their names."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from pipeline.run_cache import cached_for_run
from pipeline.table import TEXT
from stages.algorithms.arrays import (
    Array,
    HashIndex,
    Ints,
    distinct,
    find,
    nullable,
    run_starts,
    taken,
)

_FEW_KEYS = 4096
"""An index pays for its making only on more keys."""
_ENUM_LIMIT = 1 << 15
"""Numbers below this are looked up by their place in an array, with no hash."""


@dataclass(frozen=True)
class NameLookup:
    """Names by 64-bit number. A number with no name is named by its decimal, as the vendor does."""

    keys: Array
    names: pl.Series

    @classmethod
    def of_pairs(cls, pairs: pl.DataFrame) -> "NameLookup":
        """From the columns `key` and `name`. Of several rows with one key, the last counts."""
        keys = pairs["key"].to_numpy()
        order = np.argsort(keys, kind="stable")
        last = order[np.roll(run_starts(keys[order]), -1)]
        return cls(keys[last], taken(pairs["name"], last).cast(TEXT))

    @staticmethod
    def of_enum(names: Mapping[int, str]) -> "NameLookup":
        return _of_enum(tuple(sorted(names.items())))

    def get(self, keys: Array) -> pl.Series:
        """Null for a number with no name."""
        return self.names[nullable(self._rows(keys))]

    def of(self, keys: Array, shown: Array | None = None) -> pl.Series:
        """The name of each key. A key with no name is printed as a number: its own, or `shown`."""
        return self.look_up(keys, shown)[0]

    def look_up(self, keys: Array, shown: Array | None = None) -> tuple[pl.Series, Ints]:
        """The names as `of` gives them, and the rows that have none."""
        names, rows = self.names, self._rows(keys)
        if len(missing := np.flatnonzero(rows < 0)):
            unnamed = (keys if shown is None else shown)[missing]
            numbers = distinct(unnamed)
            rows[missing] = len(names) + np.searchsorted(numbers, unnamed)
            names = pl.concat([names, pl.Series(numbers).cast(pl.String).cast(TEXT)], rechunk=True)
        return names[pl.Series(rows.astype(np.uint32))], missing

    def _rows(self, keys: Array) -> Array:
        if len(keys) <= _FEW_KEYS:
            return find(self.keys, keys.astype(np.uint64, copy=False))
        if np.can_cast(keys.dtype, np.uint32) and self.keys.max(initial=0) < _ENUM_LIMIT:
            return self._row_by_number.take(keys, mode="clip")
        return self._index.find(keys.astype(np.uint64, copy=False))

    @cached_property
    def _row_by_number(self) -> Array:
        """The row of each number up to the first that is past all keys."""
        rows = np.full(self.keys.max(initial=0) + 2, -1, np.int32)
        rows[self.keys] = np.arange(len(self.keys))
        return rows

    @cached_property
    def _index(self) -> HashIndex:
        return HashIndex(self.keys)


@cached_for_run
def _of_enum(pairs: tuple[tuple[int, str], ...]) -> NameLookup:
    keys = np.array([number for number, _ in pairs], np.uint64)
    return NameLookup(keys, pl.Series([name for _, name in pairs], dtype=TEXT))
