"""The op that describes each task of the host: its name, type, blocks and tensors."""

import numpy as np
import polars as pl

from pipeline.table import TEXT, Tables
from stages.algorithms.arrays import (
    Ints,
    find,
    first_known,
    is_known,
    nullable,
    order_by,
    run_starts,
    taken,
    with_values,
)
from stages.assemble.span_levels import HostTree
from stages.formats.tensor_lists import combine_signatures, tensor_texts
from stages.model.tables import raw
from stages.model.task_roles import KERNEL_CORES

_OP_COLUMNS = [name for name in raw.NODES.schema if name not in ("thread", "tick")]


def describe(
    tree: HostTree,
    tables: Tables,
    node_row: Ints,
    record_name: pl.Series,
    captured_row: Ints,
    level_0: bool,
) -> pl.DataFrame:
    """The op of each task of the track. `name` is null where nothing describes it.

    `node_row` and `captured_row` have each task's row of `nodes` and of `captured_ops`, or -1.
    `record_name` has the name in its launch's first record, which is used at level 0.
    """
    compute = np.where(tree.is_compute, tree.node, -1)
    if level_0:
        # The launch's first record names it, or else HCCL's call, or else the launch itself.
        named = record_name.fill_null(_call_names(tree)).fill_null(
            tree.nodes.spans["name"].gather(nullable(compute))
        )
        ops = raw.LAUNCHES.conform(pl.DataFrame({"name": named})).select(
            *_OP_COLUMNS, *raw.TENSOR_COLUMNS
        )
    else:
        ops = taken(tables[raw.NODES][_OP_COLUMNS], node_row)
        ops = ops.hstack(_tensors(tree, tables, np.where(node_row >= 0, compute, -1)))
        ops = _in_collectives(ops, tree)
    ops = _with_bare_kernels(ops, tree, tables[raw.CAPTURED_OPS], captured_row, level_0)
    # The task's own record overrides the op's block counts.
    if not (own := tree.track["block_num"] >= 0).any():
        return ops
    names = ("block_num", "mix_block_num")
    return with_values(
        ops, **{n: tree.track[n].cast(pl.Int64).zip_with(own, ops[n]) for n in names}
    )


def _tensors(tree: HostTree, tables: Tables, spans: Ints) -> pl.DataFrame:
    """The tensor columns for each of the node `spans`, from the last tensor list in it.

    Records with the same name, time and thread are one list.
    """
    records = tables[raw.TENSOR_RECORDS]
    span = tree.nodes.outermost(records)
    last = tree.nodes.last_of(records, span)[span]
    ticks, names = records["tick"].to_numpy(), records["name"].to_numpy()
    rows = np.flatnonzero((last >= 0) & (ticks == ticks[last]) & (names == names[last]))
    rows = rows[order_by(span[rows])]
    first = np.flatnonzero(run_starts(span[rows]))
    counts = np.diff(first, append=len(rows))
    signatures = records["signature"].to_numpy()[rows]
    lists = combine_signatures(signatures, counts)

    distinct = pl.Series(lists).is_first_distinct().to_numpy()
    parts = {
        "list": np.repeat(lists[distinct], counts[distinct]),
        "signature": signatures[np.repeat(distinct, counts)],
    }
    texts = tensor_texts(pl.DataFrame(parts), tables[raw.TENSOR_WORDS])
    text_of_span = np.full(tree.nodes.spans.height + 1, -1)
    text_of_span[span[rows[first]]] = find(texts["list"].to_numpy(), lists)
    return taken(texts[list(raw.TENSOR_COLUMNS)], text_of_span[spans])


def _call_names(tree: HostTree) -> pl.Series:
    return taken(tree.calls.spans["name"], np.where(tree.is_compute, tree.call, -1))


def _in_collectives(ops: pl.DataFrame, tree: HostTree) -> pl.DataFrame:
    """A kernel inside a collective takes its HCCL call's name, and a type that the summary
    hides."""
    inside = tree.is_compute & (tree.call >= 0)
    if not inside.any() and not tree.has_type("KERNEL_AICPU").any():
        return ops
    on_ai_cpu = pl.lit(tree.track["runtime_type"] == "KERNEL_AICPU")
    on_ai_core = pl.lit(tree.track["runtime_type"] == "KERNEL_AICORE")
    task_type = pl.col("task_type")
    ops = with_values(ops, name=first_known(_call_names(tree), ops["name"]))
    within = pl.lit(pl.Series(inside))
    return ops.with_columns(
        task_type=pl.when(within & on_ai_cpu)
        .then(pl.lit("HCCL_AI_CPU", TEXT))
        .when(within & (on_ai_core | task_type.is_null()))
        .then(pl.lit("COMMUNICATION", TEXT))
        .when(on_ai_cpu & (task_type == "COMMUNICATION"))
        .then(pl.lit("AI_CPU", TEXT))
        .otherwise(task_type)
    )


def _with_bare_kernels(
    ops: pl.DataFrame, tree: HostTree, captured: pl.DataFrame, captured_row: Ints, level_0: bool
) -> pl.DataFrame:
    """A kernel with no launch is described by its captured graph, or else by its own name."""
    named = tree.is_bare_kernel & is_known(tree.track["kernel"])
    if named.any():
        kernels = tree.track.gather(nullable(np.where(named, np.arange(len(named)), -1)))
        core = kernels["runtime_type"].replace_strict(KERNEL_CORES, default=None, return_dtype=TEXT)
        own = kernels.select(name="kernel", op_type="kernel", task_type=core)
        ops = _overlay(ops, own, level_0)
    if (captured_row >= 0).any():
        ops = _overlay(ops, captured.select(ops.columns).gather(nullable(captured_row)), level_0)
    return ops


def _overlay(ops: pl.DataFrame, over: pl.DataFrame, level_0: bool) -> pl.DataFrame:
    return ops.with_columns(
        over[name].fill_null(ops[name]) for name in (["name"] if level_0 else over.columns)
    )
