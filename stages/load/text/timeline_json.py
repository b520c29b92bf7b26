"""trace_view.json and msprof_*.json: the host's events, and the device's with their launches."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.row_storage import Storage
from stages.formats.trace_json.events import Frames
from stages.load.host_events import ops_and_steps
from stages.load.repeated_rows import without_repeats
from stages.load.text.timeline_families import read_families
from stages.load.text.timeline_lanes import Lanes
from stages.load.text.timeline_launches import (
    Launches,
    with_collective_launch,
    with_copy_owners,
    without_graph_launches,
)
from stages.load.vendor_spellings import api_levels, joined_list, known_ids
from stages.model.host_ops import AUTOGRAD, frames_as_lines, kind_of_op
from stages.model.implausible_times import CaptureSpan


@dataclass(frozen=True)
class TimelineEvents:
    """What a timeline holds. A device's events have the `pid` of their lane, but no `device`."""

    lanes: Lanes
    ops: Spilled
    steps: pl.DataFrame
    calls: Spilled
    tasks: Spilled
    collectives: pl.DataFrame
    transfers: Spilled
    frequency: pl.DataFrame
    counters: Spilled
    mstx: Frames
    """The `messages`, their `mstx_flow_starts` and their `range_runs`."""


def read_timeline(
    paths: Sequence[Path],
    span: CaptureSpan | None,
    problems: Problems,
    with_counters: bool,
    storage: Storage,
) -> TimelineEvents:
    found, lanes = read_families(paths, span, problems, with_counters, storage)
    if not any(found[key].height for key in ("ops", "calls", "tasks", "collectives", "messages")):
        raise ProfileError(
            f"{paths[0]}: has no ops, calls or device tasks of an Ascend timeline. "
            "Check that the capture covered some work, and export it again."
        )
    ops, steps = ops_and_steps(storage.map(_ops, found.pop("ops")), storage)
    launches = Launches(found, ops, steps, storage)
    collectives = launches.added_to(
        without_repeats(found["collectives"].read(), paths[0], problems)
    )
    # A collective's name ends in the number of its replay.
    stems = each_distinct(collectives["name"], lambda name: name.str.replace(r"_\d+$", ""))
    collectives = without_graph_launches(collectives, stems)
    tasks = without_repeats(found.pop("tasks").read(), paths[0], problems)
    tasks = launches.added_to(_tasks(tasks))
    tasks = without_graph_launches(tasks, "stream", "task_id", "context_id")
    tasks = with_collective_launch(tasks, collectives)
    tasks = with_copy_owners(tasks)
    return TimelineEvents(
        lanes,
        ops,
        steps,
        storage.map(_calls, found["calls"]),
        storage.keep(tasks),
        collectives,
        found["transfers"],
        found["frequency"].read(),
        found["counters"],
        {key: found[key].read() for key in ("messages", "mstx_flow_starts", "range_runs")},
    )


def _ops(ops: pl.DataFrame) -> pl.DataFrame:
    category = pl.col("cat")
    return ops.with_columns(
        thread="tid",
        kind=pl.when(category == "GC")
        .then(pl.lit("gc", TEXT))
        .when(category == "python_function")
        .then(pl.lit("module", TEXT))
        .otherwise(kind_of_op(ops["name"])),
        **AUTOGRAD,
        input_shapes=joined_list(ops["input_shapes"]),
        input_dtypes=joined_list(ops["input_dtypes"]),
        call_stack=frames_as_lines(ops["call_stack"]),
    ).drop("pid", "tid", "cat", "forward_thread")


def _calls(calls: pl.DataFrame) -> pl.DataFrame:
    """Rows of `api`. `AscendCL@aclrtFree` gives the name, and the level if no argument has it."""
    prefixes = each_distinct(calls["name"], lambda name: name.str.extract(r"^(\w+)@"))
    return calls.select(
        "start_ns",
        "duration_ns",
        thread="tid",
        name=each_distinct(calls["name"], lambda name: name.str.replace(r"^\w+@", "")),
        level=api_levels(calls["level"].fill_null(prefixes)),
    )


def _tasks(tasks: pl.DataFrame) -> pl.DataFrame:
    return tasks.with_columns(
        known_ids("task_id", "context_id", "model_id"),
        stream=pl.coalesce("physical_stream", "stream", "tid"),
    ).drop("physical_stream")
