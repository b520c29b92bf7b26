"""The calls of a profile's `nn.Module`s as a tree, and which call each op belongs to."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints, filled, filtered, find, is_one_of, pick
from stages.algorithms.forest import Forest
from stages.algorithms.text_columns import each_distinct
from stages.model.host_ops import MODULE_PREFIX, sequence_owners

OP_COLUMNS = ("op_id", "kind", "name", "module_id", "parent_id", "sequence", "is_backward")
"""What `ModuleCalls` reads of `ops`."""


class ModuleCalls:
    """`rows` has the `instance` and `module` (its class) of each call, in start order.

    Methods give row numbers of `rows`, and -1 for no call.
    """

    def __init__(self, ops: pl.DataFrame) -> None:
        self._ops = ops
        self._op_ids = ops["op_id"].to_numpy()
        is_call = is_one_of(ops["kind"], "module")
        calls = filtered(ops[["op_id", "name", "module_id"]], is_call)
        instances = each_distinct(calls["name"], lambda name: name.str.strip_prefix(MODULE_PREFIX))
        classes = each_distinct(instances, lambda name: name.str.replace(r"_\d+$", ""))
        self.rows = pl.DataFrame({"instance": instances, "module": classes})
        self.parents = _rows_of(calls["op_id"].to_numpy(), calls["module_id"])
        self.forest = Forest(self.parents)
        # What a module launches with no op around it names the module itself.
        own = np.where(is_call, self._op_ids, filled(ops["module_id"], -1))
        self._of_op = find(calls["op_id"].to_numpy(), own)

    def __len__(self) -> int:
        return self.rows.height

    def launching(self, kernels: pl.DataFrame) -> Ints:
        """For each kernel, the innermost call that launched it."""
        return pick(self._of_op, _rows_of(self._op_ids, kernels["op_id"]), -1)

    def differentiated_by(self, kernels: pl.DataFrame) -> Ints:
        """For each kernel of a backward pass, the call whose gradient it computes."""
        parents = _rows_of(self._op_ids, self._ops["parent_id"])
        sequences = filled(self._ops["sequence"], -1)
        nodes = nearest_marked(parents, filled(self._ops["is_backward"], False) & (sequences >= 0))
        node = pick(nodes, _rows_of(self._op_ids, kernels["op_id"]), -1)
        return self.of_forward_ops(pick(sequences, node, -1))

    def of_forward_ops(self, sequences: Ints) -> Ints:
        """For each of autograd's sequence numbers, the call that ran its forward op."""
        numbers, rows = sequence_owners(self._ops, is_backward=False)
        return pick(self._of_op[rows], find(numbers, sequences), -1)

    def sums(self, calls: Ints, values: Ints | None = None) -> Ints:
        """For each call, how often `calls` names it, or the sum of the `values` where it does."""
        weights = None if values is None else values[calls >= 0]
        return np.bincount(calls[calls >= 0], weights, len(self)).astype(np.int64)

    def totals(self, calls: Ints, values: Ints | None = None) -> Ints:
        """`sums`, with those of the calls inside each call added."""
        return self.forest.with_descendants(self.sums(calls, values))


def has_modules(ops: pl.DataFrame) -> bool:
    return bool((ops["kind"] == "module").any())


def nearest_marked(parents: Ints, is_marked: Flags) -> Ints:
    """For each row of a tree, itself or its nearest ancestor that is marked, or -1."""
    found = np.arange(len(parents))
    pending = np.flatnonzero(~is_marked)
    while len(pending):
        found[pending] = parents[found[pending]]
        pending = pending[found[pending] >= 0]
        pending = pending[~is_marked[found[pending]]]
    return found


def _rows_of(sorted_ids: Ints, ids: pl.Series) -> Ints:
    return find(sorted_ids, filled(ids, -1))
