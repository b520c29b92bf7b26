"""A few whole steps of one job, as the arrays that matching, blame and replay work on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from stages.algorithms.arrays import Array, Flags, Ints, filled
from stages.model.tables.communication import IS_FUSED

SEND, RECEIVE, SEND_RECEIVE, ROOTED, SYMMETRIC = range(5)
_PATTERNS = {
    "send": SEND,
    "receive": RECEIVE,
    "send_receive": SEND_RECEIVE,
    # A rank can leave these before the others have come.
    **dict.fromkeys(("broadcast", "reduce", "gather", "scatter"), ROOTED),
}


def int_column(rows: pl.DataFrame, name: str) -> Array:
    """A column as int64, with -1 for null. Text becomes repeatable ids, in sort order."""
    values = rows[name]
    if values.dtype == pl.Categorical:
        names = values.unique().drop_nulls().sort().to_physical()
        values = values.to_physical().replace_strict(
            names, range(len(names)), default=None, return_dtype=pl.Int64
        )
    return filled(values.cast(pl.Int64), -1)


@dataclass(eq=False)
class StepBatch:
    """The ranks, rank steps and calls of a few steps of one job.

    `rank` has the rank number of each rank index. `rank_of_rank_step` and `step_of_rank_step` give
    each rank step's rank index and its step, counted from 0 in the batch. All other arrays have one
    entry per call; `start` and `end` are on the rank's own clock.
    """

    job_ranks: pl.DataFrame
    """One row per rank index, in order of rank."""
    memberships: pl.DataFrame
    rank_steps: pl.DataFrame
    """In order of rank index and step."""
    calls: pl.DataFrame
    """In order of rank step and start."""

    def __post_init__(self) -> None:
        self.rank_step: Ints = int_column(self.calls, "rank_step")
        self.rank_of_rank_step: Ints = int_column(self.rank_steps, "rank_index")
        self.step_of_rank_step: Ints = np.unique(
            int_column(self.rank_steps, "step"), return_inverse=True
        )[1]
        self.rank_index: Ints = self.rank_of_rank_step[self.rank_step]
        self.step: Ints = self.step_of_rank_step[self.rank_step]
        self.start: Ints = int_column(self.calls, "start_ns")
        self.duration: Ints = int_column(self.calls, "duration_ns")
        self.end: Ints = self.start + self.duration
        self.kind: Ints = int_column(self.calls, "kind")
        self.group: Ints = int_column(self.calls, "group")
        self.is_blocking: Flags = int_column(self.calls, "held_ns") > 0
        self.is_fused: Flags = self.calls.select(IS_FUSED).to_series().to_numpy()
        self.rank: Ints = int_column(self.job_ranks, "rank")

    @cached_property
    def pattern(self) -> Ints:
        """For each call: `SEND`, `RECEIVE`, `SEND_RECEIVE`, `ROOTED` or `SYMMETRIC`."""
        kinds = self.calls["kind"]
        patterns = np.full(len(kinds), SYMMETRIC, np.int8)
        for kind, pattern in _PATTERNS.items():
            patterns[(kinds == kind).fill_null(False).to_numpy()] = pattern
        return patterns.astype(np.int64)

    @cached_property
    def stated(self) -> pl.DataFrame:
        """For each call, its group's `size` and its rank's `position` in it, if the files say."""
        found = self.calls.select("group", rank_index=self.rank_index).join(
            self.memberships, on=["rank_index", "group"], how="left", maintain_order="left"
        )
        return found.select("size", "position")

    @cached_property
    def has_missing_ranks(self) -> bool:
        """Whether ranks of the job are missing."""
        seen = len(self.rank) if self.rank.min() < 0 else len(np.unique(self.rank))
        return bool(seen < max(self.rank.max() + 1, int_column(self.job_ranks, "least_size").max()))
