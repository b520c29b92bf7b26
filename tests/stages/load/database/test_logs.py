"""Databases whose writer is still running, or was killed."""

import errno
import shutil
import sqlite3
import tempfile
from contextlib import closing

import pytest

from pipeline.errors import ProfileError
from pipeline.plan.resume_keys import snapshot
from pipeline.problems import Problems
from stages.formats import sqlite_opening
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API
from stages.sources.find import find_profiles
from tests.support import tables_of
from tests.support.database import (
    ONE_KERNEL,
    leave_hot_journal,
    leave_log,
    load,
    spill,
    write_database,
)

CALLS = [{"startNs": n, "endNs": n + 1, "name": "call"} for n in range(1, 711)]
LONGER = "UPDATE TASK SET endNs = 150"


@pytest.fixture
def path(tmp_path):
    return write_database(tmp_path / "in" / "a.db", **ONE_KERNEL, CANN_API=CALLS)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def after_each_copy(monkeypatch, action):
    copy = shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", lambda old, new: (copy(old, new), action(old)))


def test_a_live_writer_keeps_what_it_has_not_committed_yet(path):
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("PRAGMA journal_mode = wal")
        spill(writer, "UPDATE CANN_API SET endNs = startNs + 5")

        seen = tables_of(path, API)[API]["duration_ns"]

        assert (path.parent / "a.db-wal").exists()
        writer.commit()
    assert seen.to_list() == [1] * 710
    assert load(path)[0][API]["duration_ns"].to_list() == [5] * 710


def test_the_pages_of_a_killed_writer_are_rolled_back(path, temporary):
    leave_hot_journal(path, "DELETE FROM CANN_API WHERE startNs > 97")

    tables, problems = load(path)

    assert tables[API].height == 710
    assert problems == [("unfinished_database", 1, "note")]
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("links", [["a.db"], ["a.db", "a.db-wal"]])
def test_the_log_of_a_linked_database_is_found(path, tmp_path, links):
    leave_log(path, LONGER)
    for name in links:  # the second case is a store of files under other names
        target = path.with_name(name)
        target = target.rename(path.with_name(f"{len(name)}")) if len(links) > 1 else target
        (tmp_path / name).symlink_to(target)

    assert load(tmp_path / "a.db")[0][KERNELS]["duration_ns"].to_list() == [50]


def test_a_run_copies_the_database_once(path, temporary, monkeypatch):
    leave_log(path, "CREATE TABLE RANK_DEVICE_MAP AS SELECT 4 AS rankId")
    copied = []
    after_each_copy(monkeypatch, copied.append)

    assert tables_of(path.parent, KERNELS)[KERNELS]["rank"].to_list() == [4]
    assert [one.name for one in copied] == ["a.db", "a.db-wal"]
    assert list(temporary.iterdir()) == []


def test_a_database_whose_tables_are_all_in_its_log_is_found(tmp_path):
    path = write_database(tmp_path / "a.db", strings=False)
    leave_log(path, "CREATE TABLE STRING_IDS (id, value)")

    assert [one.kind for one in find_profiles(tmp_path, None, Problems())] == ["database"]


def test_a_copy_is_made_again_if_the_writer_commits_meanwhile(path, monkeypatch):
    with closing(sqlite3.connect(path)) as writer:
        spill(writer, LONGER)
        after_each_copy(monkeypatch, lambda _: writer.commit())

        assert load(path)[0][KERNELS]["duration_ns"].to_list() == [50]


def test_a_database_that_keeps_changing_is_refused(path, temporary, monkeypatch):
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = wal")
        writer.execute(LONGER)
        after_each_copy(monkeypatch, lambda _: writer.execute("UPDATE TASK SET endNs = endNs + 1"))

        with pytest.raises(ProfileError, match="another program is writing"):
            load(path)
    assert list(temporary.iterdir()) == []


def test_a_full_temporary_disk_is_named(path, temporary, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    leave_log(path, LONGER)
    after_each_copy(monkeypatch, fail)

    with pytest.raises(ProfileError, match=r"a\.db: .*No space left.*TMPDIR"):
        load(path)
    assert list(temporary.iterdir()) == []


def test_a_journal_that_is_done_with_needs_no_copy(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = persist")
        writer.execute(LONGER)

    assert (path.parent / "a.db-journal").stat().st_size
    assert sqlite_opening.CommittedDatabase(path).file == path


@pytest.mark.parametrize("suffix", ["-wal", "-journal"])
@pytest.mark.parametrize("name", ["ascend_pytorch_profiler.db", "analysis.db"])
@pytest.mark.parametrize("start", ["", "ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler.db"])
def test_a_change_in_a_log_redoes_the_profile(tmp_path, start, name, suffix):
    output = tmp_path / "ASCEND_PROFILER_OUTPUT"
    write_database(output / "ascend_pytorch_profiler.db", **ONE_KERNEL)
    write_database(output / "analysis.db", None, False, StepTraceTime=[{"step": 1}])

    def files():
        (profile,) = find_profiles(tmp_path / start, None, Problems())
        return snapshot(profile.parts)

    before = files()
    (output / f"{name}{suffix}").write_bytes(b"\0")

    assert files() != before
