"""`host_ops` and `memory` of a Kineto trace."""

import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.row_storage import Storage
from stages.load.host_events import holding_ops
from stages.model.host_ops import AUTOGRAD, frames_as_lines, step_numbers

_CPU = 0
"""The `Device Type` of the host's memory, from c10::DeviceType."""


def host_ops(ops: Spilled, storage: Storage) -> Spilled:
    # Traces of 2021 have a program's ranges among the ops.
    marks_user_ranges = "user_annotation" in ops.distinct("cat").to_list()
    return storage.map(lambda run: _host_ops(run, marks_user_ranges), ops)


def _host_ops(ops: pl.DataFrame, marks_user_ranges: bool) -> pl.DataFrame:
    category = pl.col("cat")
    kind = (
        pl.when(step_numbers(ops["name"]).is_not_null())
        .then(pl.lit("step", TEXT))
        .when(category == "user_annotation")
        .then(pl.lit("annotation", TEXT))
        .when(category == "python_function")
        .then(pl.lit("module", TEXT))
        .otherwise(pl.lit("op", TEXT))
    )
    if ops["call_stack"].count():
        stacks = pl.lit(frames_as_lines(ops["call_stack"]))
        ops = ops.with_columns(call_stack=pl.when(stacks != "").then(stacks))
    if ops["input_shapes"].count() or ops["input_dtypes"].count():
        ops = ops.with_columns(
            input_shapes=each_distinct(ops["input_shapes"], _joined_shapes),
            input_dtypes=each_distinct(ops["input_dtypes"], _joined_dtypes),
        )
    is_user_range = pl.when(marks_user_ranges).then(category == "user_annotation")
    return ops.with_columns(kind=kind, is_user_range=is_user_range, **AUTOGRAD)


def _joined_shapes(lists: pl.Series) -> pl.Series:
    """`[[8, 3], [], [3]]` as `8,3;;3`. A list of tensors is one input: `2,3|4`."""
    plain = lists.str.replace_all(" ", "", literal=True)
    inputs = plain.str.strip_prefix("[").str.extract_all(r"\[\[.*?\]\]|\[[^\[\]]*\]")
    listed = inputs.list.eval(pl.element().str.replace_all("],[", "|", literal=True))
    plain = listed.list.join(",").zip_with(plain.str.starts_with("[["), plain)
    return plain.str.replace_all("],[", ";", literal=True).str.replace_all(r"[\[\]]", "")


def _joined_dtypes(lists: pl.Series) -> pl.Series:
    return lists.str.replace_all(r'", *"', ";").str.replace_all(r'^\["?|"?\]$', "")


def holding_op(
    ops: Spilled, threads: pl.Series, times_ns: pl.Series, storage: Storage
) -> pl.Series:
    """For each thread and time, the `op_id` of the innermost op around it. Modules are skipped."""
    return holding_ops(ops, ["op", "step", "annotation"], threads, times_ns, storage)


def memory_rows(events: pl.DataFrame, ops: Spilled, storage: Storage) -> pl.DataFrame:
    """Each allocation on a device with its release, and the totals after every event."""
    events = events.filter(pl.col("device_type") != _CPU, pl.col("device") >= 0)
    events = events.rename({"start_ns": "time_ns"}).sort("time_ns", maintain_order=True)
    size, time, block = pl.col("size_bytes"), pl.col("time_ns"), ("device", "address")
    has_address = pl.col("address").is_not_null()
    op_ids = holding_op(ops, events["thread"], events["time_ns"], storage)
    events = events.with_columns(
        op_ids,
        name=ops.read("name")["name"].gather(op_ids),
        release_ns=pl.when(has_address & (size.shift(-1) < 0)).then(time.shift(-1)).over(block),
        is_older=has_address & (size < 0) & size.shift().is_null().over(block),
    )
    totals = ("allocated_bytes", "reserved_bytes")
    allocation, sample = (pl.lit(kind).alias("kind") for kind in ("allocation", "sample"))
    parts = [
        events.filter("is_older").select("device", allocation, -size, release_ns=time),
        events.filter(size > 0).with_columns(allocation),
        events.drop_nulls(totals).select("device", sample, time, *totals),
    ]
    rows = pl.concat(parts, how="diagonal").with_columns(component=pl.lit("framework"))
    return rows.sort("device", "time_ns", maintain_order=True)
