"""The host's ops and calls, which are most rows of a trace, finished a window at a time."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from stages.algorithms.arrays import nullable
from stages.algorithms.intervals import END
from stages.algorithms.nesting import NO_ROW, holder_rows
from stages.formats.row_storage import Storage
from stages.model.host_ops import profiler_steps
from stages.model.row_ids_and_steps import finish_host_ops, with_host_steps

_START = pl.col("start_ns")
_SPAN = ("op_id", "thread", "start_ns", "duration_ns")


def ops_and_steps(ops: Spilled, storage: Storage) -> tuple[Spilled, pl.DataFrame]:
    """`host_ops` with their ids and steps, and the `steps` that their `ProfilerStep#N` mark."""
    runs = storage.runs(ops.select("kind", "name", "start_ns", "duration_ns"))
    marks = pl.concat(run.read().filter(kind="step") for run in runs)
    steps = profiler_steps(marks).sort("start_ns", "step")
    return numbered_ops(ops, steps, storage), steps


def numbered_ops(ops: Spilled, steps: pl.DataFrame, storage: Storage) -> Spilled:
    """`finish_host_ops`, a window at a time."""
    ops = storage.by_key(lambda rows: finish_host_ops(rows, steps).drop("op_id"), (ops, _START))
    return ops.with_row_numbers("op_id")


def calls_in_order(calls: Spilled, steps: pl.DataFrame, storage: Storage) -> Spilled:
    """The calls in order of start, with their `step`."""
    return storage.by_key(
        lambda rows: with_host_steps(rows.sort("start_ns", maintain_order=True), steps),
        (calls, _START),
    )


def holding_ops(
    ops: Spilled, kinds: Sequence[str], threads: pl.Series, times_ns: pl.Series, storage: Storage
) -> pl.Series:
    """For each thread and time, the `op_id` of the innermost op of these kinds around it."""
    is_wanted = pl.col("kind").is_in(kinds)
    if storage.windows is None:
        spans = ops.read(*_SPAN, "kind").filter(is_wanted)
        return spans["op_id"].gather(nullable(holder_rows(spans, threads, times_ns)))
    runs = storage.runs(ops.select(*_SPAN, "kind"))
    bounds = pl.concat(run.read().select(first=_START.min(), last=END.max()) for run in runs)
    moments = pl.DataFrame({"thread": threads, "time_ns": times_ns}).with_row_index("row")
    op_ids = np.full(len(moments), NO_ROW)
    for own in moments.drop_nulls("time_ns").sort("time_ns").iter_slices(storage.windows.rows):
        first, last = own["time_ns"][0], own["time_ns"][-1]
        near = ((bounds["first"] <= last) & (bounds["last"] >= first)).arg_true()
        if len(near):
            is_open = (last >= _START) & (first <= END)
            spans = pl.concat(runs[run].read().filter(is_wanted, is_open) for run in near)
            rows = nullable(holder_rows(spans, own["thread"], own["time_ns"]))
            op_ids[own["row"].to_numpy()] = spans["op_id"].gather(rows).fill_null(NO_ROW).to_numpy()
    return pl.Series("op_id", op_ids).replace(NO_ROW, None)
