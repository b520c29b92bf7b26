"""Some whole steps of one job, as the columns that matching, blame and replay work on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from stages.algorithms.arrays import Array, Flags, Ints

SEND, RECEIVE, SEND_RECEIVE, ROOTED, SYMMETRIC = range(5)
_WAYS = {
    "send": SEND,
    "receive": RECEIVE,
    "send_receive": SEND_RECEIVE,
    # A rank can leave these before the others have come.
    **dict.fromkeys(("broadcast", "reduce", "gather", "scatter"), ROOTED),
}


def column(rows: pl.DataFrame, name: str) -> Array:
    """Whole numbers, with -1 for null. Text is numbered in its order, so that it is repeatable."""
    values = rows[name]
    if values.dtype == pl.Categorical:
        names = values.unique().drop_nulls().sort().to_physical()
        values = values.to_physical().replace_strict(
            names, range(len(names)), default=None, return_dtype=pl.Int64
        )
    return values.cast(pl.Int64).fill_null(-1).to_numpy()


@dataclass(eq=False)
class Batch:
    """An op is one rank's part in a collective, a send or a receive."""

    members: pl.DataFrame
    """In order of rank. `member` below is a row of this."""
    memberships: pl.DataFrame
    lanes: pl.DataFrame
    """In order of member and step."""
    ops: pl.DataFrame
    """In order of lane and start."""

    def __post_init__(self) -> None:
        self.lane: Ints = column(self.ops, "lane")
        self.lane_member: Ints = column(self.lanes, "member")
        self.lane_step: Ints = np.unique(column(self.lanes, "step"), return_inverse=True)[1]
        self.member: Ints = self.lane_member[self.lane]
        self.step: Ints = self.lane_step[self.lane]
        self.start: Ints = column(self.ops, "start_ns")
        self.duration: Ints = column(self.ops, "duration_ns")
        self.end: Ints = self.start + self.duration
        self.kind: Ints = column(self.ops, "kind")
        self.group: Ints = column(self.ops, "group")
        self.holds: Flags = column(self.ops, "held_ns") > 0
        self.rank: Ints = column(self.members, "rank")

    @cached_property
    def way(self) -> Ints:
        kinds = self.ops["kind"]
        ways = np.full(len(kinds), SYMMETRIC, np.int8)
        for kind, way in _WAYS.items():
            ways[(kinds == kind).fill_null(False).to_numpy()] = way
        return ways.astype(np.int64)

    @cached_property
    def stated(self) -> pl.DataFrame:
        """For each op, the `size` of its group and its rank's `position` in it, where stated."""
        found = self.ops.select("group", member=self.member).join(
            self.memberships, on=["member", "group"], how="left", maintain_order="left"
        )
        return found.select("size", "position")

    @cached_property
    def has_gaps(self) -> bool:
        """Whether ranks of the job are missing."""
        seen = len(self.rank) if self.rank.min() < 0 else len(np.unique(self.rank))
        return bool(seen < max(self.rank.max() + 1, column(self.members, "least_size").max()))
