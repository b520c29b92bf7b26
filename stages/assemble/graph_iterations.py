"""The iterations that a device's step marks show, as the vendor's step trace has them."""

import polars as pl

from stages.model.steps import STEP_END, STEP_START

_GRAPH_START, _GRAPH_END, _FORWARD_START, _BACKWARD_END, _ITERATION_END = range(5)
_ALL_REDUCE_MARKS = (10_000, 19_999)
"""An even one opens an all-reduce, and the next on its stream closes it."""

_GRAPH = ("device", "model_id")
ITERATION = (*_GRAPH, "iteration")
_MARK, _TIME = pl.col("mark"), pl.col("time_ns")


def iterations(marks: pl.DataFrame) -> pl.DataFrame:
    """A row for each forward pass of a graph, and for each pair of step marks, by their end.

    `input_wait_ns` is the time from the latest earlier end to the start of the forward pass.
    """
    parts = [_marked_steps(marks)]
    if (marks["mark"] == _FORWARD_START).any():
        inside = _in_iterations(marks, _MARK.is_in([_FORWARD_START, _BACKWARD_END]))
        is_forward = _MARK == _FORWARD_START
        passes = (
            inside.with_columns(number=is_forward.cum_sum().over(ITERATION))
            .filter(pl.col("number") > 0)
            .group_by(*ITERATION, "number", "start_ns", "end_ns", maintain_order=True)
            .agg(forward_ns=_TIME.first(), backward_end_ns=_TIME.filter(~is_forward).last())
            .drop("number")
        )
        ends = pl.concat([one.select("device", earlier_ns="end_ns") for one in (*parts, passes)])
        passes = passes.sort("forward_ns").join_asof(
            ends.sort("earlier_ns"),
            left_on="forward_ns",
            right_on="earlier_ns",
            by="device",
            allow_exact_matches=False,
            check_sortedness=False,
        )
        wait = pl.col("forward_ns") - pl.col("earlier_ns")
        parts.append(passes.with_columns(input_wait_ns=wait).drop("earlier_ns"))
    return pl.concat(parts, how="diagonal").sort("device", "end_ns", maintain_order=True)


def all_reduces(marks: pl.DataFrame) -> pl.DataFrame:
    """The `start_ns` and `duration_ns` of each iteration's all-reduces, by stream and time."""
    inside = _in_iterations(marks, _MARK.is_between(*_ALL_REDUCE_MARKS))
    length = pl.when(_MARK.shift(-1) % 2 == 1).then(_TIME.shift(-1) - _TIME)
    rows = inside.with_columns(start_ns=_TIME, duration_ns=length.over(*ITERATION, "stream"))
    return rows.filter(_MARK % 2 == 0).sort("stream", "start_ns")


def _marked_steps(marks: pl.DataFrame) -> pl.DataFrame:
    steps = (
        marks.filter(_MARK.is_in([STEP_START, STEP_END]))
        .group_by(*_GRAPH, iteration="index", maintain_order=True)
        .agg(
            start_ns=_TIME.filter(_MARK == STEP_START).min(),
            end_ns=_TIME.filter(_MARK == STEP_END).max(),
        )
    )
    unknown = dict.fromkeys(
        ("forward_ns", "backward_end_ns", "input_wait_ns"), pl.lit(None, pl.Int64)
    )
    return steps.filter(pl.col("start_ns") <= pl.col("end_ns")).with_columns(**unknown)


def whole_iterations(marks: pl.DataFrame) -> pl.DataFrame:
    """The number, start and end of each iteration, whether or not it has a forward pass.

    An iteration runs from the graph's start, or the end of the one before, to its own end mark.
    A graph with no such marks has one iteration for each run.
    """
    marks = marks.sort("time_ns", maintain_order=True)
    before = _MARK.shift().over(_GRAPH)
    return (
        marks.filter(_MARK.is_in([_GRAPH_START, _GRAPH_END, _ITERATION_END]))
        .filter((_MARK != _GRAPH_END) | (before == _GRAPH_START))
        .with_columns(start_ns=_TIME.shift().over(_GRAPH))
        .filter(_MARK != _GRAPH_START, before != _GRAPH_END)
        .select(*_GRAPH, "start_ns", end_ns=_TIME, iteration=_TIME.cum_count().over(_GRAPH))
        .cast({"iteration": pl.Int64})
    )


def _in_iterations(marks: pl.DataFrame, chosen: pl.Expr) -> pl.DataFrame:
    """The chosen marks that lie in a whole iteration, with its number, start and end."""
    inside = (
        marks.filter(chosen)
        .sort("time_ns", maintain_order=True)
        .join_asof(
            whole_iterations(marks),
            left_on="time_ns",
            right_on="end_ns",
            by=_GRAPH,
            strategy="forward",
            check_sortedness=False,
        )
    )
    return inside.filter(pl.col("start_ns") <= _TIME)
