"""Writes the chosen ranks and steps of a run as one Perfetto trace, a profile at a time."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import polars as pl

from pipeline.problems import Problems
from pipeline.profile import Summary
from pipeline.table import Table
from stages.algorithms.intervals import IS_TIMED
from stages.model.tables.account import CLOCK_SKEW, SEGMENTS, STEP_TIME
from stages.model.tables.advice import ADVICE, EVIDENCE
from stages.model.tables.communication import TRANSFERS
from stages.model.tables.critical_path import CRITICAL_PATH
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import API, OPS, STEPS
from stages.model.tables.ranges import RANGES
from stages.sinks.trace import counter_tracks
from stages.sinks.trace.event_writer import EventWriter
from stages.sinks.trace.findings_lane import FindingsLane
from stages.sinks.trace.run_tables import RunTables
from stages.sinks.trace.timeline_slices import on_tracks, slices_of

Lane = Literal[
    "ops",
    "api",
    "tasks",
    "transfers",
    "segments",
    "ranges",
    "counters",
    "queues",
    "findings",
    "critical_path",
]
Alignment = Literal["clock", "offsets", "start"]

_SLICE_TABLES: dict[Lane, Table] = {
    "ops": OPS,
    "api": API,
    "tasks": TASKS,
    "transfers": TRANSFERS,
    "segments": SEGMENTS,
    "ranges": RANGES,
    "critical_path": CRITICAL_PATH,
}
LANE_TABLES: dict[Lane, Sequence[Table]] = {
    **{lane: [table] for lane, table in _SLICE_TABLES.items()},
    "counters": counter_tracks.TABLES,
    "queues": [],
    "findings": [ADVICE, EVIDENCE, STEP_TIME],
}
ALWAYS_READ = (STEPS, KERNELS, CLOCK_SKEW)
MANY_EVENTS = 5_000_000
"""A browser may fail to open a trace with more."""
_LATEST_START_NS = 7 * 24 * 3600 * 10**9
"""A profile that starts later than this after the first is of another run, and begins at 0 again.
Weeks into a trace, times lose nanoseconds, and Perfetto drops slices that then overlap."""


@dataclass(frozen=True)
class Timeline:
    """What to draw."""

    run: RunTables
    profiles: Sequence[Summary]
    steps: Sequence[int] | None
    lanes: Collection[Lane]
    align: Alignment
    findings: FindingsLane | None = None

    def write(self, file: BinaryIO, problems: Problems) -> int:
        """Return the number of events."""
        slices = {one.id: self._slices(one.id) for one in self.profiles}
        origins = self._origins(slices)
        file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        writer = EventWriter(file)
        for profile in (one for one in self.profiles if one.id in origins):
            rows, origin_ns = slices[profile.id].collect(), origins[profile.id]
            timed = rows.filter(IS_TIMED)
            problems.note(
                Path(profile.path),
                "undrawn_rows",
                rows.height - timed.height,
                "Rows with no start or no duration are not in trace.json.",
            )
            backwards = writer.add(
                on_tracks(timed.with_columns(pl.col("start_ns", "launch_ns") - origin_ns)),
                _since(self._counters(profile.id, timed), origin_ns),
                title_of(profile),
            )
            problems.note(
                Path(profile.path),
                "undrawn_arrows",
                backwards,
                "Work that starts before its launch, even with the clocks' skew corrected, has no "
                "arrow in trace.json.",
            )
        file.write(f'\n],"otherData":{json.dumps(self._metadata(origins))}}}\n'.encode())
        return writer.events

    def _slices(self, profile: str) -> pl.LazyFrame:
        chosen = pl.lit(True) if self.steps is None else pl.col("step").is_in(self.steps)
        optional = (table for lane, table in _SLICE_TABLES.items() if lane in self.lanes)
        scans = {
            table: self.run.of_profile(table, profile).filter(chosen)
            for table in (STEPS, KERNELS, *optional)
        }
        slices = slices_of(scans, self.run.skews_ns(profile))
        if self.findings is None:
            return slices
        return pl.concat([slices, self.findings.slices(profile).lazy().filter(chosen)])

    def _counters(self, profile: str, slices: pl.DataFrame) -> list[pl.DataFrame]:
        counters = [counter_tracks.queue_lengths(slices)] if "queues" in self.lanes else []
        if "counters" in self.lanes:
            scans = {one: self.run.of_profile(one, profile) for one in counter_tracks.TABLES}
            skews_ns = self.run.skews_ns(profile)
            counters.append(counter_tracks.readings_during(slices, scans, skews_ns))
        return counters

    def _ahead_ns(self, profile: str) -> int | None:
        return self.run.ahead_ns(profile) if self.align == "offsets" else None

    def _origins(self, slices: dict[str, pl.LazyFrame]) -> dict[str, int]:
        """Time 0 on the host's clock of each profile that has something to draw."""
        firsts = {
            profile: rows.filter(IS_TIMED).select(pl.col("start_ns").min()).collect().item()
            for profile, rows in slices.items()
        }
        firsts = {profile: first for profile, first in firsts.items() if first is not None}
        if self.align == "start":
            return firsts
        ahead = {profile: self._ahead_ns(profile) or 0 for profile in firsts}
        starts = {profile: firsts[profile] - ahead[profile] for profile in firsts}
        zero_of_side: dict[str | None, int] = {}
        origins = {}
        for profile in sorted(starts, key=starts.__getitem__):
            side, start_ns = self.run.profiles[profile].side, starts[profile]
            if side not in zero_of_side or start_ns - zero_of_side[side] > _LATEST_START_NS:
                zero_of_side[side] = start_ns
            origins[profile] = zero_of_side[side] + ahead[profile]
        return {profile: origins[profile] for profile in firsts}

    def _metadata(self, origins: dict[str, int]) -> dict[str, object]:
        """Says which clock the times are on, where they begin, and how far each device moved."""
        moved = [
            {"profile": title_of(profile), "device": device, "moved_later_ns": skew_ns}
            for profile in self.profiles
            for device, skew_ns in self.run.skews_ns(profile.id).items()
        ]
        # As text, since JavaScript would round a number of 19 digits.
        begins = [
            {
                "profile": title_of(self.run.profiles[profile]),
                "origin_ns": str(origin_ns),
                "is_aligned": self._ahead_ns(profile) is not None,
            }
            for profile, origin_ns in origins.items()
        ]
        return {"clock": "host", "clock_skew": moved, "time_origin": begins}


def _since(counters: list[pl.DataFrame], origin_ns: int) -> list[pl.DataFrame]:
    """The counters with times from `origin_ns`. Perfetto drops negative ones, so they become 0."""
    return [one.with_columns((pl.col("time_ns") - origin_ns).clip(0)) for one in counters]


def in_rank_order(profiles: Collection[Summary]) -> list[Summary]:
    return sorted(profiles, key=lambda one: (one.side or "", one.rank is None, one.rank, one.id))


def steps_of(run: RunTables, profiles: Sequence[Summary]) -> list[int]:
    """The steps that any of the profiles has."""
    steps = pl.concat(
        run.of_profile(table, one.id).select("step").unique()
        for one in profiles
        for table in (STEPS, KERNELS)
    )
    return steps.collect()["step"].drop_nulls().unique().sort().to_list()


def title_of(profile: Summary) -> str:
    name = profile.name if profile.rank is None else f"Rank {profile.rank} ({profile.name})"
    return name if profile.side is None else f"{profile.side} {name}"
