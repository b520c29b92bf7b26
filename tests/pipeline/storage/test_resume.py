import errno
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from pipeline.errors import ConfigError, OutputError
from pipeline.execute.runner import Watcher
from pipeline.plan.resume_keys import snapshot
from pipeline.plan.shard import Shard
from pipeline.storage.store import Store
from tests.support.engine import forget_packages, results, wait_for


def redone(finished):
    return [one.summary.rank for one in finished.outcomes if not one.reused]


def test_rerun_does_nothing_and_keeps_the_stage_times(toys):
    toys.run()
    written_ns = (toys.output / "total.txt").stat().st_mtime_ns

    finished = toys.run("executor.threads=3")

    assert redone(finished) == []
    assert (toys.output / "total.txt").stat().st_mtime_ns == written_ns
    assert [notice.lines for notice in finished.notices] == [["60"]]
    now, earlier = (toys.output / "timings.txt").read_text().split("# Reused")
    assert "sums" not in now
    assert "sums: count 6" in earlier
    assert "total: count 1" in earlier


def test_changed_input_redoes_its_profile_and_the_run_stages(toys):
    toys.run()
    toys.write(1, rows=[(0, 1, 1000)])

    assert redone(toys.run()) == [1]
    assert toys.total() == 1040


def test_file_that_was_made_readable_changes_the_key(tmp_path):
    (tmp_path / "info.json").touch(0o000)
    before = snapshot([tmp_path])

    (tmp_path / "info.json").chmod(0o400)

    assert snapshot([tmp_path]) != before


def test_option_redoes_only_what_it_reaches(toys):
    toys.run()

    assert redone(toys.run("total.at_most=100")) == []
    assert redone(toys.run("select.ranks=[0,1]")) == []
    assert toys.total() == 30
    assert redone(toys.run("numbers.scale=2")) == [0, 1, 2]
    assert toys.total() == 120


def test_edit_of_a_user_s_package_redoes_everything(toys):
    toys.run()
    with (toys.site / "toy_stages.py").open("a") as file:
        file.write("# edited\n")
    forget_packages()

    assert redone(toys.run()) == [0, 1, 2]


def test_new_version_redoes_everything(toys, monkeypatch):
    toys.run()
    monkeypatch.setattr("pipeline.plan.code_version.__version__", "99")

    assert redone(toys.run()) == [0, 1, 2]


@pytest.mark.parametrize(
    "name", ["tables/sums/rank2.json.parquet", ".npuflow/state/rank2.json.json"]
)
@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: os.truncate(path, 10)])
def test_missing_or_cut_output_is_made_again(toys, name, spoil):
    expected = toys.clean_results("listing=false")
    toys.run("listing=false")
    spoil(toys.output / name)

    assert redone(toys.run("listing=false")) == [2]
    assert results(toys.output) == expected


def test_failed_profile_is_tried_again(toys):
    toys.write(1, do="refuse")
    toys.run()

    finished = toys.run()

    assert (redone(finished), finished.exit_code) == ([1], 3)


def test_output_of_what_left_the_run_goes_and_a_user_s_file_stays(toys):
    toys.run()
    (toys.output / "tables/sums/notes.txt").write_text("mine")
    (toys.input / "rank2.json").unlink()

    toys.run("listing=false")

    expected = toys.clean_results("listing=false")
    assert results(toys.output) == {**expected, "tables/sums/notes.txt": b"mine"}
    assert not (toys.output / "listing").exists()


@pytest.mark.parametrize("next_scale", [1, 2])
def test_failure_at_any_step_of_the_store_is_healed_by_a_rerun(toys, monkeypatch, next_scale):
    """A run with scale 2 dies at its n-th rename over one with scale 1, for each n."""
    (toys.input / "rank2.json").unlink()
    expected = toys.clean_results(f"numbers.scale={next_scale}")
    replace = Path.replace
    for limit in count():
        toys.run()
        calls = count()

        def failing(source, target, calls=calls, limit=limit):
            if next(calls) >= limit:
                raise OSError(errno.ENOSPC, "No space left on device")
            return replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing)
            try:
                toys.run("numbers.scale=2")
                break
            except OutputError as error:
                assert "No space left" in str(error)
        assert not (toys.output / "manifest.json").exists()
        toys.run(f"numbers.scale={next_scale}")
        assert results(toys.output) == expected
    assert limit > 12


def test_input_that_is_still_being_copied_is_damage_until_it_rests(toys):
    toys.hold(0)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(toys.run)
        wait_for(toys.holders)
        toys.write(0, rows=[(0, 1, 1)])
        toys.release()

    assert [one.kind for one in running.result().problems] == ["input_changed"]
    assert (toys.run().exit_code, toys.total()) == (0, 51)


def test_snapshot_follows_links_once_and_skips_an_output_folder(tmp_path):
    profile, elsewhere = tmp_path / "profile", tmp_path / "elsewhere"
    for folder in (profile / "out/.npuflow", elsewhere):
        folder.mkdir(parents=True)
    (elsewhere / "data").write_bytes(b"12345")
    (profile / "out/result").write_bytes(b"1")
    (profile / "host").symlink_to(elsewhere)
    (profile / "loop").symlink_to(profile)
    (profile / "self").symlink_to(profile / "self")

    assert snapshot([profile]).size_bytes == 5


def test_shards_cover_each_profile_once_and_leave_the_rest_to_a_plain_run(toys):
    assert [redone(toys.run(shard=Shard(index, 2))) for index in range(2)] == [[0, 2], [1]]
    assert not (toys.output / "manifest.json").exists()
    assert not (toys.output / "total.txt").exists()

    assert redone(toys.run()) == []
    assert results(toys.output) == toys.clean_results()


def test_shard_with_no_profile_succeeds(toys):
    assert toys.run(shard=Shard(5, 6)).exit_code == 0


@pytest.mark.parametrize("text", ["2/2", "0/0", "-1/2", "1", "a/b", "/4"])
def test_bad_shard_is_refused(text):
    with pytest.raises(ConfigError, match="I from 0"):
        Shard.parse(text)


def test_shards_share_the_folder_and_a_plain_run_takes_it_alone(toys):
    with Store(toys.output).claim(shared=True, warn=print):
        assert redone(toys.run(shard=Shard(0, 3))) == [0]
        with pytest.raises(OutputError, match="another npuflow run"):
            toys.run()
    held = Store(toys.output).claim(shared=False, warn=print)
    with held, pytest.raises(OutputError, match="another npuflow run"):
        toys.run(shard=Shard(1, 3))


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.EINVAL, 524])
def test_file_system_without_locks_gets_a_warning(toys, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)
    watcher, told = Watcher(), []
    watcher.tell = told.append

    assert toys.run(watcher=watcher).exit_code == 0
    assert "is not locked" in told[0]


def fill_with_zeros(path, start=0, end=None):
    """As a crash leaves a file: with its size and its time."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[start:end] = bytes(len(data[start:end]))
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("part", [(0, None), (1, 9)])
def test_any_file_that_a_crash_filled_with_zeros_is_made_again(toys, part):
    toys.run()
    right = results(toys.output)
    paths = [path for path in toys.output.rglob("*") if path.is_file()]
    assert {".parquet", ".json", ".txt"} <= {path.suffix for path in paths}

    for path in paths:
        fill_with_zeros(path, *part)
        finished = toys.run()

        owners = [rank for rank in range(3) if f"rank{rank}" in str(path.relative_to(toys.output))]
        assert (finished.exit_code, redone(finished)) == (0, owners), path
        assert results(toys.output) == right, path
