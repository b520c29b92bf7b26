"""Compares each group's transfer time with that of groups that do the same work.

A slow link slows every collective that crosses it, for all of its ranks alike, so nobody is seen
to wait. The rank at fault is the one that the slow groups have in common.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Floats, Ints, occurrence
from stages.algorithms.group_ids import classes, least, low_median, median_of_others, most, total
from stages.cluster.match_collectives import Matches
from stages.cluster.options import ClusterOptions
from stages.cluster.step_batch import RECEIVE, SYMMETRIC, Batch, column
from stages.cluster.waits import Waits

_MIN_STEP_SHARE = 0.005
_HOST_RANKS = 8


@dataclass(frozen=True)
class Transit:
    """By op."""

    time: Floats
    """Without what seems to be a wait for a missing rank."""
    excess: Floats
    """The part that a slow link adds."""
    culprit: Ints
    """The member whose link that is, or -1."""


def judge_transit(
    batch: Batch,
    matches: Matches,
    waits: Waits,
    stages: Ints,
    slow_links: pl.DataFrame,
    options: ClusterOptions,
) -> Transit:
    """`slow_links` has the `speed` of each `member` and `group` with a link that was timed slow."""
    exchange, receives = matches.is_exchange, batch.way == RECEIVE
    other = np.where(matches.partner >= 0, batch.member[matches.partner], -1)
    ends = np.where(receives, other, batch.member), np.where(receives, batch.member, other)
    source, target = (np.where(exchange, end, -1) for end in ends)
    kind = np.where(exchange, -1, batch.kind)
    channel = classes(batch.step, matches.group, kind, source, target)
    size_bytes = np.maximum(column(batch.ops, "size_bytes"), 0)
    work = classes(kind, np.log2(size_bytes + 1).round())
    whole, size = _is_whole(batch, matches, channel, work)
    time = _without_stalls(batch, _without_missing(waits.transit, whole, work), whole)

    # From here on, one row for each channel: a group's collectives of one kind in one step.
    first = np.unique(channel, return_index=True)[1]
    count = np.bincount(channel)
    payload = np.bincount(channel, size_bytes) / count
    cost = np.bincount(channel, time) / count / np.maximum(payload, 1)
    # Where only the timing tells who took part, that is too weak to call a link slow on.
    is_stated = (batch.group >= 0) | (column(batch.ops, "peer") >= 0)
    comparable = np.bincount(channel, whole & is_stated) > count / 2
    hosts, stage = column(batch.members, "host")[batch.member], stages[batch.member]
    # Without sizes, only the same place in the same stages' step is known to move as much. Hosts
    # are further apart than the devices of one. Where they are not stated, stages stand in for
    # them in what goes between stages, and blocks of ranks in the rest.
    crosses = (least(stage, channel) != most(stage, channel))[first]
    by_stage = (payload == 0) | ((hosts[first] < 0) & (crosses | exchange[first]))
    hosts = np.where(
        (hosts < 0) & ~by_stage[channel], batch.rank[batch.member] // _HOST_RANKS, hosts
    )
    alike = classes(
        *(one[first] for one in (batch.step, kind, size)),
        (least(hosts, channel) != most(hosts, channel))[first],
        (4 * np.log2(payload + 1)).round(),
        np.where(payload == 0, least(occurrence(batch.lane), channel)[first], 0),
        *(np.where(by_stage, edge(stage, channel)[first], 0) for edge in (least, most)),
        np.where(by_stage & (source[first] >= 0), stages[source[first]], 0),
    )
    usual = median_of_others(np.where(comparable, cost, np.nan), alike)
    speed = _timed_speed(batch, slow_links, receives)
    timed = least(speed, channel)[first]
    usual = np.where(comparable & (cost >= options.slow_link_ratio * usual), usual, np.nan)
    usual = np.where(np.isnan(usual), cost * timed, usual)
    share = np.divide(cost - usual, cost, np.zeros(len(cost)), where=cost > 0)
    excess = time * share[channel]
    lost = total(excess, channel) / size
    excess[lost < _MIN_STEP_SHARE * column(batch.lanes, "duration_ns")[batch.lane]] = 0
    weight = np.where(speed < 1, 2, np.where(exchange & ~receives, 1.01, 1))
    return Transit(time, excess, _culprits(batch, channel, excess, weight))


def _is_whole(batch: Batch, matches: Matches, channel: Ints, work: Ints) -> tuple[Flags, Ints]:
    """Whether all of an op's ranks were seen in it, and how many its channel was seen to have."""
    own = classes(channel, batch.member)
    first = np.unique(own, return_index=True)[1]
    size = np.bincount(channel[first])[channel]
    expected = column(batch.stated, "size")
    if batch.has_gaps:
        counts = np.bincount(own)[own]
        largest = most(size, classes(batch.step, work, counts))
        expected = np.where(expected > 0, expected, largest)
    present = np.bincount(matches.meeting + 1)[matches.meeting + 1]
    met = (matches.meeting >= 0) & (present >= np.maximum(expected, size))
    return met | (matches.partner >= 0), size


def _without_missing(transit: Ints, whole: Flags, work: Ints) -> Floats:
    """An op that lacks a rank may have waited for it. It takes as long as whole ones do, or the
    quickest if there are none.
    """
    if whole.all():
        return transit.astype(np.float64)
    usual = low_median(np.where(whole, transit, np.nan), work)
    usual = np.where(np.isnan(usual), least(transit, work), usual)
    return np.where(whole, transit, np.fmin(transit, usual))


def _without_stalls(batch: Batch, time: Floats, whole: Flags) -> Floats:
    """Where all the ranks that were seen wait for one that was not, only link-level tasks show it.

    A group of unknown size may lack a rank whenever the job does.
    """
    if not batch.has_gaps:
        return time
    stalled = column(batch.ops, "stalled_ns")
    may_lack = ~whole | ((column(batch.stated, "size") < 0) & (batch.way == SYMMETRIC))
    moving = np.maximum(batch.duration - stalled, 0)
    return np.where(may_lack & (stalled >= 0), np.minimum(time, moving), time)


def _timed_speed(batch: Batch, slow_links: pl.DataFrame, receives: Flags) -> Floats:
    if slow_links.is_empty():
        return np.ones(len(receives))
    found = batch.ops.select("group", member=batch.member).join(
        slow_links, on=["member", "group"], how="left", maintain_order="left"
    )
    return np.where(receives, 1, found["speed"].fill_null(1).to_numpy())


def _culprits(batch: Batch, channel: Ints, excess: Floats, weight: Floats) -> Ints:
    """Again and again, the member with most slow traffic takes its channels, if it is the only."""
    culprit = np.full(channel.max() + 1, -1)
    slow = np.flatnonzero(excess > 0)
    if len(slow):
        slow = slow[np.unique(classes(channel[slow], batch.member[slow]), return_index=True)[1]]
    lost = np.bincount(channel, excess) / np.maximum(
        np.bincount(channel[slow], None, len(culprit)), 1
    )
    member, own, score = batch.member[slow], channel[slow], lost[channel[slow]] * weight[slow]
    while len(own):
        scores = np.bincount(member, score)
        worst = np.flatnonzero(scores >= scores.max() * (1 - 1e-4))
        taken = own[member == worst[0]]
        if np.isin(member[np.isin(own, taken)], worst[1:]).any():
            taken = own[np.isin(member, worst)]
        else:
            culprit[taken] = worst[0]
        left = ~np.isin(own, taken)
        member, own, score = member[left], own[left], score[left]
    return np.where(excess > 0, culprit[channel], -1)
