"""Ids that lead nowhere, and tables that are not read."""

import sqlite3
from contextlib import closing

import pytest

from pipeline.problems import PROBLEMS
from stages.model.tables.device import KERNELS
from tests.support import DATA, needs_shared, tables_of
from tests.support.database import NONE, ONE_KERNEL, Text, compute, load, task, write_database
from tests.support.exports import write_database_export


def edited(folder, statement):
    write_database_export(folder)
    path = next(folder.rglob("ascend*.db"))
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(statement)
    return path


@pytest.mark.parametrize(
    ("statement", "kind", "count", "severity"),
    [
        ("DELETE FROM STRING_IDS WHERE value = 'MatMul'", "unresolved_ids:STRING_IDS", 2, "damage"),
        ("DELETE FROM STRING_IDS WHERE value = 'launch'", "unresolved_ids:STRING_IDS", 1, "damage"),
        (
            "UPDATE PYTORCH_API SET type = 50003, name = 999",
            "unresolved_ids:STRING_IDS",
            1,
            "damage",
        ),
        ("DELETE FROM CONNECTION_IDS", "unresolved_ids:CONNECTION_IDS", 1, "damage"),
        ("DROP TABLE PYTORCH_CALLCHAINS", "unresolved_ids:PYTORCH_CALLCHAINS", 1, "damage"),
        ("DROP TABLE ENUM_HCCL_LINK_TYPE", "missing_table:ENUM_HCCL_LINK_TYPE", 1, "damage"),
        ("DELETE FROM ENUM_HCCL_DATA_TYPE", "unresolved_ids:ENUM_HCCL_DATA_TYPE", 1, "note"),
        ("DELETE FROM COMMUNICATION_OP", "unresolved_ids:COMMUNICATION_OP", 1, "note"),
        ("DELETE FROM CANN_API", "unresolved_ids:CANN_API", 1, "note"),
        ("UPDATE TASK_PMU_INFO SET globalTaskId = 77", "counters_without_kernel", 1, "note"),
        ("DELETE FROM TASK WHERE globalTaskId = 5", "transfers_without_task", 1, "note"),
        (
            "DELETE FROM COMPUTE_TASK_INFO; DELETE FROM TASK_PMU_INFO",
            *("unresolved_ids:COMPUTE_TASK_INFO", 1, "note"),
        ),
    ],
)
def test_an_id_that_leads_nowhere_is_counted(tmp_path, statement, kind, count, severity):
    assert load(edited(tmp_path, statement))[1] == [(kind, count, severity)]


def test_the_vendors_ways_to_write_none_and_a_mix_kernels_outer_record_are_sound(tmp_path):
    path = write_database(
        tmp_path / "a.db",
        TASK=[task(1, 10, 20), task(2, 9, 21, kind="KERNEL_MIX_AIC", taskId=1)],
        COMPUTE_TASK_INFO=[compute(1, opType="N/A", opState="", taskType=-1, inputShapes=NONE)],
        CANN_API=[{"startNs": 1, "endNs": 2}],
    )

    assert load(path)[1] == []


def test_tables_that_are_not_read_are_named_with_their_rows(tmp_path):
    more = {"ACC_PMU": [{"accId": 1}] * 3, "ENUM_API_TYPE": [{"id": 1, "name": Text("acl")}]}
    path = write_database(tmp_path / "a.db", **ONE_KERNEL, **more)

    problems = tables_of(path, KERNELS)[PROBLEMS].filter(kind="unread_tables")

    assert problems.select("count", "detail").rows() == [
        (3, "Rows of tables that npuflow does not read: ACC_PMU (3).")
    ]


@needs_shared
def test_no_real_database_has_damage():
    paths = [*DATA.rglob("msprof*.db"), *DATA.rglob("ascend_*_profiler*.db")]

    assert paths
    assert {severity for path in paths for *_, severity in load(path)[1]} == {"note"}
