"""Kernels that a model runs at one place of a pass, and never in each of its layers."""

from dataclasses import dataclass

import numpy as np

from stages.algorithms.arrays import Flags, Ints
from stages.analyze.structure.issued_kernels import IssuedKernels
from stages.model.kernel_kinds import BACKWARD

# For each kind: what a name has, what it must not have, and whether a pass begins with it.
_MARKERS = {
    "optimizer": (
        r"(^|[^h])adam|adagrad|adafactor|rmsprop|sgd|lamb(stage|apply|update|next|_)|applymomentum"
        r"|multi_tensor_apply|(^|_|aclnn)foreach|optimizer",
        r"zerofunctor|foreach_?zero|copyfunctor|foreach_?copy|copy<",
        False,
    ),
    "embedding": (r"embedding", rf"rotary|rope|position|timestep|{BACKWARD}", True),
    "sampling": (r"argmax|multinomial|sampl(ing|er)|top_?k_?top_?p", r"pool|upsampl|grid", False),
}


@dataclass(frozen=True)
class Marker:
    kind: str
    positions: Ints
    begins_pass: bool
    matrix_positions: Ints

    def bursts(self) -> Ints:
        """One position for each run of markers with no matrix kernel in between.

        It is the run's first if the marker begins a pass, and otherwise its last.
        """
        changes = np.diff(np.searchsorted(self.matrix_positions, self.positions)) > 0
        outer = np.append(True, changes) if self.begins_pass else np.append(changes, True)
        return np.compress(outer, self.positions)

    def allows(self, cuts: Ints) -> Flags:
        """Whether a step may begin at each position: on the outer side of a burst, with no matrix
        kernel in between."""
        bursts = self.bursts()
        index = np.searchsorted(bursts, cuts) - (not self.begins_pass)
        near = bursts[index.clip(0, len(bursts) - 1)]
        work_before = np.searchsorted(self.matrix_positions, [cuts, near])
        return np.asarray((index >= 0) & (index < len(bursts)) & (work_before[0] == work_before[1]))


def pass_markers(sequence: IssuedKernels) -> list[Marker]:
    """The kinds that the sequence has, the most telling first."""
    found = (
        Marker(kind, np.flatnonzero(sequence.named(has, lacks)), begins, sequence.matrix_positions)
        for kind, (has, lacks, begins) in _MARKERS.items()
    )
    return [marker for marker in found if len(marker.positions)]
