"""Loads a text export: the tables that are wanted, from the files that those need."""

from collections.abc import Callable
from functools import partial

import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
from pipeline.windows import Given
from stages.formats.row_storage import Storage, in_memory, spilling
from stages.load.host_events import calls_in_order
from stages.load.text import sample_csv, summary_files
from stages.load.text.device_tables import DeviceTables
from stages.load.text.export_contents import ExportContents
from stages.load.text.sampled_tables import SampledTables
from stages.load.text.timeline_ranges import timeline_ranges
from stages.model.profile_kinds import TEXT_EXPORT
from stages.model.tables.analysis import REPORTED_BREAKDOWN
from stages.model.tables.communication import (
    COLLECTIVES,
    GROUPS,
    REPORTED_LINKS,
    REPORTED_TIMES,
    TRANSFERS,
)
from stages.model.tables.device import COUNTERS, DEVICES, FREQUENCY, KERNELS, TASKS
from stages.model.tables.host import API, HOST_OPS, MEMORY, STEPS
from stages.model.tables.ranges import MARKED_RANGES, OP_SPANS
from stages.model.tables.samples import L2_RECORDS, READINGS
from stages.model.tables.statistics import REPORTED_API

_GIVES = (
    *(DEVICES, KERNELS, COUNTERS, TASKS, COLLECTIVES, TRANSFERS),
    *(API, HOST_OPS, OP_SPANS, MARKED_RANGES, READINGS, L2_RECORDS, STEPS, MEMORY, FREQUENCY),
    *(REPORTED_TIMES, REPORTED_LINKS, REPORTED_BREAKDOWN, REPORTED_API),
)


def load_text(tables: Tables, options: Options, context: Context) -> Tables:
    return in_memory(_load, tables, context)


def _load(tables: Tables, context: Context, storage: Storage) -> Given:
    export = ExportContents(context, storage)
    device = DeviceTables(export, tables[GROUPS])
    sampled = SampledTables(export, device)
    makers: dict[Table, Callable[[], Spilled | pl.DataFrame | None]] = {
        DEVICES: device.devices,
        KERNELS: lambda: device.kernels,
        COUNTERS: device.counters,
        TASKS: device.tasks,
        COLLECTIVES: device.collectives,
        TRANSFERS: lambda: device.transfers,
        API: partial(_api, export),
        HOST_OPS: partial(_host_ops, export),
        OP_SPANS: partial(_host_ops, export),
        MARKED_RANGES: partial(_marked_ranges, export),
        READINGS: sampled.readings,
        L2_RECORDS: sampled.l2_records,
        STEPS: lambda: export.steps,
        MEMORY: sampled.memory,
        FREQUENCY: sampled.frequency,
        REPORTED_TIMES: device.reported_times,
        REPORTED_LINKS: device.reported_links,
        REPORTED_BREAKDOWN: partial(_reported_breakdown, export),
        REPORTED_API: partial(_reported_api, export),
    }
    wanted = filter(context.wants, _GIVES)
    made = {table: storage.table(table, makers[table]()) for table in wanted}
    export.report_failures()
    return made


def _reported_breakdown(export: ExportContents) -> pl.DataFrame | None:
    return None if export.step_times is None else export.with_device(export.step_times)


def _reported_api(export: ExportContents) -> pl.DataFrame | None:
    return export.read_each("api_statistic", summary_files.read_api_statistic)


def _host_ops(export: ExportContents) -> Spilled | None:
    return export.timeline.ops if export.timeline else None


def _api(export: ExportContents) -> Spilled | None:
    if export.timeline is None:
        return None
    return calls_in_order(export.timeline.calls, export.steps, export.storage)


def _marked_ranges(export: ExportContents) -> pl.DataFrame | None:
    if export.timeline and len(export.timeline.mstx["messages"]):
        found = export.timeline.mstx
        return timeline_ranges(found, export.with_device(found["range_runs"]))
    return export.read(
        export.files["msprof_tx"],
        lambda paths: sample_csv.read_marked_ranges(paths, export.problems),
    )


TEXT_LOAD = Stage(load_text, [GROUPS], _GIVES, kinds=[TEXT_EXPORT], windowed=spilling(_load))
