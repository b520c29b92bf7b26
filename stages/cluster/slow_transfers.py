"""Finds slow links, by comparing each group's transfer time with groups that do the same work.

A slow link slows a collective equally for all its ranks, so nobody is seen to wait. The rank at
fault is the one that the slow groups have in common. A channel here is one group's calls of one
kind in one step; for p2p calls, those from one rank to another.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stages.algorithms.arrays import Array, Flags, Floats, Ints, occurrence
from stages.algorithms.group_ids import (
    first_rows,
    group_ids,
    low_median,
    max_by_id,
    median_of_others,
    min_by_id,
    sum_by_id,
    varies_by_id,
)
from stages.cluster.cluster_options import ClusterOptions
from stages.cluster.match_collectives import Matches
from stages.cluster.step_batch import RECEIVE, SYMMETRIC, StepBatch, int_column
from stages.cluster.waits import Waits

_MIN_STEP_SHARE = 0.005
_HOST_RANKS = 8


@dataclass(frozen=True)
class Transit:
    """Transfer times. Every array has one entry per call."""

    time: Floats
    """The transfer time, less what seems to be a wait for a missing rank."""
    excess: Floats
    """The part of `time` that a slow link adds."""
    culprit: Ints
    """The rank index blamed for `excess`, or -1."""


class _Channels:
    """Sorts the calls of a batch into channels."""

    def __init__(self, batch: StepBatch, matches: Matches) -> None:
        receives = batch.pattern == RECEIVE
        other = np.where(matches.partner >= 0, batch.rank_index[matches.partner], -1)
        source = np.where(matches.is_p2p, np.where(receives, other, batch.rank_index), -1)
        target = np.where(matches.is_p2p, np.where(receives, batch.rank_index, other), -1)
        kind = np.where(matches.is_p2p, -1, batch.kind)
        size_bytes = np.maximum(int_column(batch.calls, "size_bytes"), 0)
        self.of_call = group_ids(batch.step, matches.group, kind, source, target)
        self.work_of_call = group_ids(kind, np.log2(size_bytes + 1).round())
        """Equal for calls of one kind and of about one size."""
        # The other arrays have one entry per channel.
        self.first_call = first_rows(self.of_call)
        self.kind, self.source = kind[self.first_call], source[self.first_call]
        self.is_p2p = matches.is_p2p[self.first_call]
        self.payload_bytes = self.mean(size_bytes)

    def mean(self, of_calls: Array) -> Floats:
        return np.bincount(self.of_call, of_calls) / np.bincount(self.of_call)

    def least(self, of_calls: Array) -> Array:
        return min_by_id(of_calls, self.of_call)[self.first_call]

    def most(self, of_calls: Array) -> Array:
        return max_by_id(of_calls, self.of_call)[self.first_call]

    def varies(self, of_calls: Array) -> Flags:
        return varies_by_id(of_calls, self.of_call)[self.first_call]


def judge_transit(
    batch: StepBatch,
    matches: Matches,
    waits: Waits,
    stages: Ints,
    slow_links: pl.DataFrame,
    options: ClusterOptions,
) -> Transit:
    """Find each call's transfer time, how much of it a slow link adds, and whose link that is.

    `stages` is per rank index. `slow_links` has the job's rows of `SLOW_LINKS`.
    """
    channels, receives = _Channels(batch, matches), batch.pattern == RECEIVE
    channel, work = channels.of_call, channels.work_of_call
    is_whole, rank_count = _has_all_ranks(batch, matches, channel, work)
    time = _without_stalls(batch, _without_missing(waits.transit, is_whole, work), is_whole)
    speed = _timed_speed(batch, slow_links, receives)

    # A cost is a channel's time for each byte, or for each call if sizes are unknown.
    cost = channels.mean(time) / np.maximum(channels.payload_bytes, 1)
    # A group that was only inferred from timing is too uncertain to call its link slow.
    is_stated = (batch.group >= 0) | (int_column(batch.calls, "peer") >= 0)
    is_comparable = channels.mean(is_whole & is_stated) > 1 / 2
    alike = _like_channels(batch, channels, stages, rank_count)
    of_others = median_of_others(np.where(is_comparable, cost, np.nan), alike)
    stands_out = is_comparable & (cost >= options.slow_link_ratio * of_others)
    healthy_cost = np.where(stands_out, of_others, cost * channels.least(speed))
    excess_share = np.divide(cost - healthy_cost, cost, np.zeros(len(cost)), where=cost > 0)

    excess = time * excess_share[channel]
    step_ns = int_column(batch.rank_steps, "duration_ns")[batch.rank_step]
    excess[sum_by_id(excess, channel) / rank_count < _MIN_STEP_SHARE * step_ns] = 0
    # A rank that timed a slow link itself is the likeliest culprit, and a sender wins a tie.
    weight = np.where(speed < 1, 2, np.where(matches.is_p2p & ~receives, 1.01, 1))
    return Transit(time, excess, _culprits(batch, channel, excess, weight))


def _like_channels(batch: StepBatch, channels: _Channels, stages: Ints, rank_count: Ints) -> Ints:
    """For each channel, an id that it shares with those that should be as fast.

    Without sizes, only calls at the same position in the same stages are known to move equally
    much. Traffic between hosts is slower than within one. If hosts are unknown, traffic between
    stages is compared by stage, and for the rest each block of ranks counts as a host.
    """
    first, lacks_size = channels.first_call, channels.payload_bytes == 0
    host, stage = int_column(batch.job_ranks, "host")[batch.rank_index], stages[batch.rank_index]
    by_stage = lacks_size | ((host[first] < 0) & (channels.varies(stage) | channels.is_p2p))
    block = batch.rank[batch.rank_index] // _HOST_RANKS
    host = np.where((host < 0) & ~by_stage[channels.of_call], block, host)
    return group_ids(
        batch.step[first],
        channels.kind,
        rank_count[first],
        channels.varies(host),
        (4 * np.log2(channels.payload_bytes + 1)).round(),
        np.where(lacks_size, channels.least(occurrence(batch.rank_step)), 0),
        np.where(by_stage, channels.least(stage), 0),
        np.where(by_stage, channels.most(stage), 0),
        np.where(by_stage & (channels.source >= 0), stages[channels.source], 0),
    )


def _has_all_ranks(
    batch: StepBatch, matches: Matches, channel: Ints, work: Ints
) -> tuple[Flags, Ints]:
    """Per call: whether all ranks of its collective were found, and its channel's rank count."""
    own = group_ids(channel, batch.rank_index)
    first = first_rows(own)
    size = np.bincount(channel[first])[channel]
    expected = int_column(batch.stated, "size")
    if batch.has_missing_ranks:
        counts = np.bincount(own)[own]
        largest = max_by_id(size, group_ids(batch.step, work, counts))
        expected = np.where(expected > 0, expected, largest)
    present = np.bincount(matches.collective + 1)[matches.collective + 1]
    matched = (matches.collective >= 0) & (present >= np.maximum(expected, size))
    return matched | (matches.partner >= 0), size


def _without_missing(transit: Ints, whole: Flags, work: Ints) -> Floats:
    """Each call's transfer time, less any wait for a missing rank.

    If a call's collective lacks a rank (`whole` is false), its time is capped at the median of
    complete ones of the same kind and size (`work`), or at the shortest if none is complete.
    """
    if whole.all():
        return transit.astype(np.float64)
    usual = low_median(np.where(whole, transit, np.nan), work)
    usual = np.where(np.isnan(usual), min_by_id(transit, work), usual)
    return np.where(whole, transit, np.fmin(transit, usual))


def _without_stalls(batch: StepBatch, time: Floats, whole: Flags) -> Floats:
    """Cap each call's `time` at the time in which its links moved data, if it may lack a rank.

    When all profiled ranks wait for a missing one, only their own timing shows it. A group of
    unknown size may lack a rank whenever the job does.
    """
    if not batch.has_missing_ranks:
        return time
    moving = int_column(batch.calls, "transfer_ns")
    may_lack = ~whole | ((int_column(batch.stated, "size") < 0) & (batch.pattern == SYMMETRIC))
    return np.where(may_lack & (moving >= 0), np.minimum(time, moving), time)


def _timed_speed(batch: StepBatch, slow_links: pl.DataFrame, receives: Flags) -> Floats:
    """For each call, its rank's link speed as a share of the typical; 1 unless timed as slow."""
    if slow_links.is_empty():
        return np.ones(len(receives))
    found = batch.calls.select("group", rank_index=batch.rank_index).join(
        slow_links, on=["rank_index", "group"], how="left", maintain_order="left"
    )
    return np.where(receives, 1, found["speed"].fill_null(1).to_numpy())


def _culprits(batch: StepBatch, channel: Ints, excess: Floats, weight: Floats) -> Ints:
    """For each call, the rank index blamed for its excess, or -1.

    The rank with the most weighted excess is blamed for all its slow channels, then the next for
    those that remain. Nobody is blamed where tied ranks share a channel.
    """
    culprit = np.full(channel.max() + 1, -1)
    slow = np.flatnonzero(excess > 0)
    if len(slow):
        slow = slow[first_rows(group_ids(channel[slow], batch.rank_index[slow]))]
    lost = np.bincount(channel, excess) / np.maximum(
        np.bincount(channel[slow], None, len(culprit)), 1
    )
    rank_index, own, score = (
        batch.rank_index[slow],
        channel[slow],
        lost[channel[slow]] * weight[slow],
    )
    while len(own):
        scores = np.bincount(rank_index, score)
        worst = np.flatnonzero(scores >= scores.max() * (1 - 1e-4))
        taken = own[rank_index == worst[0]]
        if np.isin(rank_index[np.isin(own, taken)], worst[1:]).any():
            taken = own[np.isin(rank_index, worst)]
        else:
            culprit[taken] = worst[0]
        left = ~np.isin(own, taken)
        rank_index, own, score = rank_index[left], own[left], score[left]
    return np.where(excess > 0, culprit[channel], -1)
