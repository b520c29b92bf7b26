"""Makes the table `layers` for one device."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import TEXT, Tables
from stages.algorithms.arrays import (
    Ints,
    is_known,
    is_one_of,
    order_by,
    places,
    taken,
    with_values,
)
from stages.algorithms.group_ids import first_rows, group_ids
from stages.algorithms.intervals import bounds
from stages.algorithms.text_columns import category_codes, either
from stages.analyze.layers.attention_layers import ROUTING, attention_layers
from stages.analyze.layers.module_calls import ModuleCalls, has_modules
from stages.analyze.layers.module_layers import module_layers
from stages.analyze.layers.op_type_sequence import (
    OpTypeSequence,
    Runs,
    count_between,
    counted_kernels,
    random_weights,
)
from stages.analyze.layers.repeated_runs import repeated_runs
from stages.model.kernel_kinds import MATRIX_KINDS
from stages.model.tables.device import KERNELS
from stages.model.tables.host import OPS
from stages.model.tables.layers import LAYERS
from stages.model.tables.structure import STEP_LABELS


def find_layers(tables: Tables, options: Options, context: Context) -> Tables:
    """Find the model's repeated block, fold its runs into one layer, and add up time by module."""
    if not is_one_of(tables[KERNELS]["kind"], *MATRIX_KINDS).any():
        return {LAYERS: LAYERS.empty()}
    sequence = OpTypeSequence(counted_kernels(tables[KERNELS]))
    runs, modules = _runs(sequence, tables[OPS])
    if not len(runs.firsts):
        return {LAYERS: LAYERS.empty()}
    matrices = np.flatnonzero(sequence.is_matrix)
    first_matrix = matrices.take(np.searchsorted(matrices, runs.firsts), mode="clip")
    pass_ids = runs.pass_ids
    sizes = np.bincount(pass_ids)
    rows = with_values(
        _extents(sequence, runs),
        device=np.full(len(pass_ids), context.device, np.int32),
        step=taken(sequence.counted["step"], sequence.rows[first_matrix]),
        pass_id=pass_ids,
        layer=np.where(runs.is_backward, sizes[pass_ids] - 1 - places(sizes), places(sizes)),
        direction=either(runs.is_backward, "backward", "forward"),
        module=modules,
        source=either(is_known(modules), "modules", "kernels"),
    )
    phases = category_codes(with_phases(rows[["step"]], tables[STEP_LABELS])["phase"])
    blocks = group_ids(runs.is_backward, phases, _work_signatures(sequence, runs, matrices))
    numbered = with_values(rows, block=_longest_first(blocks, rows["duration_ns"].to_numpy()))
    return {LAYERS: LAYERS.conform(numbered)}


def _longest_first(blocks: Ints, durations: Ints) -> Ints:
    """Number the blocks by their total time. Of two with the same, the earlier is first."""
    totals = np.zeros(blocks.max() + 1, np.int64)
    np.add.at(totals, blocks, durations)
    return np.argsort(order_by(-totals, first_rows(blocks)))[blocks]


def with_phases(rows: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    return rows.join(labels[["step", "phase"]], "step", "left", maintain_order="left")


def _runs(sequence: OpTypeSequence, ops: pl.DataFrame) -> tuple[Runs, pl.Series]:
    """The runs in order, with the name of each one's module.

    Modules come first. They do not record backward passes or replayed graphs, which kernels show.
    """
    of_kernels = attention_layers(sequence)
    if not len(of_kernels.firsts):
        of_kernels = repeated_runs(sequence)
    of_modules, names = Runs.none(), pl.Series(dtype=TEXT)
    if has_modules(ops):
        of_modules, names = module_layers(sequence, ModuleCalls(ops))
        # A module that is called again for its activations is part of a backward layer.
        is_forward = ~of_modules.overlap(of_kernels.take(of_kernels.is_backward))
        of_modules, names = of_modules.take(is_forward), names.filter(is_forward)
        is_known = np.bincount(of_kernels.pass_ids, of_kernels.overlap(of_modules)) > 0
        of_kernels = of_kernels.take(~is_known[of_kernels.pass_ids])
    runs = Runs.joined([of_modules, of_kernels])
    order = np.argsort(runs.firsts)
    return runs.take(order), taken(names, np.where(order < len(names), order, -1))


def _extents(sequence: OpTypeSequence, runs: Runs) -> pl.DataFrame:
    """The times and kernels of each run, with the collectives and other streams' kernels in it."""
    starts, ends = bounds(sequence.counted)
    firsts, lasts = sequence.rows[runs.firsts], sequence.rows[runs.stops - 1]
    following = np.append(sequence.rows, len(starts))[runs.stops]
    # What starts before the next kernel of the sequence is the layer's, as is the all-reduce of
    # its output. After a pass's last layer come sends and the like, so that takes no more than
    # the layer before it.
    trailing = following - lasts - 1
    is_last = np.append(runs.begins_pass[1:], True)
    before = np.where(runs.begins_pass, 0, np.roll(trailing, 1))
    stops = lasts + 1 + np.where(is_last, np.minimum(trailing, before), trailing)
    latest = np.maximum.reduceat(np.append(ends, 0), np.column_stack([firsts, stops]).ravel())[::2]
    next_start = np.append(starts, np.iinfo(np.int64).max)[following]
    ids = sequence.counted["kernel_id"]
    return pl.DataFrame(
        {
            "start_ns": starts[firsts],
            "duration_ns": np.maximum(np.minimum(latest, next_start), ends[lasts]) - starts[firsts],
            "kernel_count": stops - firsts,
            "first_kernel_id": taken(ids, firsts),
            "last_kernel_id": taken(ids, stops - 1),
        }
    )


def _work_signatures(sequence: OpTypeSequence, runs: Runs, matrices: Ints) -> Ints:
    """Equal for runs that have the same types of matrix kernel, and that all route to experts or
    all do not. Small kernels and counts are left out: a layer with a few more is still a peer."""
    owners = np.searchsorted(runs.firsts, matrices, side="right") - 1
    inside = (owners >= 0) & (matrices < runs.stops[owners])
    pairs = pl.Series(owners[inside] * sequence.type_count + sequence.codes[matrices[inside]])
    owners, codes = np.divmod(pairs.unique().to_numpy(), sequence.type_count)
    routes = count_between(sequence.where(ROUTING), runs.firsts, runs.stops) > 0
    signatures = routes.astype(np.int64)
    np.add.at(signatures, owners, random_weights(sequence.type_count)[codes])
    return signatures
