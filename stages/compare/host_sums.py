"""Sums a profile's host work by step: operators, modules, API calls and memory."""

import numpy as np
import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import Ints, filled, nullable
from stages.algorithms.forest import Forest
from stages.algorithms.nesting import NO_ROW, holder_rows
from stages.algorithms.text_columns import each_distinct
from stages.analyze.layers.module_calls import ModuleCalls, has_modules
from stages.compare.compare_options import CompareOptions
from stages.compare.op_forest import OpForest
from stages.model.tables.compare_sums import SUMS

KERNELS_NAMED = 5
_OPERATORS = pl.col("kind").is_in(["op", "annotation"])


def op_sums(
    ops: pl.DataFrame,
    forest: OpForest,
    kernels: pl.DataFrame,
    allocations: pl.DataFrame,
    options: CompareOptions,
) -> pl.DataFrame:
    """The outermost ops, with their kernels and memory. With `max_kernel_num`, inner ops too."""

    def total(rows: pl.DataFrame, amount: pl.Expr) -> Ints:
        amounts = rows.with_columns(amount=amount.cast(pl.Int64))["amount"]
        return forest.with_descendants(forest.own(rows["op_id"], amounts))

    outermost = forest.outermost(ops["kind"].eq_missing("op").to_numpy())
    rows = ops.select(
        *("op_id", "parent_id", "step", "kind", "name", "input_shapes", "input_dtypes"),
        key=each_distinct(ops["name"], lambda name: name.replace(options.op_name_map)),
        outer=(outermost == NO_ROW) | (outermost == np.arange(ops.height)),
        is_annotation=pl.col("kind") == "annotation",
        kernel_count=total(kernels, pl.lit(1)),
        total_ns=total(kernels, pl.col("duration_ns")),
    )
    if kernels["op_id"].null_count() == kernels.height:
        rows = rows.drop("total_ns")
    if not allocations.is_empty():
        rows = rows.with_columns(
            size_bytes=total(allocations, pl.col("size_bytes")),
            held_ns=total(allocations, pl.col("release_ns") - pl.col("time_ns")),
        )
    inner_too = options.max_kernel_num is not None
    kept = rows.select(_OPERATORS & (pl.col("outer") | inner_too)).to_series().fill_null(False)
    if options.wants("operator_pairs"):
        names = _kernel_names(forest, kernels, kept)
        rows = rows.with_row_index("row").join(names, "row", "left", maintain_order="left")
    return rows.filter(kept)


def owned_allocations(
    memory: pl.DataFrame, ops: pl.DataFrame, kernels: pl.DataFrame
) -> pl.DataFrame:
    """The allocations, with an op for those whose record names none: CANN's workspaces.

    One named `cann::` is made on the queue's thread, for the launch that follows. Any other goes
    to the op that is open at its time.
    """
    allocations = memory.filter(pl.col("kind") == "allocation")
    unowned = pl.col("op_id").is_null() & pl.col("time_ns").is_not_null()
    rows = allocations.filter(unowned).drop("op_id").sort("time_ns")
    allocations = allocations.drop_nulls("op_id")
    if rows.is_empty():
        return allocations
    launches = kernels.select("launch_ns", "op_id").drop_nulls().sort("launch_ns", "op_id")
    rows = rows.join_asof(launches, left_on="time_ns", right_on="launch_ns", strategy="forward")
    spans = ops.filter(_OPERATORS).select("op_id", "start_ns", "duration_ns", thread=0)
    holders = holder_rows(spans, pl.zeros(rows.height, pl.Int64, eager=True), rows["time_ns"])
    queued = each_distinct(rows["name"], lambda name: name.str.starts_with("cann::"))
    owner = pl.when(queued).then("op_id").otherwise(spans["op_id"].gather(nullable(holders)))
    return pl.concat([allocations, rows.with_columns(op_id=owner).select(allocations.columns)])


def _kernel_names(forest: OpForest, kernels: pl.DataFrame, kept: pl.Series) -> pl.DataFrame:
    """For each op that `kept` marks, its `row` in the forest and its longest kernels' names."""
    is_kept = kept.to_numpy()
    rows, which = forest.rows_of(kernels["op_id"]), np.arange(kernels.height)
    holders, held = [rows[:0]], [which[:0]]
    while (inside := rows != NO_ROW).any():
        rows, which = rows[inside], which[inside]
        holders.append(rows[is_kept[rows]])
        held.append(which[is_kept[rows]])
        rows = forest.parents[rows]
    launched = kernels.select("name", "duration_ns")[np.concatenate(held)]
    return (
        launched.with_columns(row=np.concatenate(holders).astype(np.uint32))
        .group_by("row", "name", maintain_order=True)
        .agg(pl.col("duration_ns").sum())
        .sort("duration_ns", descending=True, maintain_order=True)
        .group_by("row")
        .agg(pl.col("name").cast(pl.String))
        .select("row", kernels=pl.col("name").list.head(KERNELS_NAMED).list.join("; ").cast(TEXT))
    )


def module_sums(ops: pl.DataFrame, forest: OpForest, kernels: pl.DataFrame) -> pl.DataFrame:
    if not has_modules(ops) or kernels["op_id"].null_count() == kernels.height:
        return pl.DataFrame()
    own_ns = forest.own(kernels["op_id"], kernels["duration_ns"])
    ops = ops.with_columns(total_ns=forest.with_descendants(own_ns))
    ops = ops.with_columns(sequence=pl.when(_OPERATORS).then("sequence"))
    modules, calls = ops.filter(kind="module"), ModuleCalls(ops)
    self_ns = calls.sums(calls.launching(kernels), filled(kernels["duration_ns"], 0))
    paths = _paths(modules["name"], calls.forest)
    forward = modules.select(
        "step", phase=pl.lit("forward"), path=paths, total_ns=calls.forest.with_descendants(self_ns)
    ).with_columns(self_ns=self_ns)

    is_optimizer = each_distinct(ops["name"], lambda name: name.str.contains("(?i)^optimizer"))
    optimizers = ops.filter(_OPERATORS, is_optimizer).select(
        "step", phase=pl.lit("forward"), path="name", total_ns="total_ns", self_ns="total_ns"
    )

    nodes = ops.filter("is_backward", pl.col("sequence") >= 0).unique("sequence", keep="last")
    origins = paths.gather(nullable(calls.of_forward_ops(nodes["sequence"].to_numpy())))
    backward = nodes.select(
        "step", phase=pl.lit("backward"), path=origins, total_ns="total_ns", self_ns="total_ns"
    ).drop_nulls("path")
    return (
        pl.concat([forward, optimizers, backward])
        .group_by("step", "phase", "path")
        .agg(pl.col("total_ns", "self_ns").sum(), calls=pl.len())
    )


def _paths(names: pl.Series, nesting: Forest) -> pl.Series:
    paths = names.cast(pl.String).str.strip_prefix("nn.Module:").str.strip_chars()
    for rows in nesting.levels:
        paths.scatter(rows, paths.gather(nesting.parents[rows]) + "/" + paths.gather(rows))
    return paths.cast(TEXT)


def api_sums(ops: pl.DataFrame, api: pl.DataFrame) -> pl.DataFrame:
    framework = (
        ops.filter(_OPERATORS)
        .group_by("step", "name")
        .agg(*SUMS, pl.col("self_ns").sum())
        .with_columns(layer=pl.lit("framework", TEXT))
    )
    runtime = api.group_by("step", "name", layer="level").agg(*SUMS)
    runtime = runtime.with_columns(pl.col("layer").fill_null("runtime"))
    return pl.concat([framework, runtime], how="diagonal")


def peaks(memory: pl.DataFrame) -> pl.DataFrame:
    framework = pl.col("component") == "framework"
    return (
        memory.group_by("step")
        .agg(
            peak_allocated=pl.col("allocated_bytes").filter(framework).max(),
            peak_reserved=pl.col("reserved_bytes").filter(framework).max(),
            peak_process=pl.col("reserved_bytes").filter(pl.col("component") == "process").max(),
        )
        .unpivot(index="step", variable_name="metric", value_name="size_bytes")
        .drop_nulls("size_bytes")
    )
