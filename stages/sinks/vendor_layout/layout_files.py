"""Which files a folder gets, and what goes into each."""

import polars as pl

from pipeline.table import Tables
from pipeline.windows import Large, Windows
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.raw import SELECTED_MARKS
from stages.model.tables.statistics import API_STATISTIC, COMMUNICATION_STATISTIC, OP_STATISTIC
from stages.model.tables.vendor_layout import CAPTURE, SUMMARY_TIMES
from stages.sinks import statistic_files
from stages.sinks.csv_stage import FAMILY_FILES
from stages.sinks.op_summary import op_summary_in_windows
from stages.sinks.task_time import task_time_in_windows
from stages.sinks.vendor_layout import (
    analysis_database,
    communication_json,
    device_database,
    memory_files,
    worker_csvs,
)
from stages.sinks.vendor_layout.communication_rows import summary_rows
from stages.sinks.vendor_layout.database_writer import database_file
from stages.sinks.vendor_layout.device_timeline import write_device_lanes
from stages.sinks.vendor_layout.framework_database import write_framework_tables
from stages.sinks.vendor_layout.framework_timeline import write_framework_lanes
from stages.sinks.vendor_layout.layout_folder import LayoutFolder
from stages.sinks.vendor_layout.mstx_files import write_mstx_lanes, write_mstx_tables
from stages.sinks.vendor_layout.sample_database import write_sample_tables
from stages.sinks.vendor_layout.sample_timeline import write_sample_lanes
from stages.sinks.vendor_layout.step_trace_timeline import write_step_trace
from stages.sinks.vendor_layout.trace_writer import trace_file
from stages.sinks.vendor_layout.vendor_values import process_id

SMALL_CSVS = {
    statistic_files.op_statistic: OP_STATISTIC,
    statistic_files.api_statistic: API_STATISTIC,
    statistic_files.communication_statistic: COMMUNICATION_STATISTIC,
    **FAMILY_FILES,
}
_OF_WORKER = {
    cells.__name__: cells
    for cells in (
        *(worker_csvs.operator_details, worker_csvs.step_trace_time),
        *(memory_files.operator_memory, memory_files.memory_record, memory_files.npu_module_mem),
    )
}
"""torch_npu's own CSVs. They take the place of msprof's of the same name."""


def copy_metadata(folder: LayoutFolder, large: Large, tables: Tables, windows: Windows) -> None:
    folder.copy_metadata()


def write_kernels(folder: LayoutFolder, large: Large, tables: Tables, windows: Windows) -> None:
    if folder.of_worker:
        folder.write_csv("kernel_details", worker_csvs.kernel_details(large, tables, windows))
    else:
        folder.write_csv("op_summary", op_summary_in_windows(large, windows))


def write_tasks(folder: LayoutFolder, large: Large, tables: Tables, windows: Windows) -> None:
    folder.write_csv("task_time", task_time_in_windows(large, windows))


def write_small_csvs(folder: LayoutFolder, large: Large, tables: Tables, windows: Windows) -> None:
    for cells, table in SMALL_CSVS.items():
        if tables[table].height and not (folder.of_worker and cells.__name__ in _OF_WORKER):
            folder.write_csv(cells.__name__, [cells(tables)])


def write_worker_csvs(folder: LayoutFolder, large: Large, tables: Tables, windows: Windows) -> None:
    if folder.of_worker:
        for name, cells in _OF_WORKER.items():
            folder.write_csv(name, [cells(tables)], missing="")


def write_timeline(folder: LayoutFolder, large: Large, tables: Tables, windows: Windows) -> None:
    name = folder.text_file("trace_view" if folder.of_worker else "msprof", "json")
    # At level 0, torch_npu leaves out CANN's calls.
    with_calls = not (folder.of_worker and tables[CAPTURE]["level_0"].any())
    with folder.create(name) as path, trace_file(path, process_id(tables)) as writer:
        sent = write_device_lanes(writer, large, tables, with_calls)
        write_mstx_lanes(writer, tables)
        write_step_trace(writer, tables[SELECTED_MARKS])
        write_sample_lanes(writer, tables)
        if folder.of_worker:
            write_framework_lanes(writer, tables, sent)


def write_summaries(folder: LayoutFolder, large: Large, tables: Tables, windows: Windows) -> None:
    """`communication.json` holds one device. Of several, the last has the usual name."""
    if tables[SUMMARY_TIMES].is_empty():
        return
    times, packets, links = summary_rows(tables)
    write_times, write_links = (
        (communication_json.write_times_by_step, communication_json.write_links_by_step)
        if folder.of_worker
        else (communication_json.write_times, communication_json.write_links)
    )
    devices = times["device"].unique().sort()
    for device in devices:
        name = "communication" if device == devices[-1] else f"communication_device_{device}"
        with folder.create(folder.summary_file(f"{name}.json")) as path, path.open("wb") as file:
            write_times(
                file, *(rows.filter(pl.col("device") == device) for rows in (times, packets))
            )
    name = folder.summary_file("communication_matrix.json")
    with folder.create(name) as path, path.open("wb") as file:
        write_links(file, times, links)


def write_database(folder: LayoutFolder, large: Large, tables: Tables, windows: Windows) -> None:
    pid, rank = process_id(tables), folder.context.rank if folder.of_worker else None
    with folder.create(folder.database) as path, database_file(path) as db:
        device_database.write_session(db, large, tables, rank)
        device_database.write_device_tables(db, large, tables, pid)
        device_database.write_counters(db, large, tables, windows)
        write_mstx_tables(db, tables, pid)
        write_sample_tables(db, tables, pid)
        if folder.of_worker:
            db.table("META_DATA", folder.worker_metadata())
        if folder.of_torch:
            write_framework_tables(db, large, tables, pid)
            memory_files.write_memory_tables(db, tables)
        device_database.write_indexes(db)


def write_analysis(folder: LayoutFolder, large: Large, tables: Tables, windows: Windows) -> None:
    if tables[BREAKDOWN if folder.of_torch else SUMMARY_TIMES].is_empty():
        return
    name = "analysis.db" if folder.of_torch else "communication_analyzer.db"
    with folder.create(folder.summary_file(name)) as path, database_file(path) as db:
        if folder.of_torch:
            analysis_database.write_step_times(db, tables)
        analysis_database.write_communication(db, tables, by_step=folder.of_torch)
