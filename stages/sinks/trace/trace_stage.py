"""Chooses what goes into trace.json, and writes it a profile at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import polars as pl
from pydantic import BeforeValidator, Field

from pipeline.config.model import Numbers, listed
from pipeline.context import Notice, RunContext
from pipeline.plan.discovery import require_present
from pipeline.profile import Summary
from pipeline.stage import Options, Stage
from pipeline.table import Scans, Table
from stages.algorithms.intervals import IS_TIMED
from stages.model.tables.communication import TRANSFERS
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import API, OPS, STEPS
from stages.sinks.trace.event_writer import EventWriter
from stages.sinks.trace.timeline_slices import on_tracks, slices_of

Lane = Literal["ops", "api", "tasks", "transfers"]

_LANE_TABLES: dict[Lane, Table] = {"ops": OPS, "api": API, "tasks": TASKS, "transfers": TRANSFERS}
_MANY_EVENTS = 5_000_000


class TraceOptions(Options):
    ranks: Numbers = Field(None, description="Only these ranks. Default: all.")
    steps: Numbers = Field(None, description="Only what these steps launched. Default: all.")
    lanes: Annotated[tuple[Lane, ...], BeforeValidator(listed)] = Field(
        ("ops", "api", "tasks"),
        description="What to draw beside steps, kernels and collectives: `ops`, `api`, `tasks` "
        "(copies and waits) and `transfers`.",
    )
    align: Literal["clock", "start"] = Field(
        "clock",
        description="`clock` keeps profiles as far apart as their clocks say; `start` begins "
        "each at 0, for hosts whose clocks differ and for separate runs.",
    )


def write_trace(tables: Scans, options: TraceOptions, context: RunContext) -> None:
    """Write one timeline of the chosen ranks and steps to trace.json, for Perfetto."""
    profiles = _chosen_profiles(context.profiles, options)
    _check_steps(tables, profiles, options)
    slices = [_slices(tables, profile, options) for profile in profiles]
    firsts = [
        one.filter(IS_TIMED).select(pl.col("start_ns").min()).collect().item() for one in slices
    ]
    drawn = [one for one in zip(profiles, slices, firsts, strict=True) if one[2] is not None]

    with context.files.create("trace.json") as path, path.open("wb") as file:
        file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        writer = EventWriter(file)
        for profile, scan, origin in drawn:
            if options.align == "clock":
                origin = min(first for other, _, first in drawn if other.side == profile.side)
            rows = scan.collect()
            timed = rows.filter(IS_TIMED).with_columns(pl.col("start_ns", "launch_ns") - origin)
            context.problems.note(
                Path(profile.path),
                "undrawn_rows",
                rows.height - timed.height,
                "Rows with no start or no duration are not in trace.json.",
            )
            writer.add(on_tracks(timed), _title(profile))
        file.write(b"\n]}\n")
    if writer.events > _MANY_EVENTS:
        advice = "If a browser cannot open it, narrow trace.ranks, trace.steps or trace.lanes."
        context.notices.append(Notice(f"trace.json has {writer.events:,} events", [advice]))


def _chosen_profiles(profiles: Sequence[Summary], options: TraceOptions) -> list[Summary]:
    done = [one for one in profiles if one.status == "done"]
    require_present("trace", "rank", options.ranks, (one.rank for one in done))
    chosen = [one for one in done if options.ranks is None or one.rank in options.ranks]
    return sorted(chosen, key=lambda one: (one.side or "", one.rank is None, one.rank, one.id))


def _check_steps(tables: Scans, profiles: Sequence[Summary], options: TraceOptions) -> None:
    if options.steps:
        mine = pl.col("profile").is_in([one.id for one in profiles])
        steps = pl.concat(tables[table].filter(mine).select("step") for table in (STEPS, KERNELS))
        require_present("trace", "step", options.steps, steps.unique().collect()["step"])


def _slices(tables: Scans, profile: Summary, options: TraceOptions) -> pl.LazyFrame:
    chosen = [pl.col("profile") == profile.id]
    if profile.side is not None:
        chosen.append(pl.col("side") == profile.side)
    if options.steps is not None:
        chosen.append(pl.col("step").is_in(options.steps))
    return slices_of({table: scan.filter(chosen) for table, scan in tables.items()})


def _title(profile: Summary) -> str:
    name = profile.id if profile.rank is None else f"Rank {profile.rank} ({profile.id})"
    return name if profile.side is None else f"{profile.side} {name}"


def _needs(options: TraceOptions, offered: Sequence[Table]) -> list[Table]:
    return [
        STEPS,
        KERNELS,
        *(table for lane, table in _LANE_TABLES.items() if lane in options.lanes),
    ]


TRACE = Stage(write_trace, _needs, scope="run", options=TraceOptions)
