"""Gives a device the steps of another rank, with which it shares collectives."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints
from stages.analyze.structure.cut_sequence import NO_STEP
from stages.analyze.structure.issued_kernels import IssuedKernels


def steps_of_peer(sequence: IssuedKernels, calls: pl.DataFrame, own: Ints | None) -> Ints:
    """The step of each position. `calls` are the device's rows of `peer_steps`, and `own` the
    steps that it found alone.

    The peer tells the step of each shared call. Between the last call of a step and the first of
    the next, the device changes step where the peer does if it runs as many kernels there; else
    where it found a boundary itself, or at its longest pause.
    """
    rows = np.searchsorted(sequence.kernels["kernel_id"].to_numpy(), calls["kernel_id"].to_numpy())
    position = pl.col("position")
    spans = (
        calls.with_columns(position=sequence.by_row(np.arange(len(sequence)))[rows])
        .sort("position")
        .group_by("step", maintain_order=True)
        .agg(
            first=position.first(),
            last=position.last(),
            before=pl.col("kernels_before").first(),
            after=pl.col("kernels_after").last(),
        )
    )
    numbers, firsts, lasts, before, after = (column.to_numpy() for column in spans)
    own_starts = np.flatnonzero(np.diff(own if own is not None else [0])) + 1
    cuts = []
    for low, high, tail, lead in zip(lasts + 1, firsts[1:], after, before[1:], strict=False):
        found = own_starts[(low <= own_starts) & (own_starts <= high)]
        if high - low == tail + lead or high <= low:
            cuts.append(min(low + tail, high))
        elif len(found):
            cuts.append(found[0])
        else:
            cuts.append(low + sequence.pauses_ns[low : high + 1].argmax())
    leads, tails = firsts[1:] - cuts, cuts - lasts[:-1] - 1
    # With one step there is nothing to measure by, and the peer's counts have to do.
    start = firsts[0] - int((leads if cuts else before).max())
    end = lasts[-1] + 1 + int((tails if cuts else after).max())
    edges = np.maximum.accumulate([start, *cuts, end])
    labels = np.array([NO_STEP, *numbers, NO_STEP])
    return labels[np.searchsorted(edges, np.arange(len(sequence)), "right")]
