"""Loads a SQLite export."""

from functools import cache, partial

import polars as pl

from pipeline.context import Context
from pipeline.problems import Problems
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
from pipeline.windows import Given
from stages.formats.memory_rows import memory_on_devices
from stages.formats.row_storage import Storage, in_memory, spilling
from stages.formats.sqlite_opening import committed_source
from stages.load.ai_cpu_collectives import ai_cpu_communicates, with_main_streams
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
from stages.model.kernel_kinds import CUBE_COUNTERS, classified
from stages.model.overlong_kernels import with_overruns_cut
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

Stored = dict[Table, Spilled]


def load_database(tables: Tables, options: Options, context: Context) -> Tables:
    return in_memory(_load, tables, context)


def _load(tables: Tables, context: Context, storage: Storage) -> Given:
    source = context.once(committed_source)
    with open_database(source, context.problems) as database:
        database.storage = storage
        check_schema(database)
        database.span = session_span(database) or span_beside_export(context)
        note_unread_tables(database)
        # `find_profiles` ignores -wal and -journal files, so it misses a rank that is only there.
        if context.rank is None and (rank := mapped_rank(source.file)) is not None:
            context.state_rank(rank)
        calls = storage.keep(api_tables.read_calls(database, context.wants(API, TASKS)))
        ops, steps = api_tables.read_ops(database, context.wants(HOST_OPS))
        given = _of_host(database, calls, ops, steps, context)
        given |= _of_devices(database, api_tables.launches(database, calls, ops), steps, context)
        if TASKS in given:
            given[TASKS] = storage.keep(with_copy_owners(database, given[TASKS].read(), calls, ops))
    transfers = given[TRANSFERS].read() if TRANSFERS in given else None
    collectives = with_peers(given[COLLECTIVES].read(), transfers, tables[GROUPS], context.rank)
    final: dict[Table, Spilled | pl.DataFrame] = {**given, COLLECTIVES: collectives}
    devices = given[DEVICES].read("device")["device"].to_list()
    if MEMORY in given:
        final[MEMORY] = memory_on_devices(given[MEMORY], devices, context, storage)
    summaries = part_named(context.profile, ANALYSIS_DATABASE)
    if summaries and context.wants(*_REPORTED):
        final |= read_summaries(summaries, collectives, next(iter(devices), 0), context.problems)
    return {table: storage.table(table, final.get(table)) for table in _GIVES}


def _of_host(
    database: Database, calls: Spilled, ops: Spilled, steps: pl.DataFrame, context: Context
) -> Stored:
    storage = database.storage
    given = {HOST_OPS: ops, OP_SPANS: ops, STEPS: storage.keep(steps)}
    if context.wants(MARKED_RANGES):
        given[MARKED_RANGES] = storage.keep(read_marked_ranges(database))
    if context.wants(API):
        given[API] = storage.map(lambda run: with_host_steps(run, steps), calls)
    if context.wants(MEMORY):
        given[MEMORY] = read_memory(database, ops, steps)
    return given


def _of_devices(
    database: Database, launches: pl.DataFrame, steps: pl.DataFrame, context: Context
) -> Stored:
    keep = database.storage.keep
    tasks = task_tables.read_tasks(database, launches, steps)
    sub_tasks = communication_tables.read_sub_tasks(database, context.wants(TRANSFERS, COLLECTIVES))
    whole = communication_tables.read_collectives(database, sub_tasks, tasks, launches, steps)
    compute = task_tables.compute_kernels(database, tasks)
    task_tables.check_kernels(database, tasks, compute, sub_tasks)
    compute = with_overruns_cut(compute, database.path, database.problems)
    kernels = pl.concat(
        [compute.filter(~hidden_in_summary(compute)), communication_tables.as_kernels(whole)],
        how="diagonal",
    )
    compute = compute.select("key", "name", "task_type", "role")  # all that `tasks` needs
    kernels = finish_kernels(kernels, steps)
    ids = kernels.select("device", "collective_id", "kernel_id")
    used = pl.concat([tasks["device"], whole["device"]]).unique().to_list()
    devices = read_devices(database, used, context)
    counters = cache(partial(read_counters, database, kernels, devices))
    given = {
        KERNELS: keep(classified(kernels, lambda: _cube_counters(counters()[0]))),
        COLLECTIVES: keep(whole.join(ids, ["device", "collective_id"], maintain_order="left")),
        DEVICES: keep(devices),
    }
    if context.wants(COUNTERS):
        given[COUNTERS], headers = counters()
        listed = pl.lit(headers, pl.List(pl.String))
        given[DEVICES] = keep(devices.with_columns(counter_headers=listed))
    if context.wants(TASKS):
        rows = task_tables.task_rows(tasks, compute, sub_tasks)
        given[TASKS] = keep(with_overruns_cut(rows, database.path, Problems()))  # told as kernels
    if context.wants(TRANSFERS, COLLECTIVES):
        rows = communication_tables.transfer_rows(database, sub_tasks, tasks, whole)
        given[TRANSFERS] = keep(with_main_streams(rows) if ai_cpu_communicates(kernels) else rows)
    if context.wants(READINGS):
        given[READINGS] = keep(read_readings(database))
    if context.wants(FREQUENCY):
        given[FREQUENCY] = keep(read_frequency(database))
    return given


def _cube_counters(counters: Spilled) -> pl.DataFrame:
    names = ("device", "kernel_id", *CUBE_COUNTERS)
    return COUNTERS.conform(counters.read(*(name for name in names if name in counters)))


DATABASE_LOAD = Stage(load_database, [GROUPS], _GIVES, kinds=[DATABASE], windowed=spilling(_load))
