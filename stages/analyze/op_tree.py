"""The `op_tree` stage: framework ops nested, with the kernels that they launched."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.algorithms.arrays import Ints, filled, nullable, pick
from stages.algorithms.forest import Forest
from stages.algorithms.intervals import END
from stages.algorithms.nesting import NO_ROW, holder_rows, parent_rows
from stages.model.tables.device import KERNELS
from stages.model.tables.host import HOST_OPS, OPS

_KERNEL_COLUMNS = ("op_id", "duration_ns", "role")


def op_tree(tables: Tables, options: Options, context: Context) -> Tables:
    """Nest the framework's ops, and add up their own time and their kernels."""
    ops = tables[HOST_OPS]
    if ops.is_empty():
        return {OPS: OPS.empty()}
    parents = _parents(ops)
    forest = Forest(parents)
    count, device_ns = _launched(ops["op_id"], tables[KERNELS])
    modules = _modules(ops)
    counts, totals_ns = forest.with_descendants(count), forest.with_descendants(device_ns)
    if (is_module := ops["kind"].eq_missing("module").to_numpy()).any():
        # A module is no op's parent, so its sums go by `module_id`, and reach no op around it.
        by_module = Forest(modules)
        counts = np.where(is_module, by_module.with_descendants(count), counts)
        totals_ns = np.where(is_module, by_module.with_descendants(device_ns), totals_ns)
    tree = ops.with_columns(
        parent_id=ops["op_id"][nullable(parents)],
        module_id=ops["op_id"][nullable(modules)],
        depth=forest.depths,
        self_ns=_self_times(ops, parents),
        kernel_count=counts,
        device_self_ns=device_ns,
        device_total_ns=totals_ns,
    )
    return {OPS: OPS.conform(tree)}


def _rows_where(mask: pl.Series) -> Ints:
    return np.flatnonzero(mask.to_numpy())


def _back(rows: Ints, found: Ints) -> Ints:
    """From row numbers within `rows` to those of the whole table."""
    return pick(rows, found, NO_ROW)


def _parents(ops: pl.DataFrame) -> Ints:
    """Ops nest within their thread, and the outermost go under the step that they start in."""
    spans = ops[["thread", "start_ns", "duration_ns"]]
    start, end = spans["start_ns"].to_numpy(), spans.select(END).to_series().to_numpy()
    is_module = ops["kind"].eq_missing("module")
    is_step = ops["kind"].eq_missing("step").to_numpy()
    parents = np.full(ops.height, NO_ROW)
    nested = _rows_where(~is_module)
    parents[nested] = _back(nested, parent_rows(spans[nested]))
    modules = _rows_where(is_module)
    parents[modules] = _back(nested, _around(spans[nested], spans[modules]))
    # A range that is open while one step gives way to the next does not own that next step.
    steps = np.flatnonzero(is_step)
    held = (end[parents[steps]] >= end[steps]) & ~is_step[parents[steps]]
    parents[steps[~held]] = NO_ROW
    # Autograd and data loading have threads of their own, which work for the step all the same.
    roots = np.flatnonzero((parents == NO_ROW) & ~is_step)
    roots = roots[~np.isin(roots, _ancestors(steps, parents))]
    if steps.size:
        steps = steps[np.argsort(start[steps], kind="stable")]
        latest = np.searchsorted(start[steps], start[roots], side="right") - 1
        inside = (latest >= 0) & (start[roots] < end[steps[latest]])
        parents[roots[inside]] = steps[latest[inside]]
    return parents


def _ancestors(rows: Ints, parents: Ints) -> Ints:
    found = [np.empty(0, np.int64)]
    while (rows := np.setdiff1d(parents[rows], [NO_ROW])).size:
        found.append(rows)
    return np.concatenate(found)


def _around(outer: pl.DataFrame, inner: pl.DataFrame) -> Ints:
    """For each row of `inner`, the innermost of `outer` on its thread that holds all of it."""
    found = holder_rows(outer, inner["thread"], inner["start_ns"])
    if outer.is_empty() or inner.is_empty():
        return found
    above = parent_rows(outer)
    outer_end = outer.select(END).to_series().to_numpy()
    needed = inner.select(END).to_series().to_numpy()
    pending = np.flatnonzero(found != NO_ROW)
    while (pending := pending[outer_end[found[pending]] < needed[pending]]).size:
        found[pending] = above[found[pending]]
        pending = pending[found[pending] != NO_ROW]
    return found


def _modules(ops: pl.DataFrame) -> Ints:
    spans = ops[["thread", "start_ns", "duration_ns"]]
    modules = _rows_where(ops["kind"].eq_missing("module"))
    found = _back(modules, _around(spans[modules], spans))
    found[modules] = _back(modules, parent_rows(spans[modules]))
    return found


def _self_times(ops: pl.DataFrame, parents: Ints) -> Ints:
    """Each op's duration, less that of its children. Modules and other threads' ops do not
    count."""
    start, duration = ops["start_ns"].to_numpy(), ops["duration_ns"].to_numpy()
    thread, end = filled(ops["thread"], -1), start + duration
    counts = ops["kind"].ne_missing("module").to_numpy() & (thread == thread[parents])
    children = np.flatnonzero(counts & (parents != NO_ROW))
    above = parents[children]
    own: Ints = duration.copy()
    np.subtract.at(own, above, np.minimum(end[children], end[above]) - start[children])
    return np.maximum(own, 0)


def _launched(op_ids: pl.Series, kernels: pl.DataFrame) -> tuple[Ints, Ints]:
    """The count and the time of the kernels that name each op."""
    counted = kernels[list(_KERNEL_COLUMNS)].filter(pl.col("role").ne_missing("in_collective"))
    sums = counted.group_by("op_id").agg(pl.len().cast(pl.Int64), pl.col("duration_ns").sum())
    sums = op_ids.to_frame().join(sums, "op_id", "left", maintain_order="left").fill_null(0)
    return sums["len"].to_numpy(), sums["duration_ns"].to_numpy()


OP_TREE = Stage(op_tree, needs=[HOST_OPS, KERNELS], gives=[OPS], columns={KERNELS: _KERNEL_COLUMNS})
