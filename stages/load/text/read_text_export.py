"""Loads a text export."""

from collections.abc import Callable

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
from stages.load.text.export import TextExport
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
from stages.model.tables.statistics import REPORTED_API

_MAKERS: dict[Table, Callable[[TextExport], pl.DataFrame | None]] = {
    DEVICES: TextExport.devices,
    KERNELS: lambda export: export.kernels,
    COUNTERS: TextExport.counters,
    TASKS: TextExport.tasks,
    COLLECTIVES: TextExport.collectives,
    TRANSFERS: lambda export: export.transfers,
    API: TextExport.api,
    HOST_OPS: TextExport.host_ops,
    STEPS: lambda export: export.steps,
    MEMORY: TextExport.memory,
    FREQUENCY: TextExport.frequency,
    REPORTED_TIMES: TextExport.reported_times,
    REPORTED_LINKS: TextExport.reported_links,
    REPORTED_BREAKDOWN: TextExport.reported_breakdown,
    REPORTED_API: TextExport.reported_api,
}


def load_text(tables: Tables, options: Options, context: Context) -> Tables:
    export = TextExport(context, tables[GROUPS])
    made = {table: make(export) for table, make in _MAKERS.items() if context.wants(table)}
    export.report_failures()
    return {t: t.empty() if rows is None else t.conform(rows) for t, rows in made.items()}


TEXT_LOAD = Stage(load_text, [GROUPS], tuple(_MAKERS), kinds=[TEXT_EXPORT])
