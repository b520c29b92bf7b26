"""Finds the first and the last step of a device, if the capture has only part of them."""

import numpy as np

from stages.algorithms.arrays import Ints

_MOST_COMPARED = 16


def partial_steps(symbols: Ints, steps: Ints) -> list[int]:
    """`symbols` and `steps` have an entry for each kernel, in issue order; no step is below 0."""
    counted = steps[steps >= 0]
    numbers = np.unique(counted[np.flatnonzero(np.diff(counted, prepend=-1))])
    if len(numbers) < 2:
        return []
    near = np.union1d(numbers[: _MOST_COMPARED + 1], numbers[-_MOST_COMPARED - 1 :])
    kernels = [symbols[steps == number] for number in near]
    # The other end may be cut short too, and is then no measure of a whole step.
    whole = kernels[1:-1]
    found = []
    if _lacks_its_end(kernels[0][::-1], [one[::-1] for one in whole or kernels[1:]]):
        found.append(int(numbers[0]))
    if _lacks_its_end(kernels[-1], whole or kernels[:1]):
        found.append(int(numbers[-1]))
    return found


def _lacks_its_end(step: Ints, others: list[Ints]) -> bool:
    """Steps may differ in length, so this takes two of three signs: it is shorter than all the
    others, it is the beginning of one of them, and it ends as none of them does."""
    longer = [one for one in others if len(step) < 0.99 * len(one)]
    is_short = len(longer) == len(others)
    is_a_beginning = any(np.mean(one[: len(step)] == step) >= 0.95 for one in longer)
    endings = {int(one[-1]) for one in others}
    ends_unlike = len(endings) < len(others) and int(step[-1]) not in endings
    is_far_shorter = (
        all(2 * len(step) < len(one) for one in others) and int(step[-1]) not in endings
    )
    return is_short + is_a_beginning + (ends_unlike or is_far_shorter) >= 2
