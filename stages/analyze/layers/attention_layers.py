"""Finds the layers of a model that has attention, from its kernels.

Each layer has one attention, its anchor. So layers are counted by their anchors, whatever else
differs between them: dense or expert layers, a first layer of its own, loops of any length.
A gap is the stretch of the sequence from one anchor to the next.
"""

import numpy as np

from stages.algorithms.arrays import Flags, Ints
from stages.analyze.layers.op_type_sequence import (
    OpTypeSequence,
    Runs,
    count_between,
    random_weights,
)
from stages.model.kernel_kinds import BACKWARD

ROUTING = r"topk|moe|gating"
"""Found in the op types of a layer that routes tokens to experts."""

_FEED_FORWARD = r"gelu|silu|swish|glu|relu|act_and_mul|^ffn|moe|groupedmatmul"
_NORM = r"(rms|layer)_?norm"
_BESIDE_ATTENTION = r"rotary|(^|_|norm)rope|reshape_?and_?cache|kv_?cache"
"""These stand in for an attention kernel whose name does not say what it is."""
_SQUARE = r"^(pows?|square)$"
_PASS_EDGE = r"embedding|loss|crossentropy|logsoftmax"
_EDGE_OR_ROUTING = r"^gatherv\d$|indexselect|argmax"
_SOFTMAX_REACH = 8
"""Attention written out has a matmul within this many kernels on each side of its softmax."""
_NEW_TYPES_AT_AN_EDGE = 4
_LEAST_ALIKE = 1 / 3
_TYPE_BUCKETS = 256


def attention_layers(sequence: OpTypeSequence) -> Runs:
    matmuls = np.flatnonzero(sequence.of_kind("matmul"))
    anchors, is_backward = _anchors(sequence, matmuls)
    if len(anchors) < 2:
        return Runs.none()
    begins_pass = _pass_starts(sequence, anchors, is_backward)
    runs = Runs(anchors, anchors + 1, begins_pass, is_backward)
    runs = runs.take(_in_repeating_pass(sequence, runs))
    return _widened(sequence, runs, matmuls) if len(runs.firsts) else runs


def _anchors(sequence: OpTypeSequence, matmuls: Ints) -> tuple[Ints, Flags]:
    """The first attention kernel of each layer, and whether it is of a backward pass."""
    anchors = np.flatnonzero(sequence.of_kind("attention"))
    if not len(anchors):
        anchors = _attention_softmaxes(sequence, matmuls)
    if not len(anchors):
        anchors = sequence.where(_BESIDE_ATTENTION)
    if len(anchors) < 2:
        return anchors, np.zeros(len(anchors), bool)
    is_gradient = sequence.types_matching(BACKWARD)

    def goes_on(anchors: Ints) -> Flags:
        steps, backward = sequence.steps[anchors], is_gradient[sequence.codes[anchors]]
        same: Flags = (steps[1:] == steps[:-1]) & (backward[1:] == backward[:-1])
        return same

    # One attention may be several kernels: split and combine, prefill and decode, a ring.
    is_same = goes_on(anchors) & (count_between(matmuls, anchors[:-1], anchors[1:]) == 0)
    anchors = anchors[np.append(True, ~is_same)]
    anchors = anchors[~_is_recomputed(is_gradient[sequence.codes[anchors]])]
    # Self-attention and cross-attention have no feed-forward part between them.
    feeds = count_between(sequence.where(_FEED_FORWARD), anchors[:-1], anchors[1:]) > 0
    if feeds.any():
        around = np.pad(feeds, 1, constant_values=True)
        is_second = goes_on(anchors) & ~feeds & around[:-2] & around[2:]
        anchors = anchors[np.append(True, ~is_second)]
    return anchors, is_gradient[sequence.codes[anchors]]


def _attention_softmaxes(sequence: OpTypeSequence, matmuls: Ints) -> Ints:
    found = sequence.where("softmax", unless=f"log_?softmax|entropy|{ROUTING}")
    before = count_between(matmuls, found - _SOFTMAX_REACH, found)
    after = count_between(matmuls, found, found + _SOFTMAX_REACH)
    routes = count_between(sequence.where(ROUTING), found, found + 3)
    return np.compress((before > 0) & (after > 0) & (routes == 0), found)


def _is_recomputed(is_backward: Flags) -> Flags:
    """Under activation checkpointing, a backward pass has a forward attention in each layer."""
    padded = np.pad(is_backward, 3)

    def backward_at(offset: int) -> Flags:
        return padded[3 + offset : len(padded) - 3 + offset]

    alternates = backward_at(-1) | (~backward_at(2) & backward_at(3))
    return ~is_backward & backward_at(1) & alternates


def _pass_starts(sequence: OpTypeSequence, anchors: Ints, is_backward: Flags) -> Flags:
    """A pass ends with its step or direction, or at a gap that has what the gaps near it lack:
    an embedding, a loss, a send or receive, or many other op types."""
    steps, lengths = sequence.steps[anchors], np.diff(anchors)
    ends = (steps[1:] != steps[:-1]) | (is_backward[1:] != is_backward[:-1])
    width = min(sequence.type_count, _TYPE_BUCKETS)
    # One row for each gap, with a column for each type and a last one for exchanges.
    holds = np.zeros((len(lengths), width + 1), bool)
    buckets = (np.arange(sequence.type_count) % width)[sequence.codes[anchors[0] : anchors[-1]]]
    holds[np.repeat(np.arange(len(lengths)), lengths), buckets] = True
    holds[:, width] = count_between(sequence.blocking_exchanges(), anchors[:-1], anchors[1:]) > 0
    holds[ends] = False

    def columns(pattern: str) -> Ints:
        return np.flatnonzero(sequence.types_matching(pattern, unless="rotary")) % width

    def held_within(*distances: int) -> Flags:
        near = np.zeros_like(holds)
        for distance in distances:
            near[distance:] |= holds[:-distance]
            near[:-distance] |= holds[distance:]
        return near

    # A gap is judged only between two others of its pass.
    around = np.pad(np.where(ends, np.iinfo(np.int64).max, lengths), 1, constant_values=-1)
    is_inner = np.pad(~ends, 1)
    is_inner = is_inner[:-2] & is_inner[2:]
    is_new = holds & ~held_within(1)
    edge, either, routing = (
        is_new[:, columns(pattern)].any(axis=1)
        for pattern in (_PASS_EDGE, _EDGE_OR_ROUTING, ROUTING)
    )
    # Hybrid models have another kind of layer at every second, third or fourth place.
    is_rare = is_new & ~held_within(2, 3, 4)
    # Routing gathers too, so an expert layer among dense ones would pass for an embedding.
    has_edge = edge | (either & ~routing) | is_rare[:, columns("argmax")].any(axis=1)
    is_longer = lengths > np.maximum(around[:-2], around[2:])
    is_foreign = is_rare.sum(axis=1) >= _NEW_TYPES_AT_AN_EDGE
    is_edge = has_edge | is_new[:, width] | (is_longer & is_foreign)
    return np.append(True, ends | (is_inner & is_edge))


def _in_repeating_pass(sequence: OpTypeSequence, runs: Runs) -> Flags:
    """Marks the anchors of the passes in which the layers resemble each other.

    Two layers do if the kernels next to their anchors are the same, or if their gaps hold the same
    kernels in any order, as when two streams run side by side.
    """
    anchors, passes = runs.firsts, runs.pass_ids
    weights = random_weights(sequence.type_count)[sequence.codes]
    surroundings = sum(
        weights.take(anchors + offset, mode="clip") * (2 * offset + 7) for offset in range(-2, 3)
    )
    contents = np.add.reduceat(weights, anchors)
    is_alike = np.zeros(len(anchors), bool)
    for signature in (np.asarray(surroundings), contents):
        for distance in (1, 2):
            same = signature[distance:] == signature[:-distance]
            same &= passes[distance:] == passes[:-distance]
            is_alike[distance:] |= same
            is_alike[:-distance] |= same
    sizes = np.bincount(passes)
    if is_alike.sum() < _LEAST_ALIKE * sizes[sizes > 1].sum():
        return np.zeros(len(anchors), bool)
    repeats: Flags = np.bincount(passes, is_alike) >= _LEAST_ALIKE * sizes
    return repeats[passes]


def _widened(sequence: OpTypeSequence, runs: Runs, matmuls: Ints) -> Runs:
    """Each anchor with the kernels of its layer. Every pass has at least two anchors."""
    anchors, passes = runs.firsts, runs.pass_ids
    heads = np.flatnonzero(runs.begins_pass)
    tails = np.append(heads[1:], len(anchors)) - 1
    previous = np.append(-1, anchors[:-1])
    gaps = anchors - previous - 1

    # What the first layer has before its anchor, and the last after it, is inside a layer. The
    # embedding's end of a pass tells this best: the other has a norm and a matmul, as a layer has.
    lead = sequence.agreement(anchors[heads], anchors[heads + 1], gaps[heads + 1], -1)
    trail = sequence.agreement(anchors[tails], anchors[tails - 1], gaps[tails], 1)
    has_projection = count_between(matmuls, anchors[heads] - lead, anchors[heads]) > 0
    lead = np.where(has_projection, lead, np.maximum(lead, gaps[tails] - trail))
    firsts = np.where(runs.is_backward, previous + 1 + trail[passes], anchors - lead[passes])
    firsts = np.clip(firsts, previous + 1, anchors)

    norms = _norm_starts(sequence)
    opening = _opening_norms(sequence, norms, matmuls, previous, anchors)
    has_norm = (opening >= 0) & ~runs.is_backward
    firsts = np.where(has_norm, opening, firsts)

    # The first layer begins as the second does, and the last ends as the one before it.
    firsts[heads] = anchors[heads] - (anchors[heads + 1] - firsts[heads + 1])
    by_norm = heads[has_norm[heads + 1]]
    projections = count_between(matmuls, firsts[by_norm + 1], anchors[by_norm + 1])
    own = _norm_before_projections(norms, matmuls, anchors[by_norm], projections)
    firsts[by_norm] = np.where(own >= 0, own, firsts[by_norm])
    stops = np.append(firsts[1:], 0)
    rest = firsts[tails] - anchors[tails - 1]
    stops[tails] = anchors[tails] + rest
    # If it is not like that one, it still has as many norms, and the model's last norm ends it.
    unlike = tails[has_norm[tails] & (trail < rest - 1)]
    inner_norms = count_between(norms, anchors[unlike - 1], firsts[unlike])
    closing = np.searchsorted(norms, anchors[unlike]) + inner_norms
    stops[unlike] = np.where(closing < len(norms), norms.take(closing, mode="clip"), stops[unlike])

    # The capture may start or end within a layer.
    missing = np.maximum(-firsts, 0) + np.maximum(stops - len(sequence), 0)
    is_whole = 4 * missing <= stops - firsts
    firsts = np.clip(firsts, previous + 1, anchors)
    stops = np.minimum(stops, np.append(firsts[1:], len(sequence)))
    return Runs(firsts, stops, runs.begins_pass, runs.is_backward).take(is_whole)


def _norm_starts(sequence: OpTypeSequence) -> Ints:
    """Where each norm begins: a fused one, or a square and a mean with the cast before them."""
    squares = sequence.where(_SQUARE)
    is_mean, is_cast = sequence.types_matching("^reducemean"), sequence.types_matching("^cast$")
    squares = squares[is_mean[sequence.codes.take(squares + 1, mode="clip")]]
    squares -= is_cast[sequence.codes.take(squares - 1, mode="clip")]
    return np.sort(np.append(sequence.where(_NORM, unless=BACKWARD), squares))


def _opening_norms(
    sequence: OpTypeSequence, norms: Ints, matmuls: Ints, previous: Ints, anchors: Ints
) -> Ints:
    """For each anchor, the norm that opens its layer, or -1 if the kernels do not show it.

    It is the first norm after the previous layer's feed-forward part that feeds a matmul. A norm
    that closes a layer feeds another norm, and those of queries and keys come later.
    """
    feeds = np.append(-1, sequence.where(_FEED_FORWARD))
    last_feed = feeds[np.searchsorted(feeds, anchors) - 1]
    next_matmul = np.searchsorted(matmuls, norms)
    feeding = np.append(norms[np.diff(next_matmul, append=len(matmuls)) > 0], len(sequence))
    found = feeding[np.searchsorted(feeding, last_feed)]
    is_found = (last_feed > previous) & (count_between(matmuls, found, anchors) > 0)
    return np.where(is_found, found, -1)


def _norm_before_projections(norms: Ints, matmuls: Ints, anchors: Ints, counts: Ints) -> Ints:
    """The norm that feeds the last `counts` matmuls before each anchor, or -1 if none does."""
    if not len(anchors):
        return anchors
    index = np.searchsorted(matmuls, anchors) - counts
    projection = matmuls.take(index, mode="clip")
    norm = norms.take(np.searchsorted(norms, projection) - 1, mode="clip")
    is_found = (index >= 0) & (norm < projection) & (count_between(matmuls, norm, projection) == 0)
    return np.where(is_found, norm, -1)
