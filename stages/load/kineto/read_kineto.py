"""Loads a Kineto trace."""

from functools import partial
from pathlib import Path

import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Tables
from stages.formats.json_values import Json
from stages.formats.trace_json.chunks import TraceFile
from stages.formats.trace_json.events import Frames, only_timed, read_events
from stages.load.kineto import collectives, device, header, host, npu
from stages.load.kineto.kept_events import (
    DRIVER_CALLS,
    MESSAGE_COLUMNS,
    SYNC_MARKS,
    UNUSED,
    kineto_sieve,
)
from stages.load.kineto.repeats import linkable_calls, without_repeats
from stages.model.finish_rows import (
    finish_host_ops,
    finish_kernels,
    finish_tasks,
    numbered,
    with_host_steps,
)
from stages.model.host_ops import profiler_steps
from stages.model.implausible_times import events_within_capture, stated_span, with_overruns_cut
from stages.model.profile_kinds import KINETO
from stages.model.tables.communication import COLLECTIVES, GROUPS
from stages.model.tables.device import DEVICES, KERNELS, TASKS
from stages.model.tables.host import API, HOST_OPS, MEMORY, SETTINGS, STEPS
from stages.model.tables.platform import PLATFORM

_GIVES = (
    *(PLATFORM, DEVICES, KERNELS, TASKS, COLLECTIVES, GROUPS),
    *(SETTINGS, API, HOST_OPS, STEPS, MEMORY),
)

_MAX_NAMED = 40
"""Of categories in one note. Kineto has about 30."""


def load_kineto(tables: Tables, options: Options, context: Context) -> Tables:
    found, stated = _read(context)
    ops = host.host_ops(found.pop("ops"))
    steps = profiler_steps(ops).sort("start_ns", "step")
    ops = finish_host_ops(ops, steps)
    on_npu = npu.is_npu(found)
    launches = linkable_calls(found["calls"], context)
    tasks = device.device_tasks(found, launches, ops)
    tasks = with_overruns_cut(tasks, context.profile.source, context.problems)
    tasks = finish_tasks(npu.with_task_types(tasks) if on_npu else tasks, steps)
    device.note_loose_ends(tasks, launches, context)
    kernels = device.kernel_rows(tasks)
    kernels = finish_kernels(npu.with_kernel_types(kernels) if on_npu else kernels, steps)
    platform = "npu" if on_npu else "gpu"
    given = {
        PLATFORM: PLATFORM.conform(pl.DataFrame({"platform": [platform]})),
        DEVICES: header.devices(stated, tasks["device"].unique(), platform),
        SETTINGS: header.settings(stated),
        STEPS: steps,
        TASKS: tasks,
        KERNELS: kernels,
        HOST_OPS: ops,
    }
    if context.wants(COLLECTIVES, GROUPS):
        rows = kernels.drop_nulls("message")
        rows = rows.hstack(found["collectives"].select(MESSAGE_COLUMNS)[rows["message"]])
        if len(rows):
            rows = collectives.describe(rows, found["messages"], ops)
            rows = npu.with_groups(rows) if on_npu else rows
        given[COLLECTIVES] = numbered(rows, "collective_id")
        given[GROUPS] = collectives.groups(stated, rows)
    if context.wants(API) and len(found["calls"]):
        is_driver = pl.col("cat").is_in(DRIVER_CALLS)
        level = pl.when(is_driver).then(pl.lit("driver", TEXT)).otherwise(pl.lit("runtime", TEXT))
        calls = found["calls"].sort("start_ns", maintain_order=True).with_columns(level=level)
        given[API] = with_host_steps(calls, steps)
    if context.wants(MEMORY) and len(found["memory"]):
        given[MEMORY] = with_host_steps(host.memory_rows(found["memory"], ops), steps, "time_ns")
    return {
        table: table.conform(given.get(table, pl.DataFrame()))
        for table in _GIVES
        if context.wants(table)
    }


def _read(context: Context) -> tuple[Frames, Json]:
    path, problems = context.profile.source, context.problems
    file = TraceFile(path, problems)
    sieve = partial(kineto_sieve, label=context.profile.label)
    found = read_events([file], sieve)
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
    if (rank := header.rank_of(stated, path)) is not None:
        context.state_rank(rank)

    _note_left_out(found.pop("skipped")["cat"], path, problems)
    found = without_repeats(found, path, problems)
    if base_ns := header.base_time_ns(stated):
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
    largest = sorted(counts, key=lambda name: (-counts[name], name or ""))
    named = [f"{name or 'none'} ({counts[name]:,})" for name in largest[:_MAX_NAMED]]
    if len(largest) > _MAX_NAMED:
        named.append(f"{len(largest) - _MAX_NAMED:,} more")
    return ", ".join(named)


KINETO_LOAD = Stage(load_kineto, gives=_GIVES, kinds=[KINETO])
