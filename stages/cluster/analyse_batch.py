"""Takes one batch of steps through matching, blame and replay, and keeps only small results."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import Ints
from stages.algorithms.group_ids import classes, least, most, row_of_most
from stages.cluster.blame import trace_blame
from stages.cluster.hidden_waits import hidden_waits
from stages.cluster.match_collectives import Matches, match
from stages.cluster.options import ClusterOptions
from stages.cluster.pipeline_stages import stages_of
from stages.cluster.replay import Replay
from stages.cluster.slow_transfers import judge_transit
from stages.cluster.step_batch import SEND_RECEIVE, Batch, column
from stages.cluster.waits import Waits, split_waits
from stages.cluster.what_if import balanced, gains, loads_of

CHAINS_PER_RANK = 4


@dataclass(frozen=True)
class BatchResult:
    """Times are sums over the batch's steps, but for those of `lanes`."""

    stages: Ints
    lanes: pl.DataFrame
    fixes: pl.DataFrame
    chains: pl.DataFrame
    groups: pl.DataFrame
    collectives: pl.DataFrame


def examine(
    batch: Batch, stages: Ints | None, slow_links: pl.DataFrame, options: ClusterOptions
) -> BatchResult:
    """`stages` are those that an earlier batch found."""
    matches = match(batch)
    if stages is None:
        stages = stages_of(batch, matches.leads, matches.partner, matches.group)
    waits, island = split_waits(batch, matches), matches.clocks.island
    peers = _peers(batch, stages, island)
    hidden = hidden_waits(batch, matches, waits, peers)
    transit = judge_transit(batch, matches, waits, stages, slow_links, options)
    loads = loads_of(batch, peers, stages, hidden, transit)
    replay = Replay(batch, matches, waits, hidden)
    bubble = np.zeros(len(batch.lane))
    if stages.min() != stages.max():
        stage, meeting = stages[batch.member], matches.meeting + 1
        crosses = matches.is_exchange | (least(stage, meeting) != most(stage, meeting))
        bubble = replay.waits(balanced(batch, loads, transit)) * crosses
    blamed = trace_blame(batch, matches, waits, hidden, transit, bubble)
    gain, fixes = gains(batch, replay, loads, transit, options)

    count, wait = len(batch.lanes), waits.wait * ~waits.is_repeat
    is_unmatched = ~matches.is_matched & (column(batch.stated, "size") != 1)
    is_timed = np.bincount(island)[island[batch.lane_member]] > 1
    lanes = batch.lanes.select("member", "step", "duration_ns").with_columns(
        **{name: pl.Series(one, nan_to_null=True) for name, one in vars(loads).items()},
        wait_ns=np.bincount(batch.lane, wait, count),
        transit_ns=np.bincount(batch.lane, waits.transit * ~waits.is_repeat, count),
        delay_caused_ns=np.bincount(column(blamed, "culprit"), blamed["wait_ns"].to_numpy(), count),
        gain_ns=gain,
        matched=np.bincount(batch.lane[matches.is_matched], minlength=count),
        unmatched=np.bincount(batch.lane[is_unmatched], minlength=count),
        clock_offset_ns=pl.when(pl.Series(is_timed & (island[batch.lane_member] == 0))).then(
            pl.Series(matches.clocks.offset[batch.lane_member])
        ),
    )
    names = _group_names(batch, matches)
    groups = pl.DataFrame({"group": names, "member": batch.member}).with_columns(
        wait_ns=wait, transit_ns=waits.transit, excess=transit.excess
    )
    return BatchResult(
        stages,
        lanes.with_columns(pl.col("delay_caused_ns").cast(pl.Float64)),
        fixes,
        _chains(batch, blamed, names),
        groups.drop_nulls("group").group_by("group", "member").sum(),
        _collectives(batch, matches, waits, names),
    )


def _peers(batch: Batch, stages: Ints, island: Ints) -> Ints:
    """Lanes that should take equally long. One of unknown stage is compared with no other."""
    member = batch.lane_member
    exchanges = np.bincount(batch.lane[batch.way <= SEND_RECEIVE], minlength=len(member)) > 0
    stage = np.where(stages[member] >= 0, stages[member], -1 - member)
    return classes(batch.lane_step, island[member], stage, exchanges)


def _group_names(batch: Batch, matches: Matches) -> pl.Series:
    """A group with no name is called after its first and last ranks, in every batch alike."""
    ops = np.flatnonzero(matches.group != batch.group)
    if not len(ops):
        return batch.ops["group"]
    label = np.where(batch.rank >= 0, batch.rank, np.arange(len(batch.rank)))[batch.member[ops]]
    group = matches.group[ops]
    ends = pl.DataFrame({"first": least(label, group), "last": most(label, group)})
    names = pl.repeat(None, len(batch.lane), dtype=pl.String, eager=True).scatter(
        ops, ends.select(pl.format("inferred-{}-{}", "first", "last")).to_series()
    )
    return batch.ops["group"].fill_null(names.cast(TEXT))


def _chains(batch: Batch, blamed: pl.DataFrame, names: pl.Series) -> pl.DataFrame:
    members = {name: batch.lane_member[column(blamed, name)] for name in ("late", "culprit")}
    found = blamed.select(
        "hops",
        pl.col("wait_ns").cast(pl.Int64),
        member=batch.lane_member[column(blamed, "lane")],
        group=names.gather(blamed["op"]),
        **members,
    )
    return longest_chains(found, 4 * CHAINS_PER_RANK)


def longest_chains(chains: pl.DataFrame, per_rank: int) -> pl.DataFrame:
    keys = ("member", "late", "culprit", "group")
    return (
        chains.group_by(keys)
        .agg(pl.col("hops").min(), pl.col("wait_ns").sum())
        .sort(-pl.col("wait_ns"), *keys)
        .filter(pl.int_range(pl.len()).over("member") < per_rank)
    )


def _collectives(batch: Batch, matches: Matches, waits: Waits, names: pl.Series) -> pl.DataFrame:
    met = np.flatnonzero(matches.meeting >= 0)
    meeting, duration = matches.meeting[met], batch.duration[met]
    rows = np.flatnonzero(waits.last[met] == met)
    last, first = met[rows], met[row_of_most(duration, meeting)[rows]]
    ranks = np.bincount(meeting)[meeting[rows]]
    return (
        batch.ops.select("step", "kind", "name", "size_bytes", group=names)[last]
        .with_columns(
            rank_count=ranks,
            last_rank=batch.members["rank"].gather(batch.member[last]),
            first_rank=batch.members["rank"].gather(batch.member[first]),
            transit_ns=batch.duration[last],
            mean_ns=(np.bincount(meeting, duration)[meeting[rows]] / ranks).round(),
            max_ns=batch.duration[first],
            start=waits.start[last],
        )
        .sort("step", "start", "group", maintain_order=True)
        .drop("start")
    )
