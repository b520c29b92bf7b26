"""Finds the first and the last step of a device, if the capture has only part of them."""

import numpy as np

from stages.algorithms.arrays import Ints

_MOST_COMPARED = 16
_ENDING = 8
"""This many kernels are a step's ending."""


def partial_steps(symbols: Ints, steps: Ints, has_first_start: bool = False) -> list[int]:
    """`symbols` and `steps` have an entry for each kernel, in issue order; no step is below 0.

    `has_first_start` says that the capture is known to hold the start of its first step.
    """
    counted = steps[steps >= 0]
    numbers = np.unique(counted[np.flatnonzero(np.diff(counted, prepend=-1))])
    if len(numbers) < 2:
        return []
    near = np.union1d(numbers[: _MOST_COMPARED + 1], numbers[-_MOST_COMPARED - 1 :])
    kernels = [symbols[steps == number] for number in near]
    # The other end may be cut short too, and is then no measure of a whole step.
    first, *whole, last = kernels
    if whole and _are_plain_steps(first, last, whole):
        return []
    found = []
    if not has_first_start and _lacks_its_end(first[::-1], [one[::-1] for one in whole or [last]]):
        found.append(int(numbers[0]))
    if _lacks_its_end(last, whole or [first]):
        found.append(int(numbers[-1]))
    return found


def _are_plain_steps(first: Ints, last: Ints, between: list[Ints]) -> bool:
    """Whether both ends have the same kernels, and the steps between them do more, such as logging
    or an optimizer's update. Cuts would not leave the same kernels of two different parts."""
    return np.array_equal(first, last) and not np.isin(between[0], first).all()


def _lacks_its_end(step: Ints, others: list[Ints]) -> bool:
    """Steps may differ in length, so this takes two of three signs: it is shorter than all the
    others, it is the beginning of one of them, and it ends as none of them does."""
    longer = [one for one in others if len(step) < 0.99 * len(one)]
    is_short = len(longer) == len(others)
    is_a_beginning = any(_is_beginning_of(step, one) for one in longer)
    endings = {int(one[-1]) for one in others}
    ends_unlike = len(endings) < len(others) and int(step[-1]) not in endings
    is_far_shorter = (
        all(2 * len(step) < len(one) for one in others) and int(step[-1]) not in endings
    )
    return is_short + is_a_beginning + (ends_unlike or is_far_shorter) >= 2


def _is_beginning_of(step: Ints, longer: Ints) -> bool:
    """A step with fewer microbatches also begins like a longer one, but it has its ending."""
    beginning, ending = longer[: len(step)], step[-_ENDING:]
    is_finished = np.array_equal(ending, longer[-_ENDING:]) and not np.array_equal(
        ending, beginning[-_ENDING:]
    )
    return bool(np.mean(beginning == step) >= 0.95) and not is_finished
