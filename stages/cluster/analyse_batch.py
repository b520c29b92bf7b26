"""Runs matching, blame and replay on a few steps of one job, and keeps only small results."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import Floats, Ints
from stages.algorithms.group_ids import (
    argmax_by_id,
    group_ids,
    max_by_id,
    min_by_id,
    varies_by_id,
)
from stages.cluster.blame import trace_blame
from stages.cluster.call_transfers import has_every_rank, transfer_times
from stages.cluster.cluster_options import ClusterOptions
from stages.cluster.expert_balance import expert_balance
from stages.cluster.hidden_waits import hidden_waits
from stages.cluster.match_collectives import Matches, match
from stages.cluster.pipeline_stages import stages_of
from stages.cluster.replay import Replay, Scenario
from stages.cluster.slow_transfers import judge_transit
from stages.cluster.step_batch import SEND_RECEIVE, StepBatch, int_column
from stages.cluster.waits import Waits, split_waits
from stages.cluster.what_if import Loads, balanced, gains, loads_of

CHAINS_PER_RANK = 4


@dataclass(frozen=True)
class BatchResult:
    """What one batch of steps showed. Except in `rank_steps`, times are sums over its steps."""

    stages: Ints
    """The pipeline stage of each rank index."""
    rank_steps: pl.DataFrame
    fixes: pl.DataFrame
    chains: pl.DataFrame
    groups: pl.DataFrame
    collectives: pl.DataFrame


def analyse_batch(
    batch: StepBatch,
    stages: Ints | None,
    slow_links: pl.DataFrame,
    options: ClusterOptions,
    rank_sets: Sequence[Sequence[int]] = (),
) -> BatchResult:
    """Analyse the batch. `stages` are the pipeline stages from an earlier batch, or None.

    Each of `rank_sets` lists rank indexes to replay as fixed together.
    """
    matches = match(batch)
    if stages is None:
        stages = stages_of(batch, matches.is_first_stage, matches.partner, matches.group)
    waits, clock_reference = split_waits(batch, matches), matches.clocks.clock_reference
    peers = _peers(batch, stages, clock_reference)
    hidden = hidden_waits(batch, matches, waits, peers)
    transit = judge_transit(batch, matches, waits, stages, slow_links, options)
    experts = expert_balance(batch, peers)
    loads = loads_of(batch, peers, stages, hidden, transit, experts)
    replay = Replay(batch, matches, waits, hidden)
    bubble = _bubble(batch, matches, stages, replay, balanced(batch, loads, transit, experts))
    blamed = trace_blame(batch, matches, waits, hidden, transit, bubble)
    gain, fixes = gains(batch, replay, loads, transit, experts, options, rank_sets)

    transfer = transfer_times(batch, matches, waits)
    times = _call_times(batch, waits, transfer)
    rank_steps = _rank_step_rows(batch, matches, times, loads, blamed)
    names = _group_names(batch, matches)
    groups = times.with_columns(
        group=names, rank_index=batch.rank_index, shared_ns=waits.transit, excess=transit.excess
    )
    return BatchResult(
        stages,
        rank_steps.with_columns(pl.col("delay_caused_ns").cast(pl.Float64), gain_ns=gain),
        fixes,
        _chains(batch, blamed, names),
        groups.drop_nulls("group").group_by("group", "rank_index").sum(),
        _collectives(batch, matches, waits, transfer, names),
    )


def _call_times(batch: StepBatch, waits: Waits, transfer: Ints) -> pl.DataFrame:
    """Each call's duration as `wait_ns`, `transit_ns` and `unsplit_ns`, split as in the account.

    Of a call whose `transfer` is unknown, only the wait for the profiled ranks is certain. The
    rest of a fused kernel is computing.
    """
    is_known = transfer >= 0
    times = {
        "wait_ns": np.where(is_known, batch.duration - transfer, waits.wait),
        "transit_ns": np.where(is_known, transfer, 0),
        "unsplit_ns": np.where(is_known | batch.is_fused, 0, waits.transit),
    }
    return pl.DataFrame({name: time * ~waits.is_repeat for name, time in times.items()})


def _bubble(
    batch: StepBatch, matches: Matches, stages: Ints, replay: Replay, faultless: Scenario
) -> Floats:
    """For each call, how long it would wait for another stage even in a balanced pipeline."""
    if stages.min() == stages.max():
        return np.zeros(len(batch.rank_step))
    stage, collective = stages[batch.rank_index], matches.collective + 1
    crosses = matches.is_p2p | varies_by_id(stage, collective)
    return np.asarray(replay.waits(faultless) * crosses)


def _rank_step_rows(
    batch: StepBatch, matches: Matches, times: pl.DataFrame, loads: Loads, blamed: pl.DataFrame
) -> pl.DataFrame:
    """One row per rank step: its loads, its waits, the delay it caused and its clock offset."""
    count = len(batch.rank_steps)
    is_unmatched = ~matches.is_matched & (int_column(batch.stated, "size") != 1)
    clock_reference = matches.clocks.clock_reference
    is_timed = np.bincount(clock_reference)[clock_reference[batch.rank_of_rank_step]] > 1
    return batch.rank_steps.select("rank_index", "step", "duration_ns").with_columns(
        **{name: pl.Series(one, nan_to_null=True) for name, one in vars(loads).items()},
        **{one.name: np.bincount(batch.rank_step, one.to_numpy(), count) for one in times},
        may_lack_ranks=np.bincount(batch.rank_step, ~has_every_rank(batch, matches), count) > 0,
        delay_caused_ns=np.bincount(
            int_column(blamed, "culprit"), blamed["wait_ns"].to_numpy(), count
        ),
        matched=np.bincount(batch.rank_step[matches.is_matched], minlength=count),
        unmatched=np.bincount(batch.rank_step[is_unmatched], minlength=count),
        clock_offset_ns=pl.when(
            pl.Series(is_timed & (clock_reference[batch.rank_of_rank_step] == 0))
        ).then(pl.Series(matches.clocks.offset[batch.rank_of_rank_step])),
    )


def _peers(batch: StepBatch, stages: Ints, clock_reference: Ints) -> Ints:
    """An id for each rank step, shared by peers. A rank of unknown stage has no peers."""
    rank_index = batch.rank_of_rank_step
    p2p = np.bincount(batch.rank_step[batch.pattern <= SEND_RECEIVE], minlength=len(rank_index)) > 0
    stage = np.where(stages[rank_index] >= 0, stages[rank_index], -1 - rank_index)
    return group_ids(batch.step_of_rank_step, clock_reference[rank_index], stage, p2p)


def _group_names(batch: StepBatch, matches: Matches) -> pl.Series:
    """The name of each call's group.

    An inferred group is named after its first and last ranks, so all batches give it the same name.
    """
    calls = np.flatnonzero(matches.group != batch.group)
    if not len(calls):
        return batch.calls["group"]
    label = np.where(batch.rank >= 0, batch.rank, np.arange(len(batch.rank)))[
        batch.rank_index[calls]
    ]
    group = matches.group[calls]
    ends = pl.DataFrame({"first": min_by_id(label, group), "last": max_by_id(label, group)})
    names = pl.repeat(None, len(batch.rank_step), dtype=pl.String, eager=True).scatter(
        calls, ends.select(pl.format("inferred-{}-{}", "first", "last")).to_series()
    )
    return batch.calls["group"].fill_null(names.cast(TEXT))


def _chains(batch: StepBatch, blamed: pl.DataFrame, names: pl.Series) -> pl.DataFrame:
    """The longest waits of `trace_blame`, with rank indexes and group names for row numbers."""
    job_ranks = {
        name: batch.rank_of_rank_step[int_column(blamed, name)] for name in ("late", "culprit")
    }
    found = blamed.select(
        "hops",
        pl.col("wait_ns").cast(pl.Int64),
        rank_index=batch.rank_of_rank_step[int_column(blamed, "rank_step")],
        group=names.gather(blamed["call"]),
        **job_ranks,
    )
    return longest_chains(found, 4 * CHAINS_PER_RANK)


def longest_chains(chains: pl.DataFrame, per_rank: int) -> pl.DataFrame:
    """Sum the waits that have the same ranks and group; keep each rank's `per_rank` longest."""
    keys = ("rank_index", "late", "culprit", "group")
    return (
        chains.group_by(keys)
        .agg(pl.col("hops").min(), pl.col("wait_ns").sum())
        .sort(-pl.col("wait_ns"), *keys)
        .filter(pl.int_range(pl.len()).over("rank_index") < per_rank)
    )


def _collectives(
    batch: StepBatch, matches: Matches, waits: Waits, transfer: Ints, names: pl.Series
) -> pl.DataFrame:
    """One row per matched collective, for `cluster_collectives`."""
    matched = np.flatnonzero(matches.collective >= 0)
    collective, duration = matches.collective[matched], batch.duration[matched]
    rows = np.flatnonzero(waits.last[matched] == matched)
    last, first = matched[rows], matched[argmax_by_id(duration, collective)[rows]]
    ranks = np.bincount(collective)[collective[rows]]
    return (
        batch.calls.select("step", "kind", "name", "size_bytes", group=names)[last]
        .with_columns(
            rank_count=ranks,
            last_rank=batch.job_ranks["rank"].gather(batch.rank_index[last]),
            first_rank=batch.job_ranks["rank"].gather(batch.rank_index[first]),
            transit_ns=batch.duration[last],
            transfer_ns=pl.Series(transfer[last]).replace(-1, None),
            mean_ns=(np.bincount(collective, duration)[collective[rows]] / ranks).round(),
            max_ns=batch.duration[first],
            start=waits.start[last],
        )
        .sort("step", "start", "group", maintain_order=True)
        .drop("start")
    )
