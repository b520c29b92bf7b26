"""Sorts the profiles of a run into jobs.

A folder may hold several jobs, and several captures of one. Captures join one job only if they ran
at about the same time and their collectives fit. Captures of different steps on the same device of
the same rank get one rank index.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from stages.algorithms.intervals import END
from stages.cluster.capture_fit import NO_LANDMARKS, Landmarks, fit_of

_LONGEST_GAP_NS = 3600 * 10**9
"""Captures further apart are of different jobs. It allows for hosts whose clocks are far off."""


class _Capture(NamedTuple):
    row: int
    place: Hashable
    """The rank, or if that is unknown the host and device. It is unique within a job."""
    folders: tuple[str, ...]
    steps: frozenset[int]
    start_ns: int | None
    end_ns: int | None
    landmarks: Landmarks


_Captures = Sequence[_Capture]


def assign_jobs(
    rank_steps: pl.DataFrame,
    paths: Mapping[str, str],
    landmarks: Mapping[tuple[str, int], Landmarks],
) -> pl.DataFrame:
    """One row per `profile` and `device`, with its `rank`, `job`, job `size` and `rank_index`.

    Jobs and rank indexes count through the whole run, and no job spans both sides of a comparison.
    `paths` gives the path of each profile.
    """
    sides = pl.col("side").cast(pl.String) if "side" in rank_steps else pl.lit("")
    devices = (
        rank_steps.with_columns(side=sides)
        .group_by("profile", "device")
        .agg(
            pl.col("rank", "side", "platform", "host", "world_size").first(),
            pl.col("collectives", "computing_ns").sum(),
            pl.col("start_ns").min(),
            "step",
            end_ns=END.max(),
        )
        .sort("collectives", "computing_ns", "device", descending=[True, True, False])
    )
    # A process also touches devices that it does not train on. They are not ranks.
    is_rank = (pl.col("collectives") > 0) | pl.col("profile").is_first_distinct()
    ranks = (
        devices.filter(is_rank)
        .with_columns(nth=pl.col("device").rank("ordinal").over("profile"))
        .sort("rank", "nth", "start_ns", "profile", "device")
    )
    job_of, rank_index_of = [0] * len(ranks), [0] * len(ranks)
    for number, job in enumerate(_jobs(ranks, paths, landmarks)):
        firsts: dict[Hashable, int] = {}
        for capture in job:
            job_of[capture.row] = number
            rank_index_of[capture.row] = firsts.setdefault(capture.place, capture.row)
    size = pl.col("rank_index").n_unique().over("job")
    ranks = (
        ranks.with_columns(job=pl.Series(job_of), rank_index=pl.Series(rank_index_of))
        .with_columns(size=size, name=pl.col("profile").cast(pl.String).min().over("job"))
        .with_columns(began=pl.col("start_ns").min().over("rank_index"))
        .sort(
            *("side", -pl.col("size").cast(pl.Int64), "name", "job"),
            *("rank", "nth", "began", "rank_index", "profile"),
        )
        .select(
            *("profile", "device", "rank", "size"),
            job=pl.col("job").rle_id().cast(pl.Int32),
            rank_index=pl.col("rank_index").rle_id().cast(pl.Int64),
        )
    )
    # With no other rank to compare it with, all of a capture's devices count in its job's step.
    lone = ranks.filter(pl.col("profile").n_unique().over("job") == 1)
    lone = lone.unique("profile", keep="first").select("profile", "rank", "size", "job")
    others = devices.filter(~is_rank).select("profile", "device").join(lone, on="profile")
    return pl.concat([ranks, others.sort("job", "device")], how="diagonal")


def _jobs(
    ranks: pl.DataFrame, paths: Mapping[str, str], landmarks: Mapping[tuple[str, int], Landmarks]
) -> Iterator[_Captures]:
    alike: dict[tuple[Hashable, ...], list[_Capture]] = defaultdict(list)
    for row, one in enumerate(ranks.iter_rows(named=True)):
        ranked = one["rank"] is not None
        capture = _Capture(
            row,
            (one["rank"], one["nth"]) if ranked else (one["host"], one["device"]),
            PurePath(paths.get(one["profile"], "")).parent.parts,
            frozenset(one["step"]),
            one["start_ns"],
            one["end_ns"],
            landmarks.get((one["profile"], one["device"]), NO_LANDMARKS),
        )
        is_one_of_many = ranked and (one["world_size"] or 0) > 1
        alone = None if is_one_of_many or one["collectives"] else row
        key = (is_one_of_many, one["side"], one["platform"], one["world_size"], ranked, alone)
        alike[key].append(capture)
    for (is_one_of_many, *_), captures in alike.items():
        for at_once in _by_time(captures):
            # Some ranks of a large job share no group, so its stated size is evidence enough.
            for linked in [at_once] if is_one_of_many else _by_shared_groups(at_once):
                for together in _by_folder(linked):
                    yield from _by_fit(together)


def _by_time(captures: _Captures) -> list[list[_Capture]]:
    """Split captures at long gaps in time. Those with no times join the largest part."""
    parts: list[list[_Capture]] = []
    reach = -inf
    timed = [one for one in captures if one.start_ns is not None]
    for one in sorted(timed, key=lambda one: one.start_ns or 0):
        if (one.start_ns or 0) > reach + _LONGEST_GAP_NS:
            parts.append([])
        parts[-1].append(one)
        reach = max(reach, one.end_ns or one.start_ns or 0)
    parts = parts or [[]]
    max(parts, key=len).extend(one for one in captures if one.start_ns is None)
    return parts


def _by_shared_groups(captures: _Captures) -> list[list[_Capture]]:
    """Split captures that no chain of shared groups connects."""
    parts: list[tuple[set[str | None], list[_Capture]]] = []
    for one in captures:
        linked = [part for part in parts if not part[0].isdisjoint(one.landmarks.groups)]
        if not linked:
            parts.append((set(one.landmarks.groups), [one]))
            continue
        (groups, members), *others = linked
        for other in others:
            parts.remove(other)
            groups.update(other[0])
            members.extend(other[1])
        groups.update(one.landmarks.groups)
        members.append(one)
    return [members for _, members in parts]


def _by_folder(captures: _Captures) -> Iterator[_Captures]:
    """Split captures at the outermost folder that separates two captures of one rank."""
    for depth in range(max(len(one.folders) for one in captures)):
        parts: dict[tuple[str, ...], list[_Capture]] = defaultdict(list)
        for one in captures:
            parts[one.folders[depth : depth + 1]].append(one)
        spread = Counter(place for part in parts.values() for place in {one.place for one in part})
        if max(spread.values()) > 1 and len(parts) < len(captures):
            for part in parts.values():
                yield from _by_folder(part)
            return
    yield captures


@dataclass
class _Job:
    captures: list[_Capture] = field(default_factory=list)
    latest: dict[Hashable, _Capture] = field(default_factory=dict)
    """The latest capture of each place."""
    holders: dict[Hashable, int] = field(default_factory=dict)
    """For each series of calls, the first of `captures` that has it."""

    def add(self, one: _Capture) -> None:
        for key in one.landmarks.series:
            self.holders.setdefault(key, len(self.captures))
        self.latest[one.place] = one
        self.captures.append(one)

    def distance(self, one: _Capture) -> tuple[float, int] | None:
        """How badly a capture fits, by its collectives and then its start; None if it cannot."""
        before = self.latest.get(one.place)
        if before and not _continues(before, one):
            return None
        shared = Counter(self.holders[key] for key in one.landmarks.series if key in self.holders)
        other, spread_ns = self.captures[0], inf
        if shared:
            other = self.captures[shared.most_common(1)[0][0]]
            is_possible, spread_ns = fit_of(one.landmarks, other.landmarks)
            if not is_possible:
                return None
        return spread_ns, abs((one.start_ns or 0) - (other.start_ns or 0))


def _continues(before: _Capture, after: _Capture) -> bool:
    return min(after.steps) > max(before.steps)


def _by_fit(captures: _Captures) -> list[_Captures]:
    """Put each capture, rank by rank, in the job that it fits best, or else in a new one."""
    jobs: list[_Job] = []
    for one in sorted(captures, key=lambda one: one.row):
        distances = [(far, n) for n, job in enumerate(jobs) if (far := job.distance(one))]
        if not distances:
            jobs.append(_Job())
        jobs[min(distances)[1] if distances else -1].add(one)
    return [job.captures for job in jobs]
