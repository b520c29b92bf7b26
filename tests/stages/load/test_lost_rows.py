"""Exports that are well formed, but have lost or doubled rows."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from pipeline.problems import PROBLEMS, Problems
from stages.formats.sqlite_opening import CommittedDatabase
from stages.load.database.table_reader import open_database
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API
from tests.support import database, exports, tables_of
from tests.support.dumps import counted
from tests.support.traces import span, with_epoch

HEADER = "Name,Accelerator Core,Start Time(us),Duration(us)\n"


def kernel_csv(count):
    return with_epoch(HEADER + "".join(f"op{n},AI_CORE,@{101 * n},10\n" for n in range(count)))


def read(path, column="name"):
    tables = tables_of(path, KERNELS)
    return tables[KERNELS][column].to_list(), counted(tables[PROBLEMS], "damage")


def zeroed(text, first, last):
    start, end = text.index(first), text.index(last)
    return text[:start] + "\0" * (end - start) + text[end:], end - start


def test_zeros_in_a_csv_give_no_spliced_row(tmp_path):
    text, size = zeroed(kernel_csv(5), "p1,", "3,AI_CORE")
    (tmp_path / "kernel_details.csv").write_text(text)

    assert read(tmp_path) == (["op0", "op4"], {"zeroed_bytes": size})


def test_a_step_summary_with_only_its_header_is_damage(tmp_path):
    (tmp_path / "kernel_details.csv").write_text(kernel_csv(2))
    (tmp_path / "step_trace_time.csv").write_text("Step,Computing,Free\n")

    assert read(tmp_path) == (["op0", "op1"], {"csv_cut_off": 1})


@pytest.mark.parametrize(("lost_bytes", "damage"), [(0, []), (10, ["database_cut_off"])])
def test_a_database_that_ends_inside_a_page_is_damage(tmp_path, lost_bytes, damage):
    path, problems = tmp_path / "analysis.db", Problems()
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE a (x); INSERT INTO a VALUES ('the last bytes');")
    path.write_bytes(path.read_bytes()[: path.stat().st_size - lost_bytes])

    with open_database(CommittedDatabase(path), problems):
        assert [one.kind for one in problems.listed()] == damage


def test_zeros_in_a_trace_give_no_spliced_event(tmp_path):
    events = [exports.task(f"op{n}x", 100 * n, "AI_CORE", n) for n in range(5)]
    (tmp_path / "trace_view.json").write_text(zeroed(json.dumps(events), "p1x", "3x")[0])

    assert read(tmp_path) == (["op0x", "op4x"], {"malformed_events": 1})


def test_a_gzipped_csv_is_found_in_a_folder(tmp_path):
    (tmp_path / "kernels.csv.gz").write_bytes(gzip.compress(kernel_csv(2).encode()))

    assert read(tmp_path) == (["op0", "op1"], {})


@pytest.mark.parametrize(("in_csv", "in_timeline", "lost"), [(4, 10, 6), (10, 4, 6), (8, 10, None)])
def test_a_text_file_that_stops_before_the_other_is_damage(tmp_path, in_csv, in_timeline, lost):
    events = [exports.task(f"op{n}", 101 * n, "AI_CORE", n) for n in range(in_timeline)]
    (tmp_path / "trace_view.json").write_text(json.dumps(events))
    (tmp_path / "kernel_details.csv").write_text(kernel_csv(in_csv))

    assert read(tmp_path)[1] == ({"lost_records": lost} if lost else {})


@pytest.mark.parametrize("form", ["csv", "database"])
@pytest.mark.parametrize(
    ("first", "is_cut"),
    [("hcom_allReduce__128", True), ("hcom_allReduce__777", False), ("hcom_send__128", False)],
)
def test_a_collective_that_covers_later_ones_of_its_group_is_cut(tmp_path, form, first, is_cut):
    rows = [(f"{first}_0_1", 100, 500_000)]
    rows += [(f"hcom_allReduce__128_{n}_1", 100 + 100 * n, 10) for n in (1, 2, 3)]
    if form == "csv":
        lines = "".join(f"{name},HCCL,@{start},{length}\n" for name, start, length in rows)
        (tmp_path / "kernel_details.csv").write_text(with_epoch(HEADER + lines))
    else:
        ops = [{"opName": n, "startNs": s * 1000, "endNs": (s + d) * 1000} for n, s, d in rows]
        database.write_database(tmp_path / "a.db", COMMUNICATION_OP=ops)

    durations, damage = read(tmp_path, "duration_ns")

    assert durations == [100_000 if is_cut else 500_000_000, 10_000, 10_000, 10_000]
    assert damage == ({"overlong_kernels": 1} if is_cut else {})


@pytest.mark.parametrize(
    ("calls", "damage"),
    [
        (["cudaDeviceSynchronize"], {"lost_records": 5}),
        ([], {}),
        (["cudaStreamEndCapture", "cudaDeviceSynchronize"], {}),
    ],
)
def test_kineto_kernels_are_lost_only_if_the_host_waited_for_them(tmp_path, calls, damage):
    events = [
        span(name, 100 * n, 5, "cuda_runtime", args={"correlation": n})
        for n, name in enumerate(["cudaLaunchKernel"] * 10 + calls, 1)
    ]
    events += [
        span("gemm", 100 * n + 9, 5, "kernel", args={"correlation": n, "device": 0, "stream": 7})
        for n in range(1, 6)
    ]
    (tmp_path / "a.pt.trace.json").write_text(json.dumps({"traceEvents": events}))

    assert read(tmp_path) == (["gemm"] * 5, damage)


def ten_of_each(launch="launch"):
    """Ten kernels with their launches, and after them ten collectives of one task each."""
    kernels, sub_tasks = range(1, 11), range(11, 21)
    return {
        "TASK": [database.task(n, 100 * n, 100 * n + 9, n) for n in kernels]
        + [database.task(n, 100 * n, 100 * n + 9, kind="SDMA") for n in sub_tasks],
        "COMPUTE_TASK_INFO": [database.compute(n) for n in kernels],
        "CANN_API": [
            {"startNs": n, "endNs": n + 1, "connectionId": n, "name": launch} for n in kernels
        ],
        "COMMUNICATION_TASK_INFO": [{"globalTaskId": n, "opId": n} for n in sub_tasks],
        "COMMUNICATION_OP": [
            {"opName": f"hcom_allReduce__1_{n}_1", "opId": n, "startNs": 100 * n, "endNs": 101 * n}
            for n in sub_tasks
        ],
    }


def damage_of(folder, tables):
    problems = database.load(database.write_database(folder / "a.db", **tables))[1]
    return {kind: count for kind, count, severity in problems if severity == "damage"}


@pytest.mark.parametrize("table", ["TASK", "COMPUTE_TASK_INFO", "COMMUNICATION_OP"])
@pytest.mark.parametrize("kept", [5, 8])
def test_a_table_that_stops_halfway_is_damage(tmp_path, table, kept):
    tables = ten_of_each()
    del tables[table][kept:]

    assert damage_of(tmp_path, tables) == ({f"lost_records:{table}": 5} if kept == 5 else {})


@pytest.mark.parametrize("measured", [5, 10])
def test_kernels_with_no_task_are_lost_only_if_they_have_counters(tmp_path, measured):
    tables = {name: rows for name, rows in ten_of_each().items() if "COMMUNICATION" not in name}
    del tables["TASK"][5:]
    tables["TASK_PMU_INFO"] = [
        {"globalTaskId": n + 1, "name": "aic_total_cycles", "value": 9} for n in range(measured)
    ]

    assert damage_of(tmp_path, tables) == ({"lost_records:TASK": 5} if measured == 10 else {})


def test_lccl_kernels_need_no_description(tmp_path):
    tables = ten_of_each("LcclAllReduce")
    del tables["COMPUTE_TASK_INFO"][5:]

    assert damage_of(tmp_path, tables) == {}


@pytest.mark.parametrize("table", ["TASK", "COMMUNICATION_OP", "CANN_API"])
def test_doubled_rows_of_a_database_count_once(tmp_path, table):
    rows = ten_of_each()
    doubled = rows | {table: rows[table] * 2}

    tables, problems = database.load(database.write_database(tmp_path / "a.db", **doubled))

    assert (len(tables[KERNELS]), tables[KERNELS]["launch_ns"].count()) == (20, 10)
    assert len(tables[API]) == 10
    assert ("repeated_rows", len(rows[table]), "note") in problems
