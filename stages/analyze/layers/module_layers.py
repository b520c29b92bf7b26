"""Finds the layers of a forward pass from the calls of modules."""

import re

import numpy as np
import polars as pl

from stages.algorithms.arrays import (
    Flags,
    Ints,
    filled,
    filtered,
    is_one_of,
    pick,
    taken,
    with_values,
)
from stages.algorithms.group_ids import first_rows, group_ids, max_by_id, min_by_id
from stages.algorithms.text_columns import category_codes, each_distinct
from stages.analyze.layers.module_calls import ModuleCalls, nearest_marked
from stages.analyze.layers.op_type_sequence import OpTypeSequence, Runs

_CONTAINER = r"^(Sequential|Module(List|Dict))$|(DataParallel|Wrapper)$"
_NAMED_AS_LAYER = r"(Layer|Block)$"
_LEAST_SHARE = 0.3
"""Of the kernels that modules launched."""
_NEARLY_ALL = 0.8


def module_layers(sequence: OpTypeSequence, calls: ModuleCalls) -> tuple[Runs, pl.Series]:
    """The runs, and the module's name for each."""
    launchers = calls.launching(sequence.counted)[sequence.rows]
    layer_calls = nearest_marked(calls.parents, _is_layer(sequence, calls, launchers))
    members = pick(layer_calls, launchers, -1)
    inside = np.flatnonzero(members >= 0)
    chosen = np.sort(first_rows(members[inside]))
    firsts, stops = inside[chosen], max_by_id(inside, members[inside])[chosen] + 1
    names = taken(calls.rows["instance"], members[firsts])
    if not len(firsts):
        return Runs.none(), names
    # A pass calls the modules in the order in which the first pass did.
    goes_back = np.diff(min_by_id(np.arange(len(names)), group_ids(category_codes(names)))) <= 0
    begins_pass = np.append(True, goes_back | (np.diff(sequence.steps[firsts]) != 0))
    stops = np.minimum(stops, np.append(firsts[1:], len(sequence)))
    return Runs(firsts, stops, begins_pass, np.zeros(len(firsts), bool)), names


def _is_layer(sequence: OpTypeSequence, calls: ModuleCalls, launchers: Ints) -> Flags:
    """Marks the calls of the class that launches most kernels, among the classes that have several
    objects and modules inside them. A class that only holds a stack of another gives way to it."""
    rows = with_values(
        calls.rows,
        kernels=calls.totals(launchers),
        attentions=calls.totals(launchers[sequence.of_kind("attention")]),
    )
    has_children = calls.sums(calls.parents) > 0
    is_block = has_children & (calls.totals(launchers[sequence.is_matrix]) > 0)
    classes = (
        filtered(rows, is_block)
        .group_by("module")
        .agg(pl.col("kernels", "attentions").sum(), pl.col("instance").n_unique(), calls=pl.len())
        .to_dicts()
    )
    least_kernels = _LEAST_SHARE * np.count_nonzero(launchers >= 0)
    classes = [
        one
        for one in classes
        if one["instance"] > 1 and one["kernels"] >= least_kernels
        if one["module"] is not None and not re.search(_CONTAINER, one["module"])
    ]
    classes.sort(key=lambda one: (-one["kernels"], one["module"]))
    if not classes:
        return np.zeros(len(calls), bool)
    best = classes[0]
    for other in classes[1:]:
        # The experts of a layer are a stack too, but they leave its attention out.
        if (
            other["calls"] >= 2 * best["calls"]
            and other["kernels"] >= _NEARLY_ALL * best["kernels"]
            and other["attentions"] == best["attentions"]
        ):
            best = other
    is_best = is_one_of(rows["module"], best["module"])
    # A model may have one class for its dense layers and another for its expert layers.
    is_beside = (calls.parents >= 0) & np.isin(calls.parents, calls.parents[is_best]) & is_block
    is_named = each_distinct(rows["module"], lambda name: name.str.contains(_NAMED_AS_LAYER))
    return is_best | (is_beside & filled(is_named, False))
