"""A device's kernels as a sequence of op types, in which the layers are looked for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints, places
from stages.algorithms.intervals import IS_TIMED, bounds
from stages.algorithms.text_columns import each_distinct
from stages.analyze.device_kernels import IS_COUNTED
from stages.model.kernel_kinds import MATRIX_KINDS

BACKWARD = r"(^|[^o])grad|bwd|backward|backprop|bprop|cutlassb"
"""Found in the lower-case op type of a kernel that computes a gradient. Winograd is none."""

_COLUMNS = (
    *("kernel_id", "step", "stream", "op_id", "name", "op_type", "kind", "role"),
    *("start_ns", "duration_ns"),
)
_NO_STEP = np.iinfo(np.int64).min


class Runs(NamedTuple):
    """Runs of a repeated block, in order. Each array has one entry per run."""

    firsts: Ints
    """The place of its first kernel in the sequence."""
    stops: Ints
    """The place after its last."""
    begins_pass: Flags
    is_backward: Flags

    @classmethod
    def none(cls) -> "Runs":
        return cls(*np.zeros((2, 0), np.int64), *np.zeros((2, 0), bool))

    @classmethod
    def joined(cls, parts: Sequence["Runs"]) -> "Runs":
        """The parts one after the other, which need not be in order."""
        return cls(*map(np.concatenate, zip(cls.none(), *parts, strict=True)))

    @property
    def pass_ids(self) -> Ints:
        return np.cumsum(self.begins_pass) - 1

    def take(self, rows: Ints | Flags) -> "Runs":
        """These runs. If a pass loses its first run, its next one begins it."""
        begins_pass = np.diff(self.pass_ids[rows], prepend=-1) != 0
        return Runs(self.firsts[rows], self.stops[rows], begins_pass, self.is_backward[rows])

    def overlap(self, others: "Runs") -> Flags:
        """For each run, whether it shares a kernel with one of `others`."""
        begun = np.searchsorted(others.firsts, self.stops)
        return begun > np.searchsorted(others.stops, self.firsts, side="right")


def counted_kernels(kernels: pl.DataFrame) -> pl.DataFrame:
    """The compute kernels and collectives that have times, in start order."""
    return kernels[list(_COLUMNS)].filter(IS_COUNTED, IS_TIMED)


def type_codes(kernels: pl.DataFrame) -> tuple[Ints, pl.Series]:
    """A number for each kernel's op type, and the types that the numbers stand for, sorted."""
    labels = kernels["op_type"]
    if labels.has_nulls():
        labels = labels.fill_null("")
    distinct = labels.unique()
    distinct = distinct.gather(distinct.cast(pl.String).arg_sort())
    physical = distinct.to_physical().to_numpy()
    numbers = np.zeros(physical.max(initial=0) + 1, np.int64)
    numbers[physical] = np.arange(len(physical))
    return numbers[labels.to_physical().to_numpy()], distinct.cast(pl.String)


def _holds(types: pl.Series, pattern: str, unless: str | None) -> pl.Series:
    types = types.str.to_lowercase()
    found = types.str.contains(pattern)
    return found & ~types.str.contains(unless) if unless else found


def random_weights(count: int) -> Ints:
    """The same large numbers on every call. Sums of them tell collections apart."""
    return np.random.default_rng(0).integers(1, np.iinfo(np.int64).max, count)


class OpTypeSequence:
    """The compute kernels of the streams that multiply matrices, in start order.

    Collectives and the kernels of other streams start at any point of a layer, so they would hide
    its repetition. Several streams do stay, since a replayed graph may give each piece its own.
    """

    def __init__(self, counted: pl.DataFrame) -> None:
        self.counted = counted
        is_matrix = counted["kind"].is_in(MATRIX_KINDS).fill_null(False)
        streams = counted["stream"].fill_null(-1)
        is_kept = streams.is_in(streams.filter(is_matrix).unique().implode())
        is_kept &= counted["role"].ne_missing("collective")
        self.rows: Ints = np.flatnonzero(is_kept.to_numpy())
        """For each kernel of the sequence, its row of `counted`."""
        self.counted_codes, self._types = type_codes(counted)
        self.codes = self.counted_codes[self.rows]
        self.type_count = len(self._types)
        self.is_matrix: Flags = is_matrix.to_numpy()[self.rows]
        self.steps: Ints = counted["step"].fill_null(_NO_STEP).to_numpy()[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def of_kind(self, kind: str) -> Flags:
        return self.counted["kind"].eq_missing(kind).to_numpy()[self.rows]

    def types_matching(self, pattern: str, unless: str | None = None) -> Flags:
        """For each type code, whether the lower-case op type holds `pattern` and not `unless`."""
        return each_distinct(self._types, _holds, pattern, unless).to_numpy()

    def where(self, pattern: str, unless: str | None = None) -> Ints:
        """The places of the kernels of those types."""
        is_match = self.types_matching(pattern, unless)
        return np.flatnonzero(is_match[self.codes] if is_match.any() else [])

    def blocking_exchanges(self) -> Ints:
        """The places before which the sequence stood still for a whole send or receive."""
        is_exchange = self.types_matching("send|recv|receive")[self.counted_codes]
        rows = np.flatnonzero(is_exchange)
        if not len(rows):
            return rows
        starts, ends = bounds(self.counted)
        following = np.searchsorted(self.rows, rows)
        return following[np.searchsorted(starts[self.rows], ends[rows]) <= following]

    def agreement(self, these: Ints, those: Ints, limits: Ints, direction: int) -> Ints:
        """For each pair of places, for how many kernels the types after them are the same.

        With a `direction` of -1, the types before them. No more than `limits` are compared, and
        none of another step.
        """
        pairs, offsets = np.repeat(np.arange(len(limits)), limits), places(limits)
        left, right = (start[pairs] + direction * (offsets + 1) for start in (these, those))
        differs = (np.minimum(left, right) < 0) | (np.maximum(left, right) >= len(self))
        differs |= self.codes.take(left, mode="clip") != self.codes.take(right, mode="clip")
        differs |= self.steps.take(left, mode="clip") != self.steps[those][pairs]
        lengths = limits.copy()
        np.minimum.at(lengths, pairs[differs], offsets[differs])
        return lengths


def count_between(sorted_places: Ints, firsts: Ints, stops: Ints) -> Ints:
    """How many of the places lie in each range."""
    return np.searchsorted(sorted_places, stops) - np.searchsorted(sorted_places, firsts)
