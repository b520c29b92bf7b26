"""Tells which repeat of a kernel sequence is the step, if any is.

A step is a whole pass of the model; in training, all passes up to an update of the weights.
"""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags
from stages.analyze.structure.issued_kernels import IssuedKernels
from stages.analyze.structure.pass_markers import Marker, pass_markers
from stages.analyze.structure.repeats import Repeat, repeats_of, repeats_of_pauses
from stages.model.kernel_kinds import BACKWARD

_HAS_LAYERS = 0.7
"""A unit with this much inner repetition holds several like layers."""
_HAS_SOME_LAYERS = 0.4
_MOST_ATTENTION_IN_A_BLOCK = 7
"""Some models repeat a block of unlike layers, such as five local ones and a global one."""


def step_repeat(sequence: IssuedKernels) -> tuple[Repeat, Marker | None] | None:
    """The repeat whose units are steps, with the kind of kernel that showed it, if one did."""
    if len(sequence.names) < 2:
        return None
    repeats, markers = list(repeats_of(sequence, 1)), pass_markers(sequence)
    backward = np.flatnonzero(sequence.named(BACKWARD))
    has_optimizer = any(marker.kind == "optimizer" for marker in markers)
    for marker in markers:
        found = _by_marker(sequence, repeats, marker)
        if found is None:
            continue
        if marker.kind == "optimizer" or not np.median(found.counts(backward)):
            return found, marker
        # These are microbatches. Where no update repeats, the capture has at most one step.
        if has_optimizer:
            return None
        return _with_accumulation(found, _with_runs(sequence, repeats)), marker
    if has_optimizer and len(backward):
        return None
    found = _by_structure(_with_runs(sequence, repeats))
    return None if found is None or _is_a_layer(found, bool(markers)) else (found, None)


def _with_runs(sequence: IssuedKernels, repeats: list[Repeat]) -> list[Repeat]:
    """`repeats`, and also those of short runs of names and of long pauses.

    They find the steps in which no single kernel name occurs just once.
    """
    runs = (*repeats_of(sequence, 2), *repeats_of(sequence, 6))
    return [*repeats, *runs, *repeats_of_pauses(sequence)]


def _best_first(repeats: Iterable[Repeat], good: Callable[[Repeat], Flags]) -> list[Repeat]:
    scored = [(one.score(good(one)), one) for one in repeats]
    return [one for score, one in sorted(scored, key=lambda pair: -pair[0]) if score > 0]


def _by_marker(sequence: IssuedKernels, repeats: list[Repeat], marker: Marker) -> Repeat | None:
    """The finest repeat that has the marker in each unit."""
    if len(bursts := marker.bursts()) > 1:
        repeats = [Repeat(sequence, bursts), *repeats]
    for one in _best_first(repeats, lambda one: one.is_usual & (one.counts(marker.positions) > 0)):
        likeness = one.likeness() if one.is_ordered else 0
        if marker.kind == "optimizer":
            # A model may update its weights at two places of a step.
            if likeness >= 0.8 and one.likeness(2) < likeness + 0.1:
                return one
        # The names of matmuls may change with the batch size.
        elif likeness >= (0.5 if len(one.anchors) > 3 else 0.7):
            return one
    return None


def _by_structure(repeats: list[Repeat]) -> Repeat | None:
    """The finest repeat whose units hold layers. Failing that, the coarsest that is steady."""
    regular = _best_first(repeats, lambda one: one.is_usual)
    # With no marker to go by, a stray kernel in some layers must not pass for an anchor.
    even = [one for one in regular if one.near_share(1 / 3) >= 0.7]
    for one in sorted(even, key=lambda one: -len(one.lengths) * one.near_share(0.1)):
        is_alike = one.likeness() >= (0.7 if len(one.anchors) > 3 else 0.9)
        # What makes the passes differ also breaks the repetition within each.
        varies = _is_steady(one) and not one.is_exact
        if is_alike and one.inner_repetition >= (_HAS_SOME_LAYERS if varies else _HAS_LAYERS):
            return _with_accumulation(one, regular)
    steady = [one for one in regular if one.is_exact or _is_steady(one)]
    longest = max((one.length for one in steady), default=0)
    return next((one for one in steady if one.length >= 0.8 * longest), None)


def _is_steady(repeat: Repeat) -> bool:
    is_long = len(repeat.lengths) >= 4 and repeat.length >= 8
    return (
        is_long
        and repeat.near_share(1 / 4) >= 0.75
        and repeat.likeness() >= 0.85
        and repeat.is_ordered
    )


def _with_accumulation(passes: Repeat, repeats: list[Repeat]) -> Repeat:
    """A coarser repeat, if after a fixed number of passes come enough kernels to be an update.

    A few kernels at such an interval are more likely to be logging.
    """
    usual = passes.lengths.min() if passes.is_usual.all() else passes.length
    for one in _best_first(repeats, lambda one: one.is_usual):
        inside = one.counts(passes.anchors)
        is_fixed = inside[0] > 1 and (inside == inside[0]).all()
        if is_fixed and one.length - inside[0] * usual >= usual / 10 and one.is_exact:
            return one
    return passes


def _is_a_layer(repeat: Repeat, marker_is_outside: bool) -> bool:
    """Whether the capture is one pass, or part of one, and the units are its layers."""
    sequence, has_layers = repeat.sequence, repeat.inner_repetition >= _HAS_LAYERS
    is_attention = sequence.where(pl.col("kind") == "attention") | sequence.named("softmax")
    attention = np.median(repeat.counts(np.flatnonzero(is_attention)))
    if marker_is_outside:
        return not has_layers or bool(0 < attention <= _MOST_ATTENTION_IN_A_BLOCK)
    if has_layers or repeat.has_rhythm:
        return False
    first, last = repeat.anchors[[0, -1]]
    has_head = not np.isin(sequence.symbols[last:], np.unique(sequence.symbols[first:last])).all()
    has_stem = first > 2 * repeat.length + len(sequence) / 10
    is_plain_loop = repeat.is_exact and not has_head and not has_stem
    return bool(attention == 1) or not (
        is_plain_loop or repeat.inner_repetition >= _HAS_SOME_LAYERS
    )
