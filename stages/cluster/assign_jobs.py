"""Sorts the profiles of a run into jobs.

A folder may hold several jobs, and several captures of one. Captures of different steps on the same
device of the same rank get one rank index.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

import polars as pl


class _Capture(NamedTuple):
    row: int
    place: Hashable
    """The rank, or if that is unknown the host and device. It is unique within a job."""
    folders: tuple[str, ...]
    steps: frozenset[int]


def assign_jobs(rank_steps: pl.DataFrame, paths: Mapping[str, str]) -> pl.DataFrame:
    """One row per `profile` and `device`, with its `rank`, `job`, job `size` and `rank_index`.

    Rank indexes count through all jobs. `paths` gives the path of each profile.
    """
    active = pl.col("collectives") > 0
    devices = (
        rank_steps.group_by("profile", "device")
        .agg(
            pl.col("rank", "platform", "host", "world_size").first(),
            pl.col("collectives", "computing_ns").sum(),
            pl.col("start_ns").min(),
            "step",
        )
        .sort("collectives", "computing_ns", "device", descending=[True, True, False])
        # A process also touches devices that it does not train on. They are not ranks.
        .filter(active | pl.col("profile").is_first_distinct())
        .with_columns(nth=pl.col("device").rank("ordinal").over("profile"))
        .sort("start_ns", "profile", "device")
    )
    alike: dict[Hashable, list[_Capture]] = defaultdict(list)
    for row, one in enumerate(devices.iter_rows(named=True)):
        ranked = one["rank"] is not None
        place = (one["rank"], one["nth"]) if ranked else (one["host"], one["device"])
        alone = None if ranked or one["collectives"] else row
        folders = PurePath(paths.get(one["profile"], "")).parent.parts
        capture = _Capture(row, place, folders, frozenset(one["step"]))
        alike[one["platform"], one["world_size"], ranked, alone].append(capture)
    job_of, rank_index_of = [0] * len(devices), [0] * len(devices)
    for number, job in enumerate(j for captures in alike.values() for j in _split(captures)):
        firsts: dict[Hashable, int] = {}
        for capture in job:
            job_of[capture.row] = number
            rank_index_of[capture.row] = firsts.setdefault(capture.place, capture.row)
    size = pl.col("rank_index").n_unique().over("job")
    return (
        devices.with_columns(job=pl.Series(job_of), rank_index=pl.Series(rank_index_of))
        .with_columns(size=size, name=pl.col("profile").cast(pl.String).min().over("job"))
        .sort(-pl.col("size").cast(pl.Int64), "name", "job", "rank", "nth", "rank_index", "profile")
        .select(
            *("profile", "device", "rank", "size"),
            job=pl.col("job").rle_id().cast(pl.Int32),
            rank_index=pl.col("rank_index").rle_id().cast(pl.Int64),
        )
    )


def _split(captures: Sequence[_Capture]) -> Iterator[Sequence[_Capture]]:
    """Split captures into jobs, if a rank occurs more than once.

    They are split at the outermost folder that separates two captures of a rank. If there is none,
    a rank's capture starts a new job when it repeats a step.
    """
    if len({one.place for one in captures}) == len(captures):
        yield captures
        return
    for depth in range(max(len(one.folders) for one in captures)):
        parts: dict[tuple[str, ...], list[_Capture]] = defaultdict(list)
        for one in captures:
            parts[one.folders[depth : depth + 1]].append(one)
        spread = Counter(place for part in parts.values() for place in {one.place for one in part})
        if max(spread.values()) > 1 and len(parts) < len(captures):
            for part in parts.values():
                yield from _split(part)
            return
    jobs: dict[int, list[_Capture]] = defaultdict(list)
    latest: dict[Hashable, tuple[int, frozenset[int]]] = {}
    for one in captures:
        number, steps = latest.get(one.place, (0, frozenset()))
        if steps & one.steps:
            number, steps = number + 1, frozenset()
        latest[one.place] = number, steps | one.steps
        jobs[number].append(one)
    yield from jobs.values()
