"""Loads a Kineto trace."""

from functools import partial
from pathlib import Path

import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Table, Tables
from pipeline.windows import Given
from stages.formats.json_values import Json, epoch_time
from stages.formats.row_storage import Storage, in_memory, spilling
from stages.formats.trace_json.chunks import TraceFile
from stages.formats.trace_json.events import Families, list_counts, read_events
from stages.load.event_times import events_within_capture, only_timed
from stages.load.host_events import calls_in_order, ops_and_steps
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
from stages.model.implausible_times import stated_span
from stages.model.kernel_kinds import classified
from stages.model.marked_ranges import marked_ranges, numbered_messages
from stages.model.overlong_kernels import with_overruns_cut
from stages.model.profile_kinds import KINETO
from stages.model.row_ids_and_steps import (
    finish_kernels,
    finish_tasks,
    numbered,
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
    return in_memory(_load, tables, context)


def _load(tables: Tables, context: Context, storage: Storage) -> Given:
    found, stated = _read(context, storage)
    ops, steps = ops_and_steps(ops_and_memory.host_ops(found.pop("ops"), storage), storage)
    given: dict[Table, Spilled | pl.DataFrame] = {
        SETTINGS: trace_header.settings(stated),
        STEPS: steps,
        HOST_OPS: ops,
        OP_SPANS: ops,
        **_of_devices(found, stated, ops, steps, context, storage),
    }
    if found["ranges"].height:
        messages = numbered_messages(found["ranges"].read())
        given[MARKED_RANGES] = marked_ranges(messages, source=pl.col("cat"))
    if context.wants(API) and found["calls"].height:
        is_driver = pl.col("cat").is_in(DRIVER_CALLS)
        level = pl.when(is_driver).then(pl.lit("driver", TEXT)).otherwise(pl.lit("runtime", TEXT))
        calls = found["calls"]
        calls = calls.with_columns(
            storage.map(lambda run: run.select(level=level), calls.select("cat"))
        )
        given[API] = calls_in_order(calls, steps, storage)
    if context.wants(MEMORY) and found["memory"].height:
        memory = ops_and_memory.memory_rows(found["memory"].read(), ops, storage)
        given[MEMORY] = with_host_steps(memory, steps, "time_ns")
    return {
        table: storage.table(table, given.get(table)) for table in _GIVES if context.wants(table)
    }


def _of_devices(
    found: Families,
    stated: Json,
    ops: Spilled,
    steps: pl.DataFrame,
    context: Context,
    storage: Storage,
) -> Given:
    on_npu = npu_backend.is_npu(found)
    launches = linkable_calls(found["calls"].read(), context)
    tasks = kernels_and_copies.device_tasks(found, launches, ops, storage)
    tasks = with_overruns_cut(tasks, context.profile.source, context.problems)
    tasks = finish_tasks(npu_backend.with_task_types(tasks) if on_npu else tasks, steps)
    kernels_and_copies.note_unpaired(tasks, launches, context)
    del launches
    kernels = kernels_and_copies.kernel_rows(tasks)
    kernels = finish_kernels(npu_backend.with_kernel_types(kernels) if on_npu else kernels, steps)
    platform = "npu" if on_npu else "gpu"
    given = {
        PLATFORM: PLATFORM.conform(pl.DataFrame({"platform": [platform]})),
        DEVICES: trace_header.devices(stated, tasks["device"].unique(), platform),
        TASKS: tasks,
        KERNELS: classified(kernels, COUNTERS.empty),
    }
    if context.wants(COLLECTIVES, GROUPS):
        rows = kernels.drop_nulls("message")
        rows = rows.hstack(found["collectives"].read(*MESSAGE_COLUMNS)[rows["message"]])
        if len(rows):
            spans = ops.read("name", "thread", "start_ns", "duration_ns")
            rows = collective_args.describe(rows, found["messages"].read(), spans)
            rows = npu_backend.with_groups(rows) if on_npu else rows
        given[COLLECTIVES] = numbered(rows, "collective_id")
        given[GROUPS] = collective_args.groups(stated, rows)
    return {
        table: storage.table(table, rows) for table, rows in given.items() if context.wants(table)
    }


def _read(context: Context, storage: Storage) -> tuple[Families, Json]:
    path, problems = context.profile.source, context.problems
    file = TraceFile(path, problems, storage.chunk_bytes)
    selector = partial(select_kineto_events, label=context.profile.label)
    found = read_events([file], selector, storage)
    capture = found.pop("capture").read().drop_nulls().rows()
    span = stated_span((start, start + duration) for start, duration in capture)
    # Before the check of the span, so that a kernel whose end is stamped late is not lost.
    is_kernel = (pl.col("cat") == "kernel") & (pl.col("start_ns") > 0) & (pl.col("device") >= 0)
    times = found["tasks"].read("cat", "device", "stream", "task_id", "start_ns", "duration_ns")
    if (cut := with_overruns_cut(times, path, problems, runs_in_turn=is_kernel)) is not times:
        found["tasks"] = found["tasks"].with_columns(storage.keep(cut.select("duration_ns")))
    found = events_within_capture(found, span, path, problems, storage)
    found = only_timed(found, path, problems, storage)
    stated = file.header()
    if not any(found[key].height for key in ("ops", "calls", "tasks", "collectives")):
        raise ProfileError(
            f"{path}: has no ops, runtime calls or kernels of a Kineto trace. "
            "Check that the capture covered some work, and export it again."
        )
    if (rank := trace_header.rank_of(stated, path)) is not None:
        context.state_rank(rank)

    _note_left_out(found.pop("skipped").read()["cat"], path, problems)
    found = without_repeated_events(found, path, problems, storage)
    if base_ns := epoch_time(stated.get("baseTimeNanoseconds")):  # written since May 2024
        start = pl.col("start_ns") + base_ns
        for key, rows in found.items():
            starts = storage.map(lambda run: run.select(start), rows.select("start_ns"))
            found[key] = rows.with_columns(starts)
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


KINETO_LOAD = Stage(load_kineto, gives=_GIVES, kinds=[KINETO], windowed=spilling(_load))
