"""Numbers a device's kernels by step, from the positions at which steps begin."""

import numpy as np

from stages.algorithms.arrays import Ints
from stages.analyze.structure.choose_repeat import step_repeat
from stages.analyze.structure.issued_kernels import IssuedKernels
from stages.analyze.structure.partial_steps import partial_steps
from stages.analyze.structure.step_starts import step_starts

NO_STEP = -1


def steps_by_repetition(sequence: IssuedKernels) -> Ints | None:
    """The step of each position, or None if nothing repeats that could be a step."""
    found = step_repeat(sequence)
    if found is None:
        return None
    starts = step_starts(*found)
    steps = numbered(sequence, starts[starts < len(sequence)])
    if steps[0] == 0 and 0 not in partial_steps(sequence.symbols, steps):
        steps += steps != NO_STEP
    counted = steps[steps != NO_STEP]
    return steps if len(counted) and counted[0] < counted[-1] else None


def numbered(sequence: IssuedKernels, starts: Ints) -> Ints:
    """The step of each position. The step that begins at the first of `starts` is step 1.

    What comes before it is step 0 if it is made of a step's kernels, and is set-up if not.
    """
    positions = np.arange(len(sequence))
    steps = np.searchsorted(starts, positions, "right")
    if len(starts) < 2:
        return steps if len(starts) else steps + NO_STEP
    first, last = starts[[0, -1]]
    in_steps = np.bincount(sequence.symbols[first:last], minlength=len(sequence.names)) > 0
    lengths = np.diff(starts)
    if first and (first > 2 * lengths.max() or in_steps[sequence.symbols[:first]].mean() < 0.75):
        steps[:first] = NO_STEP
    # After the last step, the program may go on to something else.
    end = last + int(np.median(lengths))
    if end < len(sequence):
        is_long = len(sequence) - last > 2 * lengths.max()
        if is_long or not in_steps[sequence.symbols[end:]].any():
            steps[end:] = NO_STEP
    if not in_steps[sequence.symbols[last]] and in_steps[sequence.symbols[last:]].mean() < 0.5:
        steps[last:] = NO_STEP
    return steps
