"""The `trace` sink: chooses what goes into trace.json."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from pipeline.config.model import Numbers, listed
from pipeline.context import Notice, RunContext
from pipeline.plan.discovery import require_present
from pipeline.stage import Options, Stage
from pipeline.table import Scans, Table
from stages.model.messages import say
from stages.model.tables.account import STEP_TIME
from stages.model.tables.cluster import STRAGGLERS
from stages.sinks.trace.findings_lane import FindingsLane
from stages.sinks.trace.run_tables import RunTables
from stages.sinks.trace.write_timeline import (
    ALWAYS_READ,
    LANE_TABLES,
    MANY_EVENTS,
    Alignment,
    Lane,
    Timeline,
    in_rank_order,
    steps_of,
)


class TraceOptions(Options):
    ranks: Numbers = Field(None, description="Only these ranks. Default: all.")
    steps: Numbers = Field(None, description="Only what these steps launched. Default: all.")
    lanes: Annotated[tuple[Lane, ...], BeforeValidator(listed)] = Field(
        ("ops", "api", "tasks", "segments"),
        description="What to draw beside steps, kernels and collectives: `ops`, `api`, `tasks` "
        "(copies and waits), `segments` (the account of time), `transfers`, `ranges`, `counters`, "
        "`queues`, `findings` and `critical_path`.",
    )
    align: Alignment = Field(
        "clock",
        description="`clock` keeps profiles as far apart as their clocks say; `offsets` corrects "
        "that by the clock offsets that `cluster` estimates; `start` begins each at 0, for "
        "separate runs.",
    )


def write_trace(tables: Scans, options: TraceOptions, context: RunContext) -> None:
    """Write one timeline of the chosen ranks and steps to trace.json, for Perfetto."""
    run = RunTables.of_scans(tables, context.profiles)
    done = in_rank_order(run.profiles.values())
    require_present("trace", "rank", options.ranks, (one.rank for one in done))
    profiles = [one for one in done if options.ranks is None or one.rank in options.ranks]
    if options.steps:
        require_present("trace", "step", options.steps, steps_of(run, profiles))
    findings = FindingsLane(run) if "findings" in options.lanes else None
    timeline = Timeline(run, profiles, options.steps, options.lanes, options.align, findings)
    with context.files.create("trace.json") as path, path.open("wb") as file:
        events = timeline.write(file, context.problems)
    if events > MANY_EVENTS:
        title = say("terminal.trace.large", context.language, count=events)
        context.notices.append(Notice(title, [say("terminal.trace.narrow", context.language)]))


def _needs(options: TraceOptions, offered: Sequence[Table]) -> list[Table]:
    of_lanes = (table for lane in options.lanes for table in LANE_TABLES[lane])
    of_offsets = (STRAGGLERS, STEP_TIME) if options.align == "offsets" else ()
    return list(dict.fromkeys([*ALWAYS_READ, *of_lanes, *of_offsets]))


TRACE = Stage(write_trace, _needs, scope="run", options=TraceOptions)
