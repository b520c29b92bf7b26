"""A device's kernels as a sequence of op types, in which the layers are looked for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from pipeline.run_cache import cached_for_run
from stages.algorithms.arrays import Flags, Ints, filled, is_one_of, places, taken
from stages.algorithms.intervals import bounds
from stages.algorithms.text_columns import category_codes
from stages.analyze.device_kernels import timed_and_counted
from stages.model.kernel_kinds import MATRIX_KINDS

KERNEL_COLUMNS = (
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
    return timed_and_counted(kernels[list(KERNEL_COLUMNS)])


def type_codes(kernels: pl.DataFrame) -> tuple[Ints, tuple[str, ...]]:
    """A number for each kernel's op type, and the types that the numbers stand for, sorted."""
    labels = kernels["op_type"]
    if labels.has_nulls():
        labels = labels.fill_null("")
    codes = category_codes(labels)
    row_of_code = np.full(codes.max(initial=0) + 1, -1)
    row_of_code[codes] = np.arange(len(codes))
    present = np.flatnonzero(row_of_code >= 0)
    types = taken(labels, row_of_code[present]).to_list()
    order = sorted(range(len(types)), key=types.__getitem__)
    numbers = np.zeros(len(row_of_code), np.int64)
    numbers[present[order]] = np.arange(len(types))
    return numbers[codes], tuple(types[place] for place in order)


@cached_for_run
def _holding(types: tuple[str, ...], pattern: str, unless: str | None) -> Flags:
    lower = pl.Series(types, dtype=pl.String).str.to_lowercase()
    found = lower.str.contains(pattern)
    return (found & ~lower.str.contains(unless) if unless else found).to_numpy()


@cached_for_run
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
        is_matrix, streams = (
            is_one_of(counted["kind"], *MATRIX_KINDS),
            filled(counted["stream"], -1),
        )
        is_kept = np.isin(streams, streams[is_matrix]) & ~is_one_of(counted["role"], "collective")
        self.rows: Ints = np.flatnonzero(is_kept)
        """For each kernel of the sequence, its row of `counted`."""
        self.counted_codes, self._types = type_codes(counted)
        self.codes = self.counted_codes[self.rows]
        self.type_count = len(self._types)
        self.is_matrix: Flags = is_matrix[self.rows]
        self.steps: Ints = filled(counted["step"], _NO_STEP)[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def of_kind(self, kind: str) -> Flags:
        return is_one_of(self.counted["kind"], kind)[self.rows]

    def types_matching(self, pattern: str, unless: str | None = None) -> Flags:
        """For each type code, whether the lower-case op type holds `pattern` and not `unless`."""
        return _holding(self._types, pattern, unless)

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
