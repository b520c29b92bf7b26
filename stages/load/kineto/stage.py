"""Loads a Kineto trace."""

import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Tables
from stages.host_ops import profiler_steps
from stages.kinds import KINETO
from stages.load.finish import (
    finish_host_ops,
    finish_kernels,
    finish_tasks,
    numbered,
    with_host_steps,
)
from stages.load.kineto import collectives, device, header, host
from stages.load.kineto.sieve import MESSAGE_COLUMNS, kineto_sieve
from stages.load.trace_json.chunks import TraceFile
from stages.load.trace_json.events import Frames, only_timed, read_events
from stages.sources.small_json import Json
from stages.tables.communication import COLLECTIVES, GROUPS
from stages.tables.device import DEVICES, KERNELS, TASKS
from stages.tables.host import API, HOST_OPS, MEMORY, SETTINGS, STEPS

_GIVES = (DEVICES, KERNELS, TASKS, COLLECTIVES, GROUPS, SETTINGS, API, HOST_OPS, STEPS, MEMORY)


def load_kineto(tables: Tables, options: Options, context: Context) -> Tables:
    found, stated = _read(context)
    ops = host.host_ops(found.pop("ops"))
    steps = profiler_steps(ops).sort("start_ns", "step")
    ops = finish_host_ops(ops, steps)
    tasks = finish_tasks(device.device_tasks(found, ops), steps)
    device.note_loose_ends(tasks, found["calls"], context)
    kernels = finish_kernels(device.kernel_rows(tasks), steps)
    given = {
        DEVICES: header.devices(stated, tasks["device"].unique()),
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
        given[COLLECTIVES] = numbered(rows, "collective_id")
        given[GROUPS] = collectives.groups(stated, rows)
    if context.wants(API) and len(found["calls"]):
        is_driver = pl.col("cat") == "cuda_driver"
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
    found = only_timed(read_events([file], kineto_sieve), path, problems)
    stated = file.header()
    if not any(len(found[key]) for key in ("ops", "calls", "tasks", "collectives")):
        raise ProfileError(
            f"{path}: has no ops, runtime calls or kernels of a Kineto trace. "
            "Check that the capture covered some work, and export it again."
        )
    if (rank := header.rank_of(stated, path)) is not None:
        context.state_rank(rank)

    skipped = found.pop("skipped")["cat"]
    unknown = skipped.filter(skipped != "cuda_sync")
    detail = "Marks of a host's or a stream's wait. They are no device work, and are left out."
    problems.note(path, "sync_events", len(skipped) - len(unknown), detail)
    names = ", ".join(sorted(name or "none" for name in unknown.unique())[:8])
    problems.note(path, "unknown_events", len(unknown), f"Events of other categories: {names}.")

    if base_ns := header.base_time_ns(stated):
        found = {
            key: rows.with_columns(pl.col("start_ns") + base_ns) for key, rows in found.items()
        }
    return found, stated


KINETO_LOAD = Stage(load_kineto, gives=_GIVES, kinds=[KINETO])
