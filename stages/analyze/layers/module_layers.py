"""Finds the layers of a forward pass from the calls of modules."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints, pick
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
    members = pl.DataFrame({"call": pick(layer_calls, launchers, -1)}).with_row_index("place")
    place = pl.col("place").cast(pl.Int64)
    spans = (
        members.filter(pl.col("call") >= 0)
        .group_by("call")
        .agg(first=place.min(), stop=place.max() + 1)
        .sort("first")
    )
    names = calls.rows["instance"].gather(spans["call"])
    firsts, stops = spans["first"].to_numpy(), spans["stop"].to_numpy()
    if not len(firsts):
        return Runs.none(), names
    # A pass calls the modules in the order in which the first pass did.
    order = names.to_frame("name").with_row_index().select(pl.col("index").min().over("name"))
    goes_back = np.diff(order.to_series().to_numpy().astype(np.int64)) <= 0
    begins_pass = np.append(True, goes_back | (np.diff(sequence.steps[firsts]) != 0))
    stops = np.minimum(stops, np.append(firsts[1:], len(sequence)))
    return Runs(firsts, stops, begins_pass, np.zeros(len(firsts), bool)), names


def _is_layer(sequence: OpTypeSequence, calls: ModuleCalls, launchers: Ints) -> Flags:
    """Marks the calls of the class that launches most kernels, among the classes that have several
    objects and modules inside them. A class that only holds a stack of another gives way to it."""
    name = pl.col("module").cast(pl.String)
    rows = calls.rows.with_columns(
        parent=calls.parents,
        kernels=calls.totals(launchers),
        matrices=calls.totals(launchers[sequence.is_matrix]),
        attentions=calls.totals(launchers[sequence.of_kind("attention")]),
        has_children=np.isin(np.arange(len(calls)), calls.parents),
    ).with_columns(is_block=pl.col("has_children") & (pl.col("matrices") > 0))
    classes = (
        rows.filter("is_block")
        .group_by("module")
        .agg(pl.col("kernels", "attentions").sum(), pl.col("instance").n_unique(), calls=pl.len())
        .filter(pl.col("instance") > 1, ~name.str.contains(_CONTAINER))
        .filter(pl.col("kernels") >= _LEAST_SHARE * np.count_nonzero(launchers >= 0))
        .sort(-pl.col("kernels"), name)
        .to_dicts()
    )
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
    is_best = pl.col("module") == best["module"]
    # A model may have one class for its dense layers and another for its expert layers.
    is_beside = (pl.col("parent") >= 0) & is_best.any().over("parent") & pl.col("is_block")
    is_layer = is_best | (is_beside & name.str.contains(_NAMED_AS_LAYER))
    return rows.select(is_layer.fill_null(False)).to_series().to_numpy()
