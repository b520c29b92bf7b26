"""Turns a column of numbers, such as hashes or enum values, into their names."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import Array, HashIndex, Ints, find, nullable


@dataclass(frozen=True)
class NameLookup:
    """Names by 64-bit number. A number with no name is named by its decimal, as the vendor does."""

    keys: Array
    names: pl.Series

    @classmethod
    def of_pairs(cls, pairs: pl.DataFrame) -> "NameLookup":
        pairs = pairs.unique("key", keep="last").sort("key")
        return cls(pairs["key"].to_numpy(), pairs["name"].cast(TEXT))

    @classmethod
    def of_enum(cls, names: Mapping[int, str]) -> "NameLookup":
        numbers = sorted(names)
        return cls(np.array(numbers, np.uint64), pl.Series([names[n] for n in numbers], dtype=TEXT))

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
            numbers = pl.Series(unnamed).unique().sort()
            rows[missing] = len(names) + np.searchsorted(numbers.to_numpy(), unnamed)
            names = pl.concat([names, numbers.cast(pl.String).cast(TEXT)], rechunk=True)
        return names[pl.Series(rows.astype(np.uint32))], missing

    def _rows(self, keys: Array) -> Array:
        keys = keys.astype(np.uint64, copy=False)
        # The index pays for its making only on many keys.
        return self._index.find(keys) if len(keys) > 4096 else find(self.keys, keys)

    @cached_property
    def _index(self) -> HashIndex:
        return HashIndex(self.keys)
