"""Loads a Kineto trace."""

from functools import partial
from pathlib import Path

import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Tables
from stages.formats.json_values import Json, epoch_time
from stages.formats.trace_json.chunks import TraceFile
from stages.formats.trace_json.events import Frames, list_counts, only_timed, read_events
from stages.load.kineto import (
    collective_args,
    kernels_and_copies,
    npu_backend,
    ops_and_memory,
    trace_header,
)
from stages.load.kineto.kineto_events import (
    DRIVER_CALLS,
    MESSAGE_COLUMNS,
    SYNC_MARKS,
    UNUSED,
    select_kineto_events,
)
from stages.load.kineto.merge_leftovers import linkable_calls, without_repeated_events
from stages.model.implausible_times import events_within_capture, stated_span, with_overruns_cut
from stages.model.kernel_kinds import classified
from stages.model.marked_ranges import marked_ranges, numbered_messages
from stages.model.profile_kinds import KINETO
from stages.model.row_ids_and_steps import (
    finish_kernels,
    finish_tasks,
    numbered,
    ops_and_steps,
    with_host_steps,
)
from stages.model.tables.communication import COLLECTIVES, GROUPS
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS, TASKS
from stages.model.tables.host import API, HOST_OPS, MEMORY, SETTINGS, STEPS
from stages.model.tables.platform import PLATFORM
from stages.model.tables.ranges import MARKED_RANGES, OP_SPANS

_GIVES = (
    *(PLATFORM, DEVICES, KERNELS, TASKS, COLLECTIVES, GROUPS),
    *(SETTINGS, API, HOST_OPS, OP_SPANS, MARKED_RANGES, STEPS, MEMORY),
)

_MAX_NAMED = 40
"""The most categories that one note lists. Kineto has about 30."""


def load_kineto(tables: Tables, options: Options, context: Context) -> Tables:
    found, stated = _read(context)
    ops, steps = ops_and_steps(ops_and_memory.host_ops(found.pop("ops")))
    on_npu = npu_backend.is_npu(found)
    launches = linkable_calls(found["calls"], context)
    tasks = kernels_and_copies.device_tasks(found, launches, ops)
    tasks = with_overruns_cut(tasks, context.profile.source, context.problems)
    tasks = finish_tasks(npu_backend.with_task_types(tasks) if on_npu else tasks, steps)
    kernels_and_copies.note_unpaired(tasks, launches, context)
    kernels = kernels_and_copies.kernel_rows(tasks)
    kernels = finish_kernels(npu_backend.with_kernel_types(kernels) if on_npu else kernels, steps)
    platform = "npu" if on_npu else "gpu"
    given = {
        PLATFORM: PLATFORM.conform(pl.DataFrame({"platform": [platform]})),
        DEVICES: trace_header.devices(stated, tasks["device"].unique(), platform),
        SETTINGS: trace_header.settings(stated),
        STEPS: steps,
        TASKS: tasks,
        KERNELS: classified(kernels, COUNTERS.empty),
        HOST_OPS: ops,
        OP_SPANS: ops,
    }
    if len(found["ranges"]):
        given[MARKED_RANGES] = marked_ranges(
            numbered_messages(found["ranges"]), source=pl.col("cat")
        )
    if context.wants(COLLECTIVES, GROUPS):
        rows = kernels.drop_nulls("message")
        rows = rows.hstack(found["collectives"].select(MESSAGE_COLUMNS)[rows["message"]])
        if len(rows):
            rows = collective_args.describe(rows, found["messages"], ops)
            rows = npu_backend.with_groups(rows) if on_npu else rows
        given[COLLECTIVES] = numbered(rows, "collective_id")
        given[GROUPS] = collective_args.groups(stated, rows)
    if context.wants(API) and len(found["calls"]):
        is_driver = pl.col("cat").is_in(DRIVER_CALLS)
        level = pl.when(is_driver).then(pl.lit("driver", TEXT)).otherwise(pl.lit("runtime", TEXT))
        calls = found["calls"].sort("start_ns", maintain_order=True).with_columns(level=level)
        given[API] = with_host_steps(calls, steps)
    if context.wants(MEMORY) and len(found["memory"]):
        given[MEMORY] = with_host_steps(
            ops_and_memory.memory_rows(found["memory"], ops), steps, "time_ns"
        )
    return {
        table: table.conform(given.get(table, pl.DataFrame()))
        for table in _GIVES
        if context.wants(table)
    }


def _read(context: Context) -> tuple[Frames, Json]:
    path, problems = context.profile.source, context.problems
    file = TraceFile(path, problems)
    selector = partial(select_kineto_events, label=context.profile.label)
    found = read_events([file], selector)
    capture = found.pop("capture").drop_nulls().rows()
    span = stated_span((start, start + duration) for start, duration in capture)
    # Before the check of the span, so that a kernel whose end is stamped late is not lost.
    is_kernel = (pl.col("cat") == "kernel") & (pl.col("start_ns") > 0) & (pl.col("device") >= 0)
    found["tasks"] = with_overruns_cut(found["tasks"], path, problems, runs_in_turn=is_kernel)
    found = only_timed(events_within_capture(found, span, path, problems), path, problems)
    stated = file.header()
    if not any(len(found[key]) for key in ("ops", "calls", "tasks", "collectives")):
        raise ProfileError(
            f"{path}: has no ops, runtime calls or kernels of a Kineto trace. "
            "Check that the capture covered some work, and export it again."
        )
    if (rank := trace_header.rank_of(stated, path)) is not None:
        context.state_rank(rank)

    _note_left_out(found.pop("skipped")["cat"], path, problems)
    found = without_repeated_events(found, path, problems)
    if base_ns := epoch_time(stated.get("baseTimeNanoseconds")):  # written since May 2024
        found = {
            key: rows.with_columns(pl.col("start_ns") + base_ns) for key, rows in found.items()
        }
    return found, stated


def _note_left_out(categories: pl.Series, path: Path, problems: Problems) -> None:
    counts = dict(categories.value_counts().rows())
    detail = "Marks of a host's or a stream's wait. They are no device work, and are left out."
    problems.note(path, "sync_events", sum(counts.pop(name, 0) for name in SYNC_MARKS), detail)
    unused = {name: counts.pop(name) for name in UNUSED if name in counts}
    detail = "The profiler's own spans, copies of annotations, and Python calls, which are left out"
    problems.note(path, "unused_events", sum(unused.values()), f"{detail}: {_listed(unused)}.")
    detail = f"Events of categories that have no table, and are left out: {_listed(counts)}."
    problems.note(path, "unknown_events", sum(counts.values()), detail)


def _listed(counts: dict[str, int]) -> str:
    return list_counts([(name or "none", n) for name, n in counts.items()], _MAX_NAMED, "more")


KINETO_LOAD = Stage(load_kineto, gives=_GIVES, kinds=[KINETO])
