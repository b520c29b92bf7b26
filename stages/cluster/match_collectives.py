"""Finds the calls on other ranks that belong to the same collective or p2p transfer.

If all ranks of a group have equally many calls of a kind in a step, their nth calls are one
collective. That needs no clock, and gives the clocks' offsets. The remaining calls are matched by
their end times, corrected by those offsets.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints, find, occurrence, order_by, pick
from stages.algorithms.group_ids import (
    argmax_by_id,
    group_ids,
    low_median,
    max_by_id,
    min_by_id,
    nearest_by_id,
    rows_by_id,
    sum_by_id,
    varies_by_id,
)
from stages.cluster.clock_offsets import DRIFT_DIVISOR, Clocks
from stages.cluster.pipeline_stages import in_first_stage, is_pipelined, neighbours
from stages.cluster.step_batch import RECEIVE, ROOTED, SEND, SEND_RECEIVE, StepBatch, int_column
from stages.cluster.unnamed_groups import infer_groups

_MATCH_DIVISOR = 1000
"""The ends of matching calls may differ by a further step duration divided by this."""
_WRAPPING_SHARE = 0.2


@dataclass(frozen=True)
class Matches:
    """Which calls belong together. Arrays have one entry per call, with -1 for none."""

    group: Ints
    """The id of the call's communication group, whether named or inferred."""
    collective: Ints
    """An id shared by all the calls of one collective."""
    partner: Ints
    """The call at the other end of a send or a receive."""
    is_p2p: Flags
    """Whether the call is point to point, and so can have a `partner` but no `collective`."""
    is_matched: Flags
    is_first_stage: Flags
    """One entry per rank index: whether it is in the first pipeline stage."""
    clocks: Clocks


def match(batch: StepBatch) -> Matches:
    """Match the batch's calls, first by order and then by time, and align the ranks' clocks."""
    is_first_stage = in_first_stage(batch)
    has_peer = (int_column(batch.calls, "peer") >= 0) & (batch.pattern < SEND_RECEIVE)
    is_p2p = batch.pattern <= (SEND_RECEIVE if is_pipelined(batch, is_first_stage) else RECEIVE)
    group = batch.group.copy()
    if (unnamed := (group < 0) & ~is_p2p).any():
        group[unnamed] = group.max() + 1 + infer_groups(batch, unnamed)
    collective, partner = np.full((2, len(group)), -1)
    shared = np.flatnonzero(~is_p2p)
    collective[shared] = _match_in_order(batch, shared, group[shared])
    peer = _rank_index_of(batch, int_column(batch.calls, "peer"))
    _pair_in_order(batch, np.flatnonzero(has_peer & (peer >= 0)), peer, partner)

    clocks = _clocks_from(batch, collective, partner)
    loose = shared[collective[shared] < 0]
    _match_by_time(batch, loose, group[loose], clocks, collective)
    unpaired = is_p2p & (partner < 0)
    options = pl.concat(
        [
            _stated_partners(batch, np.flatnonzero(unpaired & has_peer & (peer >= 0)), peer),
            _possible_partners(batch, np.flatnonzero(unpaired & ~has_peer), is_first_stage),
        ]
    )
    _pair_by_time(batch, options, np.flatnonzero(is_p2p), clocks, partner)
    if (unpaired & ~has_peer & (partner >= 0)).any():
        # A step has far more of these pairs than collectives, so they set the clocks better.
        clocks = _clocks_from(batch, collective, partner)
        partner[unpaired] = -1
        _pair_by_time(batch, options, np.flatnonzero(is_p2p), clocks, partner)
    is_matched, has_foreign_ranks = _drop_impossible(batch, clocks, collective, partner)
    if has_foreign_ranks:
        clocks = _clocks_from(batch, collective, partner)
    return Matches(group, collective, partner, is_p2p, is_matched, is_first_stage, clocks)


def _clocks_from(batch: StepBatch, collective: Ints, partner: Ints) -> Clocks:
    """Clock offsets, from the ends of the calls that are matched so far."""
    calls = np.arange(len(partner))
    matched = np.flatnonzero((collective >= 0) & ~_may_only_send(batch, collective))
    paired = np.flatnonzero((partner > calls) & (partner[partner] == calls))
    clocks, firsts = Clocks(len(batch.rank)), min_by_id(matched, collective[matched])
    clocks.fit(batch, np.append(matched, paired), np.append(firsts, partner[paired]))
    return clocks


def _may_only_send(batch: StepBatch, collective: Ints) -> Flags:
    """For each call, whether its ranks need not end it together.

    DeepEP can run one kernel to send and another, of the same name, to receive. Only the second
    waits, so of all-to-all kernels only the longer half is trusted.
    """
    doubtful = np.zeros(len(collective), bool)
    is_exchange = batch.calls["kind"].eq_missing("all_to_all") & batch.calls["found_in"].eq_missing(
        "kernel"
    )
    if len(calls := np.flatnonzero(is_exchange.to_numpy() & (collective >= 0))):
        longest = max_by_id(batch.duration[calls], collective[calls])
        group = min_by_id(batch.rank_index[calls], collective[calls])
        is_short = longest <= low_median(longest.astype(np.float64), group)
        doubtful[calls] = is_short & (longest < max_by_id(longest, group))
    return doubtful


def _rank_index_of(batch: StepBatch, ranks: Ints) -> Ints:
    """The rank index of the rank that each call names in `ranks`; -1 for a missing rank.

    Where ranks have several devices, a call on the nth device goes to the nth device.
    """
    nth = occurrence(batch.rank)
    width = nth.max() + 1
    found = find(batch.rank * width + nth, ranks * width + nth[batch.rank_index])
    return np.where(ranks >= 0, found, -1)


def _match_in_order(batch: StepBatch, calls: Ints, group: Ints) -> Ints:
    """A collective id for each of `calls`, or -1. `group` has one entry for each of them.

    Calls match by position if all ranks have equally many, else by the files' sequence numbers.
    """
    if not len(calls):
        return calls
    series = group_ids(group, batch.kind[calls], batch.step[calls])
    own = group_ids(series, batch.rank_index[calls])
    counts = np.bincount(own)[own]
    agree = ~varies_by_id(counts, series)
    sequence = int_column(batch.calls, "sequence")[calls]
    number = np.where(agree, 0, sequence)
    repeat = occurrence(group_ids(own, number))
    usable = agree | (min_by_id(sequence, series) >= 0)
    return np.where(usable, group_ids(series, number, repeat), -1)


def _pair_in_order(batch: StepBatch, calls: Ints, peer: Ints, partner: Ints) -> None:
    """Set `partner` of the nth send and nth receive between two ranks, if the counts are equal."""
    if not len(calls):
        return
    sends = batch.pattern[calls] == SEND
    ends = batch.rank_index[calls], peer[calls]
    route = group_ids(np.where(sends, *ends), np.where(sends, *ends[::-1]), batch.group[calls])
    series = group_ids(route, batch.step[calls])
    even = sum_by_id(sends * 2 - 1, series) == 0
    ordered = calls[even][order_by(series[even])]
    sending, receiving = (ordered[batch.pattern[ordered] == pattern] for pattern in (SEND, RECEIVE))
    partner[sending], partner[receiving] = receiving, sending


def _match_by_time(
    batch: StepBatch, calls: Ints, group: Ints, clocks: Clocks, collective: Ints
) -> None:
    """Set `collective` for `calls`: each joins the call that ends nearest to it on the rank of its
    group that has most calls.
    """
    if not len(calls):
        return
    channel = group_ids(group, batch.kind[calls])
    own = group_ids(channel, batch.rank_index[calls])
    rows = rows_by_id(own)
    parts, heads = [calls[one] for one in rows], [one[0] for one in rows]
    for part, first in zip(parts, min_by_id(own, channel)[heads], strict=True):
        if (
            clocks.clock_reference[batch.rank_index[part[0]]]
            != clocks.clock_reference[batch.rank_index[parts[first][0]]]
        ):
            clocks.guess(batch, part, parts[first])
    series = group_ids(channel, batch.step[calls])
    own = group_ids(series, batch.rank_index[calls])
    fullest = own[argmax_by_id(np.bincount(own)[own], series)]
    found, miss = _nearest_end(batch, clocks, calls, fullest, calls, own)
    claim = group_ids(own, found)
    best = (argmax_by_id(-miss, claim) == np.arange(len(calls))) & _is_near(
        batch, clocks, calls, miss
    )
    collective[calls[best]] = collective.max() + 1 + group_ids(found[best])


def _stated_partners(batch: StepBatch, calls: Ints, peer: Ints) -> pl.DataFrame:
    """Options for `_pair_by_time`, for calls that name the rank at their other end."""
    return pl.DataFrame(
        {"call": calls, "other": peer[calls], "adjacent": np.ones(len(calls), bool)}
    )


def _possible_partners(batch: StepBatch, calls: Ints, is_first_stage: Flags) -> pl.DataFrame:
    """Options for `_pair_by_time`, for calls that name no rank: their pipeline neighbours."""
    own = pl.DataFrame(
        {"call": calls, "group": batch.group[calls], "rank_index": batch.rank_index[calls]}
    )
    if not len(calls):
        return _stated_partners(batch, calls, calls)
    others = neighbours(batch, np.flatnonzero(batch.pattern <= SEND_RECEIVE), is_first_stage)
    found = own.join(others, on=["group", "rank_index"]).sort("call", "other")
    return found.select("call", "other", "adjacent")


def _pair_by_time(
    batch: StepBatch, options: pl.DataFrame, p2p: Ints, clocks: Clocks, partner: Ints
) -> None:
    """Set `partner` of unpaired p2p calls to the fitting call that ends nearest.

    `options` has a row for each `call` and each `other` rank index that may be its partner, and
    says whether their stages are `adjacent`. `p2p` has the row numbers of all p2p calls.
    """
    if options.is_empty():
        return
    calls, other = int_column(options, "call"), int_column(options, "other")
    bounds = np.searchsorted(batch.rank_index[p2p], np.arange(len(batch.rank) + 1))
    tried = options.filter("adjacent").select(
        "other", one=pl.lit(pl.Series(batch.rank_index)).gather(pl.col("call"))
    )
    for two, one in tried.unique().sort("one", "other").iter_rows():
        if clocks.clock_reference[one] != clocks.clock_reference[two]:
            clocks.guess(batch, *(p2p[bounds[at] : bounds[at + 1]] for at in (one, two)))
    # A send pairs with a receive; a batched send and receive pairs with any p2p call.
    asking = np.concatenate([calls] * 3)
    wanted = np.repeat([SEND, RECEIVE, SEND_RECEIVE], len(calls))
    fits = (wanted != batch.pattern[asking]) | (wanted == SEND_RECEIVE)
    asking, wanted, other = asking[fits], wanted[fits], np.tile(other, 3)[fits]
    wraps = np.tile(~options["adjacent"].to_numpy(), 3)[fits]
    both = np.append(asking, p2p)
    key = group_ids(
        np.append(other, batch.rank_index[p2p]),
        np.append(wanted, batch.pattern[p2p]),
        batch.step[both],
        batch.group[both],
    )
    found, miss = _nearest_end(batch, clocks, asking, key[: len(asking)], p2p, key[len(asking) :])
    # A batched call to two ranks ends with the later partner, so the other may be far off.
    batched = (batch.pattern[asking] == SEND_RECEIVE) | (wanted == SEND_RECEIVE)
    best = argmax_by_id(-miss, asking) == np.arange(len(asking))
    # Only an interleaved schedule joins the last stage to the first, and then it does so often.
    if (best & wraps).sum() < _WRAPPING_SHARE * len(np.unique(asking[wraps])):
        best = (argmax_by_id(-miss, group_ids(asking, wraps)) == np.arange(len(asking))) & ~wraps
    best &= (found >= 0) & (batched | _is_near(batch, clocks, asking, miss))
    partner[asking[best]] = found[best]


def _nearest_end(
    batch: StepBatch,
    clocks: Clocks,
    calls: Ints,
    keys: Ints,
    candidates: Ints,
    candidate_keys: Ints,
) -> tuple[Ints, Ints]:
    """For each of `calls`, the candidate with the same key that ends nearest, and the distance."""
    both, count = np.append(calls, candidates), len(calls)
    kinds = group_ids(
        np.append(keys, candidate_keys), clocks.clock_reference[batch.rank_index[both]]
    )
    ends = batch.end[both] - clocks.offset[batch.rank_index[both]]
    found, miss = nearest_by_id(kinds[:count], ends[:count], kinds[count:], ends[count:])
    return pick(candidates, found, -1), miss


def _is_near(batch: StepBatch, clocks: Clocks, calls: Ints, miss: Ints) -> Flags:
    """For each of `calls`, whether an end that is `miss` away is close enough to match."""
    uncertainty = (
        int_column(batch.rank_steps, "duration_ns")[batch.rank_step[calls]] // _MATCH_DIVISOR
    )
    return np.asarray(miss <= clocks.tolerance_ns + uncertainty + batch.duration[calls] // 2)


def _drop_impossible(
    batch: StepBatch, clocks: Clocks, collective: Ints, partner: Ints
) -> tuple[Flags, bool]:
    """Undo, in place, matches in which one call ends before another begins.

    Returns whether each call is matched, and whether some rank seems to be from another job because
    most of its matches were impossible.
    """
    start = batch.start - clocks.offset[batch.rank_index]
    uncertainty = int_column(batch.rank_steps, "duration_ns")[batch.rank_step] // DRIFT_DIVISOR
    end = start + batch.duration + clocks.tolerance_ns + uncertainty
    matched = np.flatnonzero(collective >= 0)
    shared = np.bincount(collective[matched])[collective[matched]] > 1
    overlap = max_by_id(start[matched], collective[matched]) <= min_by_id(
        end[matched], collective[matched]
    )
    # Some offset always aligns one pair of calls, even from two jobs that use the same group name.
    # So each rank is judged by the majority of its collectives.
    votes = np.where(overlap, 1, -1) * (shared & (batch.pattern[matched] != ROOTED))
    votes[~overlap & _may_only_send(batch, collective)[matched]] = 0
    is_foreign = sum_by_id(votes, batch.rank_index[matched]) < 0
    shared &= ~is_foreign
    is_matched = np.zeros(len(start), bool)
    is_matched[matched] = shared & (overlap | (batch.pattern[matched] == ROOTED))
    collective[matched[~(shared & overlap)]] = -1
    partner[(batch.pattern != SEND) & (start[partner] > end)] = -1
    return is_matched | (partner >= 0), bool(is_foreign.any())
