"""How a database is opened, and what happens when it is not as expected."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from stages.formats.sqlite_opening import CommittedDatabase
from stages.load.database import table_reader
from stages.model.tables.device import KERNELS, TASKS
from tests.support.database import ONE_KERNEL, Text, compute, load, task, write_database

NO_CALLS = ("missing_table:CANN_API", 1, "note")


@pytest.mark.parametrize("name", ["a b", "what?mode=rwc", "#1 100%25", "性能数据"])
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_is_read_where_it_lies_and_nothing_is_written(tmp_path, name, journal):
    path = write_database(tmp_path / name / f"{name}.db", **ONE_KERNEL)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA journal_mode = {journal}")
    before = path.read_bytes()
    path.parent.chmod(0o555)

    tables, _ = load(path)

    path.parent.chmod(0o755)
    assert tables[KERNELS]["name"].to_list() == ["MatMul"]
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_rows_that_are_still_in_the_log_are_read(tmp_path):
    path = write_database(tmp_path / "live" / "a.db", **ONE_KERNEL)
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("PRAGMA journal_mode = wal")
        writer.execute("UPDATE TASK SET endNs = 150")
        writer.commit()

        copy = shutil.copytree(path.parent, tmp_path / "copy", ignore=lambda *_: ["a.db-shm"])

    assert load(copy / "a.db")[0][KERNELS]["duration_ns"].to_list() == [50]
    assert sorted(one.name for one in copy.iterdir()) == ["a.db", "a.db-wal"]


@pytest.mark.parametrize("word", ["N/A", ""])
def test_text_that_is_no_number_is_null_and_not_0(tmp_path, word):
    path = write_database(tmp_path / "a.db", T=[{"n": Text(word)}, {"n": Text("-3")}])

    with table_reader.open_database(CommittedDatabase(path), Problems()) as database:
        assert database.read("T", n="n", x=("n", "real")).rows() == [(None, None), (-3, -3.0)]


def test_types_do_not_depend_on_the_first_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(table_reader, "BATCH_ROWS", 2)
    late = {"n": Text("1736410576398511141"), "x": 0.5, "s": Text("late")}
    rows = [{"n": None, "x": 1}] * 4 + [late]
    path = write_database(tmp_path / "a.db", T=rows)

    with table_reader.open_database(CommittedDatabase(path), Problems()) as database:
        found = database.read("T", n="n", x=("x", "real"), s=("s", "text"), absent="absent")

    assert found.rows()[3:] == [(None, 1.0, None, None), (1736410576398511141, 0.5, "late", None)]


def test_a_name_that_is_not_utf8_is_mended_and_counted(tmp_path):
    path = write_database(
        tmp_path / "a.db", TASK=[task(1, 1, 2)], COMPUTE_TASK_INFO=[compute(1, b"Add\xff")]
    )

    tables, problems = load(path)

    assert tables[KERNELS]["name"].to_list() == ["Add\ufffd"]
    assert problems == [("invalid_text", 1, "note"), NO_CALLS]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"version": "2.0.0", **ONE_KERNEL}, "schema version is 2.0.0"),
        ({"strings": False, **ONE_KERNEL}, "no table STRING_IDS"),
        ({}, "none of the tables TASK"),
    ],
)
def test_a_database_that_cannot_be_used_is_refused_by_name(tmp_path, contents, message):
    with pytest.raises(ProfileError, match=message):
        load(write_database(tmp_path / "a.db", **contents))


def test_a_database_that_is_cut_off_is_refused(tmp_path):
    path = write_database(tmp_path / "a.db", TASK=[task(n, 1, 2) for n in range(2000)])
    path.write_bytes(path.read_bytes()[:20_000])

    with pytest.raises(ProfileError, match=r"a\.db.*Copy or export"):
        load(path)


def test_a_damaged_page_is_an_error_and_not_a_shorter_table(tmp_path, monkeypatch):
    monkeypatch.setattr(table_reader, "BATCH_ROWS", 100)
    path = write_database(tmp_path / "a.db", TASK=[task(n, 1, 2) for n in range(2000)])
    data = path.read_bytes()
    path.write_bytes(data[: 8 * 4096] + bytes(4096) + data[9 * 4096 :])

    with pytest.raises(ProfileError, match="table TASK cannot be read"):
        load(path)


@pytest.mark.parametrize(
    ("contents", "problem"),
    [
        ({"version": "1.9.0", **ONE_KERNEL}, ("newer_schema", 1, "note")),
        (ONE_KERNEL, NO_CALLS),
        ({"TASK": [task(1, 1, 2)]}, ("missing_table:COMPUTE_TASK_INFO", 1, "damage")),
        (
            {"COMPUTE_TASK_INFO": [compute(1)], "CANN_API": [{"startNs": 1, "endNs": 2}]},
            ("missing_table:TASK", 1, "damage"),
        ),
        ({**ONE_KERNEL, "CANN_API": [{"startNs": 1}]}, ("missing_column:CANN_API", 1, "damage")),
    ],
)
def test_what_is_missing_or_unknown_is_named(tmp_path, contents, problem):
    assert problem in load(write_database(tmp_path / "a.db", **contents))[1]


def test_events_with_no_time_are_counted_and_left_out(tmp_path):
    tasks = [task(1, 100, 130), task(2, 0, 5), task(3, 9, 8), task(4, None, None)]
    path = write_database(tmp_path / "a.db", TASK=tasks, COMPUTE_TASK_INFO=[compute(1), compute(2)])

    tables, problems = load(path)

    assert tables[TASKS]["task_id"].to_list() == [1]
    assert problems == [("kernels_without_task", 1, "note"), NO_CALLS, ("no_time", 3, "note")]
