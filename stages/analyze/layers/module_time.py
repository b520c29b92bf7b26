"""Adds up a device's kernels by the module that they belong to."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables, engine_for
from stages.algorithms.arrays import filled, is_known, is_one_of, nullable, with_values
from stages.analyze.layers.module_calls import ModuleCalls, has_modules
from stages.analyze.layers.op_type_sequence import counted_kernels
from stages.model.tables.analysis import EFFICIENCY
from stages.model.tables.device import KERNELS
from stages.model.tables.host import OPS
from stages.model.tables.layers import MODULE_TIME


def module_time(tables: Tables, options: Options, context: Context) -> Tables:
    if not has_modules(tables[OPS]):
        return {MODULE_TIME: MODULE_TIME.empty()}
    calls = ModuleCalls(tables[OPS])
    flops = tables[EFFICIENCY][["kernel_id", "flops"]]
    kernels = counted_kernels(tables[KERNELS]).join(flops, "kernel_id", "left")
    forward = calls.launching(kernels)
    backward = np.where(forward < 0, calls.differentiated_by(kernels), -1)
    owners = np.maximum(forward, backward)
    durations = kernels["duration_ns"].to_numpy()
    computes = ~is_one_of(kernels["role"], "collective")
    computing_ns, counted_ns = durations * computes, pl.col("counted_ns")
    rows = with_values(
        calls.rows,
        path=_paths(calls),
        depth=calls.forest.depths,
        kernel_count=calls.totals(owners[computes]),
        communication_ns=calls.totals(owners, durations - computing_ns),
        forward_ns=calls.totals(forward, computing_ns),
        backward_ns=calls.totals(backward, computing_ns),
        flops=calls.totals(owners, filled(kernels["flops"], 0)).astype(np.float64),
        counted_ns=calls.totals(owners, durations * is_known(kernels["flops"])),
    )
    rows = (
        rows.with_row_index("call")
        .lazy()
        .group_by("path", maintain_order=True)
        .agg(
            pl.col("module", "depth", "call").first(),
            pl.col("kernel_count", "flops", "^.*_ns$").sum(),
            instances=pl.col("instance").n_unique(),
            calls=pl.len(),
        )
        .filter(pl.col("kernel_count") + pl.col("communication_ns") > 0)
        .with_columns(
            device=context.device,
            share=(pl.col("forward_ns") + pl.col("backward_ns")) / max(int(computing_ns.sum()), 1),
            backward_ns=pl.when(bool((backward >= 0).any())).then("backward_ns"),
            communication_ns=pl.when(pl.col("communication_ns") > 0).then("communication_ns"),
            flops=pl.when(counted_ns > 0).then("flops"),
            tflops=pl.when(counted_ns > 0).then(pl.col("flops") / counted_ns / 1e3),
        )
        .collect(engine=engine_for(rows))
    )
    return {MODULE_TIME: MODULE_TIME.conform(_in_tree_order(rows))}


def _paths(calls: ModuleCalls) -> pl.Series:
    """For each call, the classes from the outermost call to it."""
    classes = calls.rows["module"].cast(pl.String)
    paths, above = classes, calls.parents
    while (above >= 0).any():
        paths = (classes[nullable(above)] + "/").fill_null("") + paths
        above = np.where(above >= 0, calls.parents[above], -1)
    return paths


def _in_tree_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Each path before those inside it, and otherwise in the order of their first calls."""
    first_call = dict(rows[["path", "call"]].iter_rows())

    def key(path: str) -> list[int]:
        parts = path.split("/")
        return [first_call.get("/".join(parts[: depth + 1]), -1) for depth in range(len(parts))]

    keys = [key(path) for path in rows["path"]]
    return rows[sorted(range(len(keys)), key=keys.__getitem__)]
