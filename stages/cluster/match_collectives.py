"""Finds each op's counterparts on the other ranks.

Where every rank of a group has as many ops of a kind in a step, the nth are one collective. That
needs no clock, and gives the clocks' offsets. The rest are matched by their aligned ends.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints, find, occurrence, order_by, pick
from stages.algorithms.group_ids import (
    classes,
    least,
    most,
    nearest,
    row_of_most,
    rows_by_class,
    total,
)
from stages.cluster.clock_offsets import CLOCK_DOUBT, Clocks
from stages.cluster.pipeline_stages import is_pipelined, leads_pipeline, neighbours
from stages.cluster.step_batch import RECEIVE, ROOTED, SEND, SEND_RECEIVE, Batch, column
from stages.cluster.unnamed_groups import infer_groups

_MATCH_DOUBT = 1000
"""Two ends can be those of one transfer if they are within this part of the step."""
_WRAPPING_SHARE = 0.2


@dataclass(frozen=True)
class Matches:
    """By op, with -1 for none."""

    group: Ints
    """As in the batch, with numbers after those for groups that have no name."""
    meeting: Ints
    """Which collective it is part of."""
    partner: Ints
    """The other end of a send or a receive."""
    is_exchange: Flags
    """Whether it is between two ranks, and so has a partner to look for and no meeting."""
    is_matched: Flags
    leads: Flags
    """By member: whether it is in the first pipeline stage."""
    clocks: Clocks


def match(batch: Batch) -> Matches:
    leads = leads_pipeline(batch)
    has_peer = (column(batch.ops, "peer") >= 0) & (batch.way < SEND_RECEIVE)
    is_exchange = batch.way <= (SEND_RECEIVE if is_pipelined(batch, leads) else RECEIVE)
    group = batch.group.copy()
    if (unnamed := (group < 0) & ~is_exchange).any():
        group[unnamed] = group.max() + 1 + infer_groups(batch, unnamed)
    meeting, partner = np.full((2, len(group)), -1)
    shared = np.flatnonzero(~is_exchange)
    meeting[shared] = _in_order(batch, shared, group[shared])
    peer = _member_of(batch, column(batch.ops, "peer"))
    _pair_in_order(batch, np.flatnonzero(has_peer & (peer >= 0)), peer, partner)

    clocks = _clocks_from(batch, meeting, partner)
    loose = shared[meeting[shared] < 0]
    _meet_by_time(batch, loose, group[loose], clocks, meeting)
    unpaired = is_exchange & (partner < 0)
    options = pl.concat(
        [
            _to_peers(batch, np.flatnonzero(unpaired & has_peer & (peer >= 0)), peer),
            _to_neighbours(batch, np.flatnonzero(unpaired & ~has_peer), leads),
        ]
    )
    _pair_by_time(batch, options, np.flatnonzero(is_exchange), clocks, partner)
    if (unpaired & ~has_peer & (partner >= 0)).any():
        # A step has far more of these pairs than collectives, so they set the clocks better.
        clocks = _clocks_from(batch, meeting, partner)
        partner[unpaired] = -1
        _pair_by_time(batch, options, np.flatnonzero(is_exchange), clocks, partner)
    is_matched, has_strangers = _drop_impossible(batch, clocks, meeting, partner)
    if has_strangers:
        clocks = _clocks_from(batch, meeting, partner)
    return Matches(group, meeting, partner, is_exchange, is_matched, leads, clocks)


def _clocks_from(batch: Batch, meeting: Ints, partner: Ints) -> Clocks:
    ops, met = np.arange(len(partner)), np.flatnonzero(meeting >= 0)
    paired = np.flatnonzero((partner > ops) & (partner[partner] == ops))
    clocks, firsts = Clocks(len(batch.rank)), least(met, meeting[met])
    clocks.learn(batch, np.append(met, paired), np.append(firsts, partner[paired]))
    return clocks


def _member_of(batch: Batch, ranks: Ints) -> Ints:
    """-1 for a missing rank. A rank with several devices has a member for each, in their order."""
    nth = occurrence(batch.rank)
    width = nth.max() + 1
    found = find(batch.rank * width + nth, ranks * width + nth[batch.member])
    return np.where(ranks >= 0, found, -1)


def _in_order(batch: Batch, ops: Ints, group: Ints) -> Ints:
    """Meetings by count where the ranks agree on it, else by the numbers that the files state."""
    if not len(ops):
        return ops
    series = classes(group, batch.kind[ops], batch.step[ops])
    own = classes(series, batch.member[ops])
    counts = np.bincount(own)[own]
    agree = least(counts, series) == most(counts, series)
    sequence = column(batch.ops, "sequence")[ops]
    number = np.where(agree, 0, sequence)
    repeat = occurrence(classes(own, number))
    usable = agree | (least(sequence, series) >= 0)
    return np.where(usable, classes(series, number, repeat), -1)


def _pair_in_order(batch: Batch, ops: Ints, peer: Ints, partner: Ints) -> None:
    if not len(ops):
        return
    sends = batch.way[ops] == SEND
    ends = batch.member[ops], peer[ops]
    route = classes(np.where(sends, *ends), np.where(sends, *ends[::-1]), batch.group[ops])
    series = classes(route, batch.step[ops])
    even = total(sends * 2 - 1, series) == 0
    ordered = ops[even][order_by(series[even])]
    sending, receiving = (ordered[batch.way[ordered] == way] for way in (SEND, RECEIVE))
    partner[sending], partner[receiving] = receiving, sending


def _meet_by_time(batch: Batch, ops: Ints, group: Ints, clocks: Clocks, meeting: Ints) -> None:
    """Each op joins the one that ends nearest on the rank that has most."""
    if not len(ops):
        return
    channel = classes(group, batch.kind[ops])
    own = classes(channel, batch.member[ops])
    rows = rows_by_class(own)
    parts, heads = [ops[one] for one in rows], [one[0] for one in rows]
    for part, first in zip(parts, least(own, channel)[heads], strict=True):
        if clocks.island[batch.member[part[0]]] != clocks.island[batch.member[parts[first][0]]]:
            clocks.guess(batch, part, parts[first])
    series = classes(channel, batch.step[ops])
    own = classes(series, batch.member[ops])
    fullest = own[row_of_most(np.bincount(own)[own], series)]
    found, miss = _nearest_end(batch, clocks, ops, fullest, ops, own)
    claim = classes(own, found)
    best = (row_of_most(-miss, claim) == np.arange(len(ops))) & _is_near(batch, clocks, ops, miss)
    meeting[ops[best]] = meeting.max() + 1 + classes(found[best])


def _to_peers(batch: Batch, ops: Ints, peer: Ints) -> pl.DataFrame:
    return pl.DataFrame({"op": ops, "other": peer[ops], "adjacent": np.ones(len(ops), bool)})


def _to_neighbours(batch: Batch, ops: Ints, leads: Flags) -> pl.DataFrame:
    own = pl.DataFrame({"op": ops, "group": batch.group[ops], "member": batch.member[ops]})
    if not len(ops):
        return _to_peers(batch, ops, ops)
    others = neighbours(batch, np.flatnonzero(batch.way <= SEND_RECEIVE), leads)
    found = own.join(others, on=["group", "member"]).sort("op", "other")
    return found.select("op", "other", "adjacent")


def _pair_by_time(
    batch: Batch, options: pl.DataFrame, exchanges: Ints, clocks: Clocks, partner: Ints
) -> None:
    """`options` lists each unpaired `op` with every `other` member that it may be with."""
    if options.is_empty():
        return
    ops, other = column(options, "op"), column(options, "other")
    bounds = np.searchsorted(batch.member[exchanges], np.arange(len(batch.rank) + 1))
    tried = options.filter("adjacent").select(
        "other", one=pl.lit(pl.Series(batch.member)).gather(pl.col("op"))
    )
    for two, one in tried.unique().sort("one", "other").iter_rows():
        if clocks.island[one] != clocks.island[two]:
            clocks.guess(batch, *(exchanges[bounds[at] : bounds[at + 1]] for at in (one, two)))
    # A send goes with a receive, and a batch of both with anything.
    asking = np.concatenate([ops] * 3)
    wanted = np.repeat([SEND, RECEIVE, SEND_RECEIVE], len(ops))
    fits = (wanted != batch.way[asking]) | (wanted == SEND_RECEIVE)
    asking, wanted, other = asking[fits], wanted[fits], np.tile(other, 3)[fits]
    wraps = np.tile(~options["adjacent"].to_numpy(), 3)[fits]
    both = np.append(asking, exchanges)
    key = classes(
        np.append(other, batch.member[exchanges]),
        np.append(wanted, batch.way[exchanges]),
        batch.step[both],
        batch.group[both],
    )
    found, miss = _nearest_end(
        batch, clocks, asking, key[: len(asking)], exchanges, key[len(asking) :]
    )
    # A batch that goes to two ranks ends with the later of them, and so after the other.
    batched = (batch.way[asking] == SEND_RECEIVE) | (wanted == SEND_RECEIVE)
    best = row_of_most(-miss, asking) == np.arange(len(asking))
    # Only an interleaved schedule joins the last stage to the first, and then it does so often.
    if (best & wraps).sum() < _WRAPPING_SHARE * len(np.unique(asking[wraps])):
        best = (row_of_most(-miss, classes(asking, wraps)) == np.arange(len(asking))) & ~wraps
    best &= (found >= 0) & (batched | _is_near(batch, clocks, asking, miss))
    partner[asking[best]] = found[best]


def _nearest_end(
    batch: Batch, clocks: Clocks, ops: Ints, keys: Ints, offers: Ints, offer_keys: Ints
) -> tuple[Ints, Ints]:
    """For each op, the offer with its key that ends nearest, and how far off that is."""
    both, count = np.append(ops, offers), len(ops)
    kinds = classes(np.append(keys, offer_keys), clocks.island[batch.member[both]])
    ends = batch.end[both] - clocks.offset[batch.member[both]]
    found, miss = nearest(kinds[:count], ends[:count], kinds[count:], ends[count:])
    return pick(offers, found, -1), miss


def _is_near(batch: Batch, clocks: Clocks, ops: Ints, miss: Ints) -> Flags:
    doubt = column(batch.lanes, "duration_ns")[batch.lane[ops]] // _MATCH_DOUBT
    return np.asarray(miss <= clocks.tolerance_ns + doubt + batch.duration[ops] // 2)


def _drop_impossible(
    batch: Batch, clocks: Clocks, meeting: Ints, partner: Ints
) -> tuple[Flags, bool]:
    """No rank has a collective's result before the last has come.

    Returns what is matched, and whether some ranks turned out not to have run together at all.
    """
    start = batch.start - clocks.offset[batch.member]
    doubt = column(batch.lanes, "duration_ns")[batch.lane] // CLOCK_DOUBT
    end = start + batch.duration + clocks.tolerance_ns + doubt
    met = np.flatnonzero(meeting >= 0)
    shared = np.bincount(meeting[met])[meeting[met]] > 1
    overlap = most(start[met], meeting[met]) <= least(end[met], meeting[met])
    # Some offset always brings one pair together, even of two jobs whose groups have one name.
    votes = np.where(overlap, 1, -1) * (shared & (batch.way[met] != ROOTED))
    is_stranger = total(votes, batch.member[met]) < 0
    shared &= ~is_stranger
    is_matched = np.zeros(len(start), bool)
    is_matched[met] = shared & (overlap | (batch.way[met] == ROOTED))
    meeting[met[~(shared & overlap)]] = -1
    partner[(batch.way != SEND) & (start[partner] > end)] = -1
    return is_matched | (partner >= 0), bool(is_stranger.any())
