"""Helpers for making `host_ops` and `steps`, shared by the readers of torch_npu's records."""

import numpy as np
import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import Ints, filled, filtered
from stages.algorithms.text_columns import each_distinct
from stages.model.tables.host import STEPS

_STEP_NAME = r"ProfilerStep#([0-9]{1,18})$"
MODULE_PREFIX = "nn.Module: "

AUTOGRAD = {
    "sequence": pl.when(pl.col("sequence") >= 0).then("sequence"),
    "is_backward": pl.col("forward_thread").fill_null(0) != 0,
}
"""From PyTorch's sequence number, which is negative for none, and its forward thread id."""


def sequence_owners(ops: pl.DataFrame, is_backward: bool) -> tuple[Ints, Ints]:
    """autograd's sequence numbers in rising order, and the row of each one's op in that direction.

    Ops that need no gradient carry the next number too. The last op with a number owns it.
    """
    sequences = filled(ops["sequence"], -1)
    is_candidate = (sequences >= 0) & (filled(ops["is_backward"], False) == is_backward)
    rows = np.flatnonzero(is_candidate)[::-1]
    numbers, latest = np.unique(sequences[rows], return_index=True)
    return numbers, rows[latest]


def step_numbers(names: pl.Series) -> pl.Series:
    """The number of each `ProfilerStep#N`, and null for any other name."""
    return each_distinct(names, lambda name: name.str.extract(_STEP_NAME).cast(pl.Int64))


def kind_of_op(names: pl.Series) -> pl.Expr:
    is_step = pl.lit(step_numbers(names)).is_not_null()
    return pl.when(is_step).then(pl.lit("step", TEXT)).otherwise(pl.lit("op", TEXT))


def frames_as_lines(stacks: pl.Series) -> pl.Series:
    return each_distinct(stacks, lambda stack: stack.str.replace_all(r";\s*", "\n"))


def profiler_steps(ops: pl.DataFrame) -> pl.DataFrame:
    """The table `steps`, from the host ops named `ProfilerStep#N`."""
    marks = filtered(ops, ops["kind"] == "step")
    steps = marks.with_columns(step=step_numbers(marks["name"]), marked_on=pl.lit("host", TEXT))
    return STEPS.conform(steps.unique("step", keep="first", maintain_order=True))
