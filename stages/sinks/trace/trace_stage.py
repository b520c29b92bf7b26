"""Chooses what goes into trace.json, and writes it a profile at a time."""

import json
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
from stages.model.messages import say
from stages.model.tables.account import CLOCK_SKEW, SEGMENTS
from stages.model.tables.communication import TRANSFERS
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import API, OPS, STEPS
from stages.sinks.trace.event_writer import EventWriter
from stages.sinks.trace.timeline_slices import on_tracks, slices_of

Lane = Literal["ops", "api", "tasks", "transfers", "segments"]

_LANE_TABLES: dict[Lane, Table] = {
    "ops": OPS,
    "api": API,
    "tasks": TASKS,
    "transfers": TRANSFERS,
    "segments": SEGMENTS,
}
_MANY_EVENTS = 5_000_000


class TraceOptions(Options):
    ranks: Numbers = Field(None, description="Only these ranks. Default: all.")
    steps: Numbers = Field(None, description="Only what these steps launched. Default: all.")
    lanes: Annotated[tuple[Lane, ...], BeforeValidator(listed)] = Field(
        ("ops", "api", "tasks", "segments"),
        description="What to draw beside steps, kernels and collectives: `ops`, `api`, `tasks` "
        "(copies and waits), `segments` (the account of time) and `transfers`.",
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
    skews = tables[CLOCK_SKEW].collect()
    slices = [_slices(tables, skews, profile, options) for profile in profiles]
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
            backwards = writer.add(on_tracks(timed), _title(profile))
            context.problems.note(
                Path(profile.path),
                "undrawn_arrows",
                backwards,
                "Work that starts before its launch, even with the clocks' skew corrected, has no "
                "arrow in trace.json.",
            )
        metadata = json.dumps(_metadata(skews, profiles))
        file.write(f'\n],"otherData":{metadata}}}\n'.encode())
    if writer.events > _MANY_EVENTS:
        title = say("terminal.trace.large", context.language, count=writer.events)
        context.notices.append(Notice(title, [say("terminal.trace.narrow", context.language)]))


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


def _rows_of(profile: Summary) -> pl.Expr:
    is_its = pl.col("profile") == profile.id
    return is_its if profile.side is None else is_its & (pl.col("side") == profile.side)


def _slices(
    tables: Scans, skews: pl.DataFrame, profile: Summary, options: TraceOptions
) -> pl.LazyFrame:
    chosen = _rows_of(profile)
    skews_ns = dict(skews.filter(chosen).select("device", "skew_ns").rows())
    if options.steps is not None:
        chosen &= pl.col("step").is_in(options.steps)
    drawn = {
        table: scan.filter(chosen) for table, scan in tables.items() if table is not CLOCK_SKEW
    }
    return slices_of(drawn, skews_ns)


def _metadata(skews: pl.DataFrame, profiles: Sequence[Summary]) -> dict[str, object]:
    """Says which clock the times are on, and by how much each device's events were moved."""
    moved = [
        {"profile": _title(profile), "device": device, "moved_later_ns": skew_ns}
        for profile in profiles
        for device, skew_ns in skews.filter(_rows_of(profile)).select("device", "skew_ns").rows()
    ]
    return {"clock": "host", "clock_skew": moved}


def _title(profile: Summary) -> str:
    name = profile.id if profile.rank is None else f"Rank {profile.rank} ({profile.id})"
    return name if profile.side is None else f"{profile.side} {name}"


def _needs(options: TraceOptions, offered: Sequence[Table]) -> list[Table]:
    return [
        STEPS,
        KERNELS,
        CLOCK_SKEW,
        *(table for lane, table in _LANE_TABLES.items() if lane in options.lanes),
    ]


TRACE = Stage(write_trace, _needs, scope="run", options=TraceOptions)
