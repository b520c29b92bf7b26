"""A device's kernels in the order in which the host issued them, as numbers for their names."""

from functools import cached_property

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints, order_by
from stages.model.kernel_kinds import MATRIX_KINDS

COLUMNS = (
    *("device", "kernel_id", "step", "stream", "name", "op_type", "role", "kind"),
    *("start_ns", "duration_ns", "launch_ns", "input_shapes"),
)
"""The columns of `kernels` that a sequence needs."""


def issue_times(kernels: pl.DataFrame) -> pl.Series:
    """When each kernel of one device, in start order, was launched, as far as that can be told.

    The kernels of a replayed graph may have no launch. They were issued by the time they started,
    and before the launch of any kernel that ran after them.
    """
    launch, start = pl.col("launch_ns"), pl.col("start_ns")
    if not kernels["launch_ns"].has_nulls():
        return kernels["launch_ns"]
    if not kernels["launch_ns"].count():
        return kernels["start_ns"].forward_fill().fill_null(0)
    following = launch.backward_fill()
    ends_a_run = launch.is_null() & launch.shift(-1).is_not_null()
    was_queued = following < pl.when(ends_a_run).then(start).backward_fill()
    before = pl.coalesce(launch.forward_fill(), following - 1)
    guess = pl.when(was_queued).then(before).otherwise(start)
    # If launches are lacking only at the start of streams, they were made before the capture.
    is_leading = launch.forward_fill().is_null() & launch.is_not_null().any()
    lacking = kernels.select(is_leading.over("stream")).to_series()
    if lacking.sum() >= 0.9 * kernels["launch_ns"].null_count():
        guess = pl.when(lacking).then(pl.min_horizontal(start, launch.min() - 1)).otherwise(guess)
    return kernels.select(pl.coalesce(launch, guess).forward_fill().fill_null(0)).to_series()


class IssuedKernels:
    """A device's kernels in the order in which the host issued them.

    Unlike the start order, this does not depend on how streams race each other.

    A position is a kernel's place in that order. Each array has one entry per position.
    """

    rows: Ints
    """The kernel's row of `kernels`."""
    issued_ns: Ints
    symbols: Ints
    """Equal for kernels of the same name. Indexes into `names`."""
    names: pl.Series

    def __init__(self, kernels: pl.DataFrame) -> None:
        self.kernels = kernels
        issued = issue_times(kernels).to_numpy()
        self.rows = order_by(issued)
        self.issued_ns = issued[self.rows]
        # A collective's name has its running number.
        name = pl.when(pl.col("role") != "compute").then("op_type")
        labels = kernels.select(pl.coalesce(name, "name", "op_type").fill_null("")).to_series()
        # In order of appearance, since the codes of categories differ from run to run.
        distinct = labels.unique(maintain_order=True)
        codes = distinct.cat.physical().to_numpy()
        symbol_of_code = np.zeros(int(codes.max(initial=0)) + 1, np.int64)
        symbol_of_code[codes] = np.arange(len(codes))
        self.symbols = symbol_of_code[labels.cat.physical().to_numpy()][self.rows]
        self.names = distinct.cast(pl.String)

    def __len__(self) -> int:
        return len(self.rows)

    def by_row(self, values: Ints) -> Ints:
        """From an entry per position to an entry per row of `kernels`."""
        found = np.empty_like(values)
        found[self.rows] = values
        return found

    def where(self, test: pl.Expr) -> Flags:
        """Whether each kernel's row passes a test."""
        return self.kernels.select(test.fill_null(False)).to_series().to_numpy()[self.rows]

    def named(self, pattern: str, unless: str | None = None) -> Flags:
        """Whether each kernel's name, in lower case, has a pattern."""
        names = self.names.str.to_lowercase()
        found = names.str.contains(pattern)
        return (found & ~names.str.contains(unless) if unless else found).to_numpy()[self.symbols]

    @cached_property
    def matrix_positions(self) -> Ints:
        """Of the matmuls, convolutions and attention kernels: the work of a model itself."""
        return np.flatnonzero(self.where(pl.col("kind").is_in(MATRIX_KINDS)))

    @cached_property
    def has_launch(self) -> Flags:
        return self.where(pl.col("launch_ns").is_not_null())

    @cached_property
    def pauses_ns(self) -> Ints:
        """The time since the launch before; for want of launches, the device's idle time."""
        since_launch = np.diff(self.issued_ns, prepend=self.issued_ns[:1])
        if self.has_launch.all():
            return since_launch
        start = pl.col("start_ns")
        idle = start - (start + pl.col("duration_ns")).cum_max().shift()
        idle_ns = self.kernels.select(idle.fill_null(0).clip(0)).to_series().to_numpy()[self.rows]
        return np.where(self.has_launch & np.roll(self.has_launch, 1), since_launch, idle_ns)
