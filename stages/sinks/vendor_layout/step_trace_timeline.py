"""The step trace in the timeline: the iterations that a graph marked, and their parts."""

import polars as pl

from stages.algorithms.intervals import END
from stages.assemble.graph_iterations import ITERATION, all_reduces, iterations, whole_iterations
from stages.sinks.vendor_formatting import MISSING, microseconds
from stages.sinks.vendor_layout.device_timeline import HARDWARE
from stages.sinks.vendor_layout.trace_writer import Fields, TraceWriter, json_object

_FIRST_STEP_THREAD = 70_000


def write_step_trace(writer: TraceWriter, marks: pl.DataFrame) -> None:
    """Each graph has a thread beside the streams, with its iterations and their parts."""
    if marks.is_empty():
        return
    thread = (pl.col("model_id") % (1 << 32) + _FIRST_STEP_THREAD) % (1 << 32)
    rows = iterations(marks)
    unmarked = whole_iterations(marks).join(
        rows, [*ITERATION, "end_ns"], "anti", maintain_order="left"
    )
    rows = writer.placed(pl.concat([rows, unmarked], how="diagonal"), HARDWARE, thread)
    writer.threads(rows, pl.format("Step Trace(Model ID:{})", pl.col("model_id") % (1 << 32)))
    number = {"Iteration ID": pl.col("iteration")}
    forward, backward_end, end = (
        {key: microseconds(pl.col(column)).cast(pl.String).fill_null(MISSING)}
        for key, column in (
            ("FP Start", "forward_ns"),
            ("BP End", "backward_end_ns"),
            ("Iteration End", "end_ns"),
        )
    )
    whole = rows.drop_nulls(["forward_ns", "backward_end_ns"])
    for own, name, kind, first, last, times in (
        (rows, "Iteration", "Iteration Time", "start_ns", "end_ns", forward | backward_end | end),
        (
            whole,
            "FP_BP Time",
            "FP_BP Time",
            "forward_ns",
            "backward_end_ns",
            forward | backward_end,
        ),
        (
            whole,
            "Iteration Refresh",
            "Iteration Refresh",
            "backward_end_ns",
            "end_ns",
            backward_end | end,
        ),
    ):
        own = own.with_columns(
            name=pl.format(name + " {}", "iteration"),
            start_ns=first,
            duration_ns=pl.col(last) - pl.col(first),
        )
        length = {f"{kind}(us)": pl.col("duration_ns") / 1000}
        writer.slices(own, number | times | length, pl.lit(kind))
    if whole.height:
        _input_waits(writer, whole)
    if rows["forward_ns"].count():
        _all_reduces(writer, writer.placed(all_reduces(marks), HARDWARE, thread))


def _input_waits(writer: TraceWriter, passes: pl.DataFrame) -> None:
    """An arrow from the end of each backward pass to the start of the next forward pass."""
    wait_ns, iteration = pl.col("input_wait_ns").fill_null(0), pl.col("iteration")
    for phase, number, time, args in (
        ("t", iteration - 1, pl.col("forward_ns"), {"Iteration ID": iteration}),
        (
            "s",
            iteration,
            pl.col("backward_end_ns") + wait_ns // 2,
            {"Data_aug Bound(us)": wait_ns / 1000},
        ),
    ):
        fields: Fields = {
            "name": pl.format("Data_aug Bound {}", number),
            "pid": "pid",
            "tid": "tid",
            "ph": pl.lit(phase),
            "cat": pl.lit("Data_aug Bound"),
            "id": pl.format("Data_aug Bound {}_{}", "pid", "tid"),
            "ts": microseconds(time),
            "args": json_object(args),
        }
        writer.events(passes, fields)


def _all_reduces(writer: TraceWriter, rows: pl.DataFrame) -> None:
    rows = rows.drop_nulls("duration_ns").sort("device", "end_ns", maintain_order=True)
    rows = rows.with_columns(name=pl.format("Reduce_{}_{}", "iteration", pl.int_range(pl.len())))
    args = {
        "Iteration ID": pl.col("iteration"),
        "Reduce Start": pl.col("start_ns").cast(pl.String),
        "Reduce End": END.cast(pl.String),
    }
    writer.slices(rows, args, pl.lit("Reduce"))
