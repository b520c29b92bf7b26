"""The CSV sink: the vendor's files for each profile, and one file for each small table."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import polars as pl
import polars.selectors as cs

from pipeline.context import Context, RunContext
from pipeline.profile import PROFILE_NAMES, names_by_id
from pipeline.run_cache import cached_for_run
from pipeline.stage import Stage
from pipeline.table import Scans, Table, Tables
from pipeline.windows import Large, Windowed, Windows
from stages.model.profile_kinds import RAW
from stages.model.tables import aicpu, samples
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS, TASKS
from stages.model.tables.ranges import MARKED_RANGES
from stages.model.tables.raw import SELECTED_MARKS
from stages.model.tables.statistics import API_STATISTIC, COMMUNICATION_STATISTIC, OP_STATISTIC
from stages.sinks import aicpu_files, record_files, sample_files, statistic_files
from stages.sinks.op_summary import op_summary, op_summary_in_windows
from stages.sinks.spreadsheet_text import with_safe_text
from stages.sinks.table_selection import TableSelection
from stages.sinks.task_time import task_time, task_time_in_windows
from stages.sinks.vendor_formatting import write_cells

_Cells = Callable[[Tables], pl.DataFrame]
"""Makes the cells of the vendor's file that is named after it."""

FAMILY_FILES: dict[_Cells, Table] = {
    aicpu_files.aicpu: aicpu.AICPU_OPS,
    aicpu_files.dp: aicpu.QUEUE_READS,
    aicpu_files.aicpu_mi: aicpu.INPUT_WAITS,
    **dict.fromkeys(sample_files.OF_READINGS, samples.READINGS),
    sample_files.l2_cache: samples.L2_TASKS,
    sample_files.ai_core_utilization: samples.CORE_METRICS,
    sample_files.ai_vector_core_utilization: samples.CORE_METRICS,
    record_files.msprof_tx: MARKED_RANGES,
    record_files.memory_record: samples.POOL_EVENTS,
    record_files.operator_memory: samples.POOL_EVENTS,
    record_files.fusion_op: samples.FUSED_OPS,
    record_files.step_trace: SELECTED_MARKS,
}
"""The files that only some dumps have, each with its table. No rows give no file."""

_IN_VENDOR_FILES = (
    *(KERNELS, COUNTERS, TASKS, OP_STATISTIC, API_STATISTIC, COMMUNICATION_STATISTIC),
    *FAMILY_FILES.values(),
)


def _write(name: str, parts: Iterable[pl.DataFrame], context: Context) -> None:
    with context.files.create(f"csv/{context.profile.id}/{name}.csv") as path:
        write_cells(parts, path)


@cached_for_run
def _headers(cells: _Cells, tables: tuple[Table, ...]) -> pl.DataFrame:
    return cells({table: table.empty() for table in tables})


def _vendor_file(
    cells: _Cells,
    table: Table,
    *more: Table,
    in_windows: Callable[[Large, Windows], Iterator[pl.DataFrame]] | None = None,
) -> Stage:
    """A stage that writes `cells(tables)` to a CSV named after it, if `table` is wanted."""

    def needs(options: TableSelection, offered: Sequence[Table]) -> list[Table]:
        return [table, *more] if options.tables is None or table.name in options.tables else []

    def write(tables: Tables, options: TableSelection, context: Context) -> None:
        """Write the vendor's CSVs for each profile, and the small tables for the run."""
        if any(rows.height for rows in tables.values()):
            _write(cells.__name__, [cells(tables)], context)
        elif tables:
            _write(cells.__name__, [_headers(cells, tuple(tables))], context)

    def write_windows(
        large: Large, small: Tables, options: TableSelection, windows: Windows
    ) -> None:
        if large and in_windows:
            _write(cells.__name__, in_windows(large, windows), windows.context)

    windowed = Windowed(write_windows) if in_windows else None
    return Stage(write, needs, options=TableSelection, as_recorded=True, windowed=windowed)


def _family_tables(options: TableSelection, offered: Sequence[Table]) -> list[Table]:
    """These files come with `task_time`, or where their own table is asked for."""
    named = options.tables
    return [
        table
        for table in FAMILY_FILES.values()
        if named is None or TASKS.name in named or table.name in named
    ]


def write_family_files(tables: Tables, options: TableSelection, context: Context) -> None:
    for cells, table in FAMILY_FILES.items():
        if table in tables and tables[table].height and (rows := cells(tables)).height:
            _write(cells.__name__, [rows], context)


def write_run_csvs(tables: Scans, options: TableSelection, context: RunContext) -> None:
    for table, scan in tables.items():
        flat = scan.with_columns(
            cs.list(~cs.struct()).cast(pl.List(pl.String)).list.join(";"),
        ).drop(cs.nested())
        if table is not PROFILE_NAMES:
            flat = _with_profile_name(flat, context)
        with context.files.create(f"csv/{table.name}.csv") as path, path.open("wb") as file:
            with_safe_text(flat.collect()).write_csv(file)


def _with_profile_name(rows: pl.LazyFrame, context: RunContext) -> pl.LazyFrame:
    """It comes last, so that the table's own columns keep their places."""
    if "profile_name" in rows.collect_schema():  # a user's table may have its own
        return rows
    ids, names = pl.col("profile").cast(pl.String), names_by_id(context.profiles)
    return rows.with_columns(profile_name=ids.replace(names))


def _run_wide(options: TableSelection, offered: Sequence[Table]) -> list[Table]:
    """The tables that get one CSV for the run: the small ones, or those asked for by name."""
    picked = (table for table in options.pick(offered) if table not in _IN_VENDOR_FILES)
    return [table for table in picked if table.summary or options.tables]


CSV = (
    _vendor_file(op_summary, KERNELS, COUNTERS, DEVICES, in_windows=op_summary_in_windows),
    _vendor_file(task_time, TASKS, in_windows=task_time_in_windows),
    _vendor_file(statistic_files.op_statistic, OP_STATISTIC),
    _vendor_file(statistic_files.api_statistic, API_STATISTIC),
    _vendor_file(statistic_files.communication_statistic, COMMUNICATION_STATISTIC),
    Stage(write_family_files, _family_tables, options=TableSelection, kinds=[RAW]),
    Stage(write_run_csvs, _run_wide, scope="run", options=TableSelection),
)
