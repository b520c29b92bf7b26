"""What the readers of torch_npu's own records share in making `host_ops` and `steps`."""

from collections.abc import Callable, Sequence

import polars as pl

from pipeline.table import TEXT
from stages.tables.host import HOST_OPS, STEPS

_STEP_NAME = r"ProfilerStep#([0-9]{1,18})$"
MODULE_PREFIX = "nn.Module: "


def each_distinct(texts: pl.Series, change: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`change` of a column of repeated text, computed on its distinct values as strings."""
    old = texts.unique().drop_nulls()
    new = change(old.cast(pl.String))
    new = new.cast(TEXT) if new.dtype == pl.String else new
    pairs = pl.DataFrame({"old": old, "new": new})
    return texts.to_frame("old").join(pairs, "old", "left", maintain_order="left")["new"]


def step_numbers(names: pl.Series) -> pl.Series:
    """The number of each `ProfilerStep#N`, and null for any other name."""
    return each_distinct(names, lambda name: name.str.extract(_STEP_NAME).cast(pl.Int64))


def kind_of_op(names: pl.Series) -> pl.Expr:
    is_step = step_numbers(names).is_not_null()
    return pl.when(is_step).then(pl.lit("step", TEXT)).otherwise(pl.lit("op", TEXT))


def frames_as_lines(stacks: pl.Series) -> pl.Series:
    return each_distinct(stacks, lambda stack: stack.str.replace_all(r";\s*", "\n"))


def in_start_order(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """`host_ops` with ids. Of ops with equal times, the earlier row is the outer one."""
    ops = pl.concat([HOST_OPS.empty(), *map(HOST_OPS.conform, parts)])
    ops = ops.sort("start_ns", "duration_ns", descending=[False, True], maintain_order=True)
    return ops.with_columns(op_id=pl.int_range(pl.len(), dtype=pl.Int64))


def profiler_steps(ops: pl.DataFrame) -> pl.DataFrame:
    """`steps` from the ops that mark one."""
    marks = ops.filter(pl.col("kind") == "step")
    steps = marks.with_columns(step=step_numbers(marks["name"]), marked_on=pl.lit("host"))
    return STEPS.conform(steps.unique("step", keep="first", maintain_order=True))
