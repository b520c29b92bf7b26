"""Passes steps from rank to rank, so that the ranks of a job have the same ones.

A rank with no marks takes the steps of a rank whose collectives it shares. One that found the same
steps by itself only takes that rank's numbers for them. Steps spread from the rank that knows them
best, through one group after another.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import polars as pl

from pipeline.context import RunContext
from pipeline.profile import Summary
from pipeline.stage import Options, Stage
from pipeline.table import STREAMING, TEXT, Scans, Tables
from stages.algorithms.arrays import Ints
from stages.analyze.structure.shared_calls import shared_calls
from stages.model.tables.structure import OPEN_CALLS, PEER_STEPS, STEP_CALLS

_BEST_FIRST = ("marks", "kernel", "annotations", "repetition")
_MOST_TRIES = 32
"""Unrelated jobs may all name a group `0`. A rank is tried against at most so many others."""


@dataclass(eq=False)
class _Rank:
    profile: Summary
    calls: pl.DataFrame
    """Its rows of `step_calls`. Once it is settled, `step` is the job's."""
    groups: dict[tuple[int, str], Ints] = field(init=False)
    """The rows of each group, by the device's place in the profile and the group's name."""

    def __post_init__(self) -> None:
        keys = self.calls.select(
            pl.col("device").rank("dense"), pl.col("group").cast(pl.String).fill_null("")
        )
        rows = keys.with_row_index().group_by("device", "group", maintain_order=True).agg("index")
        pairs = zip(rows.select("device", "group").iter_rows(), rows["index"], strict=True)
        self.groups = {key: index.to_numpy().astype(np.int64) for key, index in pairs}

    @property
    def source(self) -> str | None:
        return str(self.calls["source"][0]) if self.calls["step"].count() else None


def share_steps(tables: Scans, options: Options, context: RunContext) -> Tables:
    done = [one for one in context.profiles if one.status == "done"]
    found = [PEER_STEPS.empty().with_columns(profile=pl.lit(None, TEXT))]
    if len(done) > 1 and any(OPEN_CALLS in one.counts for one in done):
        calls = tables[STEP_CALLS].collect(engine=STREAMING).partition_by("profile", as_dict=True)
        ranks = [_Rank(one, calls[one.id,]) for one in done if (one.id,) in calls]
        for side in dict.fromkeys(one.side for one in done):
            found += _spread([one for one in ranks if one.profile.side == side])
    return {PEER_STEPS: pl.concat(found)}


def _spread(ranks: list[_Rank]) -> list[pl.DataFrame]:
    """The rows of `peer_steps`, for each rank whose steps change."""
    waiting: dict[tuple[int, str], dict[_Rank, None]] = defaultdict(dict)
    for rank in (one for one in ranks if one.calls["is_open"][0]):
        for group in rank.groups:
            waiting[group][rank] = None
    settled: set[_Rank] = set()
    tries = Counter[_Rank]()

    def settle(rank: _Rank) -> None:
        settled.add(rank)
        for group in rank.groups:
            waiting[group].pop(rank, None)

    found = []
    roots = [(_BEST_FIRST.index(one.source), one) for one in ranks if one.source in _BEST_FIRST]
    for _, root in sorted(roots, key=lambda one: (one[0], one[1].calls["end_ns"][0])):
        if root in settled:
            continue
        settle(root)
        job, numbers, asked = [root], {root.profile.rank}, set[tuple[int, str]]()
        for peer in job:
            near = [one for group in peer.groups if group not in asked for one in waiting[group]]
            asked.update(peer.groups)
            paths = {one: _likeness(one.profile.path, peer.profile.path) for one in near}
            for rank in sorted(paths, key=lambda one: -paths[one]):
                # A rank that the job has already is of another job, or another capture.
                is_taken = rank.profile.rank is not None and rank.profile.rank in numbers
                if is_taken or tries[rank] >= _MOST_TRIES:
                    continue
                tries[rank] += 1
                if (rows := _take_steps(rank, peer)) is not None:
                    settle(rank)
                    job.append(rank)
                    numbers.add(rank.profile.rank)
                    profile = pl.lit(rank.profile.id, TEXT)
                    found.append(PEER_STEPS.conform(rows).with_columns(profile=profile))
    return found


def _likeness(path: str, other: str) -> int:
    """How many characters two paths begin with. A replica's files may differ only by a prefix."""
    return sum(takewhile(bool, map(str.__eq__, path, other)))


def _take_steps(rank: _Rank, peer: _Rank) -> pl.DataFrame | None:
    """Settle the rank's calls by the peer's. Returns what it must be told, which may be nothing,
    or None if the two share no call in a step."""
    pairs = [
        (rows[mine], peer.groups[group][theirs])
        for group, rows in rank.groups.items()
        if group in peer.groups
        for mine, theirs in [shared_calls(rank.calls[rows], peer.calls[peer.groups[group]])]
    ]
    mine, theirs = (np.concatenate(rows) for rows in zip(*pairs, strict=True))
    told = peer.calls[theirs].select("step", "phase", "kernels_before", "kernels_after")
    shared = rank.calls[mine].select("device", "kernel_id", own="step").hstack(told)
    shared = shared.drop_nulls("step").sort("device", "kernel_id")
    if shared.is_empty():
        return None
    step = pl.col("step")
    shifts = (shared["step"] - shared["own"]).drop_nulls()
    has_same_steps = shifts.n_unique() == 1 and peer.calls["source"][0] != "marks"
    if len(shifts) and (rank.source != "repetition" or has_same_steps):
        shift = shifts.mode().min()
        rank.calls = rank.calls.with_columns(step + shift)
        return pl.DataFrame({"shift": [shift] if shift else []})
    known = rank.calls.drop(told.columns).join(
        shared.drop("own"), ["device", "kernel_id"], "left", maintain_order="left"
    )
    is_within = step.forward_fill() == step.backward_fill()
    rank.calls = known.with_columns(
        pl.when(is_within).then(step.forward_fill()),
        pl.col("kernels_before", "kernels_after").fill_null(-1),
        source=pl.lit(peer.calls["source"][0]),
    )
    key = pl.struct("device", "step")
    return shared.filter(key.is_first_distinct() | key.is_last_distinct())


SHARE_STEPS = Stage(share_steps, [STEP_CALLS], [PEER_STEPS], "run")
