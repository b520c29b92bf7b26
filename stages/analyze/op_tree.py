"""The `op_tree` stage: framework ops nested, with the kernels that they launched."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from pipeline.chosen import Chosen
from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import (
    Ints,
    filled,
    find,
    is_one_of,
    pick,
    taken,
    with_values,
)
from stages.algorithms.forest import Forest
from stages.algorithms.intervals import Intervals, bounds
from stages.algorithms.nesting import NO_ROW, holder_rows, parent_rows
from stages.formats.row_storage import Storage
from stages.model.needed_ops import inside_or_around, reach
from stages.model.tables.device import KERNELS
from stages.model.tables.host import HOST_OPS, OPS

_KERNEL_COLUMNS = ("op_id", "duration_ns", "role")
_OP_COLUMNS = ("op_id", "thread", "kind", "start_ns", "duration_ns")


def op_tree(tables: Tables, options: Options, context: Context) -> Tables:
    """Nest the framework's ops, and add up their own time and their kernels."""
    ops = tables[HOST_OPS]
    if context.chosen.may_skip:
        ops = _around_chosen(ops, context.chosen)
    if ops.is_empty():
        return {OPS: OPS.empty()}
    return {OPS: OPS.conform(with_values(ops, **dict(_tree_columns(ops, tables[KERNELS]))))}


def _on_spilled(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    """Only the columns that place an op are loaded, and each new one is spilled when it is made."""
    ops, chosen = large[HOST_OPS], windows.context.chosen
    if chosen.may_skip:
        around = partial(_around_chosen, chosen=chosen)
        ops = Storage(windows).chosen(ops, ("step", *_OP_COLUMNS), around)
    if not ops.height:
        return {OPS: OPS.empty()}
    for name, values in _tree_columns(ops.read(*_OP_COLUMNS), small[KERNELS]):
        ops = ops.with_columns(windows.spill(pl.Series(name, values, OPS.schema[name]).to_frame()))
        del values
    return {OPS: ops.select(*OPS.schema)}


def _tree_columns(
    ops: pl.DataFrame, kernels: pl.DataFrame
) -> Iterator[tuple[str, Ints | pl.Series]]:
    """The columns that `ops` has beyond those of `host_ops`."""
    parents = _parents(ops)
    yield "parent_id", taken(ops["op_id"], parents)
    yield "self_ns", _self_times(ops, parents)
    modules = _modules(ops)
    yield "module_id", taken(ops["op_id"], modules)
    forest, is_module = Forest(parents), is_one_of(ops["kind"], "module")
    yield "depth", forest.depths
    by_module = Forest(modules) if is_module.any() else None

    def with_inner(own: Ints) -> Ints:
        sums = forest.with_descendants(own)
        if by_module is not None:
            # A module is no op's parent, so its sums go by `module_id`, and reach no op around it.
            sums[is_module] = by_module.with_descendants(own)[is_module]
        return sums

    count, device_ns = _launched(ops["op_id"], kernels)
    yield "kernel_count", with_inner(count)
    yield "device_self_ns", device_ns
    yield "device_total_ns", with_inner(device_ns)


def _around_chosen(ops: pl.DataFrame, chosen: Chosen) -> pl.DataFrame:
    """The selected ops, and the others that their rows depend on."""
    starts, ends = bounds(ops)
    is_chosen = ops.select(chosen.holds()).to_series().to_numpy()
    spans = Intervals.union(starts[is_chosen], np.maximum(ends, starts + 1)[is_chosen])
    step_starts, threads = starts[is_one_of(ops["kind"], "step")], filled(ops["thread"], -1)
    spans = reach(spans, starts, ends)
    return ops.filter(inside_or_around(spans, step_starts, threads, starts, ends))


def _back(rows: Ints, found: Ints) -> Ints:
    """From row numbers within `rows` to those of the whole table."""
    return pick(rows, found, NO_ROW)


def _parents(ops: pl.DataFrame) -> Ints:
    """Ops nest within their thread, and the outermost go under the step that they start in."""
    spans = ops[["thread", "start_ns", "duration_ns"]]
    start, end = bounds(spans)
    is_module = is_one_of(ops["kind"], "module")
    is_step = is_one_of(ops["kind"], "step")
    parents = np.full(ops.height, NO_ROW)
    nested = np.flatnonzero(~is_module)
    outer = taken(spans, nested)
    above = parent_rows(outer)
    parents[nested] = _back(nested, above)
    modules = np.flatnonzero(is_module)
    parents[modules] = _back(nested, _around(outer, above, taken(spans, modules)))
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


def _around(outer: pl.DataFrame, above: Ints, inner: pl.DataFrame) -> Ints:
    """For each row of `inner`, the innermost of `outer` on its thread that holds all of it.

    `above` has the `parent_rows` of `outer`.
    """
    found = holder_rows(outer, inner["thread"], inner["start_ns"])
    outer_end, needed = bounds(outer)[1], bounds(inner)[1]
    pending = np.flatnonzero(found != NO_ROW)
    while (pending := pending[outer_end[found[pending]] < needed[pending]]).size:
        found[pending] = above[found[pending]]
        pending = pending[found[pending] != NO_ROW]
    return found


def _modules(ops: pl.DataFrame) -> Ints:
    spans = ops[["thread", "start_ns", "duration_ns"]]
    modules = np.flatnonzero(is_one_of(ops["kind"], "module"))
    calls = taken(spans, modules)
    above = parent_rows(calls)
    found = _back(modules, _around(calls, above, spans))
    found[modules] = _back(modules, above)
    return found


def _self_times(ops: pl.DataFrame, parents: Ints) -> Ints:
    """Each op's duration, less that of its children. Modules and other threads' ops do not
    count."""
    start, duration = ops["start_ns"].to_numpy(), ops["duration_ns"].to_numpy()
    thread, end = filled(ops["thread"], -1), start + duration
    counts = ~is_one_of(ops["kind"], "module") & (thread == thread[parents])
    children = np.flatnonzero(counts & (parents != NO_ROW))
    above = parents[children]
    own: Ints = duration.copy()
    np.subtract.at(own, above, np.minimum(end[children], end[above]) - start[children])
    return np.maximum(own, 0)


def _launched(op_ids: pl.Series, kernels: pl.DataFrame) -> tuple[Ints, Ints]:
    """The count and the time of the kernels that name each op."""
    rows = find(op_ids.to_numpy(), filled(kernels["op_id"], -1))
    is_counted = (rows >= 0) & ~is_one_of(kernels["role"], "in_collective")
    totals_ns = np.zeros(len(op_ids), np.int64)
    np.add.at(totals_ns, rows[is_counted], filled(kernels["duration_ns"], 0)[is_counted])
    return np.bincount(rows[is_counted], minlength=len(op_ids)), totals_ns


OP_TREE = Stage(
    op_tree,
    needs=[HOST_OPS, KERNELS],
    gives=[OPS],
    all_steps=True,
    in_outline=True,
    columns={KERNELS: _KERNEL_COLUMNS},
    windowed=Windowed(_on_spilled, [HOST_OPS]),
)
