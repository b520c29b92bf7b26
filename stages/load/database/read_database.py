"""Loads a SQLite export."""

from functools import cache, partial

import polars as pl

from pipeline.context import Context
from pipeline.problems import Problems
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
from stages.formats.sqlite_opening import committed_source
from stages.load.capture_span import span_beside_export
from stages.load.database import api_tables, communication_tables, task_tables
from stages.load.database.analysis_db import read_summaries
from stages.load.database.copy_owners import with_copy_owners
from stages.load.database.memory_tables import read_memory
from stages.load.database.mstx_table import read_marked_ranges
from stages.load.database.npu_info_tables import read_devices, read_frequency
from stages.load.database.pmu_table import read_counters
from stages.load.database.sample_tables import read_readings
from stages.load.database.schema_checks import check_schema, note_unread_tables, session_span
from stages.load.database.table_reader import Database, open_database
from stages.model.collective_peers import with_peers
from stages.model.implausible_times import with_overruns_cut
from stages.model.kernel_kinds import classified
from stages.model.memory_devices import on_profile_devices
from stages.model.profile_kinds import DATABASE
from stages.model.row_ids_and_steps import finish_kernels, with_host_steps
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
from stages.model.tables.samples import READINGS
from stages.model.task_roles import hidden_in_summary
from stages.sources.file_names import ANALYSIS_DATABASE, part_named
from stages.sources.ranks import mapped_rank

_REPORTED = (REPORTED_BREAKDOWN, REPORTED_TIMES, REPORTED_LINKS)
_OF_DEVICES = (DEVICES, KERNELS, COUNTERS, TASKS, FREQUENCY, COLLECTIVES, TRANSFERS)
_GIVES = (*_OF_DEVICES, STEPS, API, HOST_OPS, OP_SPANS, MEMORY, MARKED_RANGES, READINGS, *_REPORTED)

Frames = dict[Table, pl.DataFrame]


def load_database(tables: Tables, options: Options, context: Context) -> Tables:
    source = context.once(committed_source)
    with open_database(source, context.problems) as database:
        check_schema(database)
        database.span = session_span(database) or span_beside_export(context)
        note_unread_tables(database)
        # `find_profiles` ignores -wal and -journal files, so it misses a rank that is only there.
        if context.rank is None and (rank := mapped_rank(source.file)) is not None:
            context.state_rank(rank)
        calls = api_tables.read_calls(database, context.wants(API, TASKS))
        given, launches = _of_host(database, calls, context)
        given |= _of_devices(database, launches, given[STEPS], context)
        if TASKS in given:
            given[TASKS] = with_copy_owners(database, given[TASKS], calls, given[HOST_OPS])
    given[COLLECTIVES] = with_peers(
        given[COLLECTIVES], given.get(TRANSFERS), tables[GROUPS], context.rank
    )
    if MEMORY in given:
        devices = given[DEVICES]["device"].to_list()
        given[MEMORY] = on_profile_devices(given[MEMORY], devices, context)
    summaries = part_named(context.profile, ANALYSIS_DATABASE)
    if summaries and context.wants(*_REPORTED):
        first = next(iter(given[DEVICES]["device"]), 0)
        given |= read_summaries(summaries, given[COLLECTIVES], first, context.problems)
    return {table: table.conform(given.get(table, pl.DataFrame())) for table in _GIVES}


def _of_host(
    database: Database, calls: pl.DataFrame, context: Context
) -> tuple[Frames, pl.DataFrame]:
    ops, steps = api_tables.read_ops(database, context.wants(HOST_OPS))
    given = {HOST_OPS: ops, OP_SPANS: ops, STEPS: steps}
    if context.wants(MARKED_RANGES):
        given[MARKED_RANGES] = read_marked_ranges(database)
    if context.wants(API):
        given[API] = with_host_steps(calls, steps)
    if context.wants(MEMORY):
        given[MEMORY] = read_memory(database, ops, steps)
    return given, api_tables.launches(database, calls, ops)


def _of_devices(
    database: Database, launches: pl.DataFrame, steps: pl.DataFrame, context: Context
) -> Frames:
    tasks = task_tables.read_tasks(database, launches, steps)
    sub_tasks = communication_tables.read_sub_tasks(database, context.wants(TRANSFERS, COLLECTIVES))
    whole = communication_tables.read_collectives(database, sub_tasks, tasks, launches, steps)
    compute = task_tables.compute_kernels(database, tasks)
    task_tables.check_kernels(database, tasks, compute, sub_tasks)
    compute = with_overruns_cut(compute, database.path, database.problems)
    listed = compute.filter(~hidden_in_summary(compute))
    both = pl.concat([listed, communication_tables.as_kernels(whole)], how="diagonal")
    kernels = finish_kernels(both, steps)
    ids = kernels.select("device", "collective_id", "kernel_id")
    used = pl.concat([tasks["device"], whole["device"]]).unique().to_list()
    devices = read_devices(database, used, context)
    counters = cache(partial(read_counters, database, kernels, devices))
    given = {
        KERNELS: classified(kernels, lambda: COUNTERS.conform(counters()[0])),
        COLLECTIVES: whole.join(ids, ["device", "collective_id"], maintain_order="left"),
        DEVICES: devices,
    }
    if context.wants(COUNTERS):
        given[COUNTERS], headers = counters()
        given[DEVICES] = given[DEVICES].with_columns(
            counter_headers=pl.lit(headers, pl.List(pl.String))
        )
    if context.wants(TASKS):
        rows = task_tables.task_rows(tasks, compute, sub_tasks)
        given[TASKS] = with_overruns_cut(rows, database.path, Problems())  # reported as kernels
    if context.wants(TRANSFERS, COLLECTIVES):
        given[TRANSFERS] = communication_tables.transfer_rows(database, sub_tasks, tasks, whole)
    if context.wants(READINGS):
        given[READINGS] = read_readings(database)
    if context.wants(FREQUENCY):
        given[FREQUENCY] = read_frequency(database)
    return given


DATABASE_LOAD = Stage(load_database, [GROUPS], _GIVES, kinds=[DATABASE])
