"""When a profile is spilled, where to, and what is left after a kill or a full disk."""

import errno
import re
import shutil
import sys
from types import SimpleNamespace

import pytest

from pipeline import spilled
from pipeline.config.model import Executor
from pipeline.errors import ExitCode, ProfileError
from pipeline.execute import runner
from pipeline.execute.window_size import window_size
from pipeline.run_cache import clear_run_caches
from pipeline.storage.scratch_space import remove_abandoned, spill_folder
from tests.support.engine import results, wait_for

GIB = 1 << 30
SPILL = "executor.window_rows=2"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="memory is measured only there")


class Told(runner.Watcher):
    def __init__(self):
        self.messages = []

    def tell(self, message):
        self.messages.append(message)


def readable(output):
    """Parquet that is written window by window has the same rows, in other bytes."""
    return {name: data for name, data in results(output).items() if "tables/" not in name}


def test_only_a_profile_past_the_limit_is_spilled_and_its_windows_fit():
    assert window_size(Executor(), 4 * GIB, 3 * GIB, threads=8) is None

    size = window_size(Executor(), GIB, 3 * GIB, threads=32)

    assert 1 < size.at_once < 32
    assert size == window_size(Executor(), GIB, 300 * GIB, threads=32)
    assert size.rows < window_size(Executor(), GIB, 3 * GIB, threads=1).rows


@pytest.mark.parametrize("more", [[], ["select={steps: 2, devices: 1}"]])
def test_stages_that_declare_nothing_get_whole_frames(toys, more):
    toys.run(*more)
    whole, numbers = readable(toys.output), toys.table("numbers").rows()
    shutil.rmtree(toys.output)

    toys.run(SPILL, *more)

    assert (readable(toys.output), toys.table("numbers").rows()) == (whole, numbers)


def warnings_of(toys, *settings):
    clear_run_caches()  # as `npuflow.run` leaves them, and other tests' runs do not
    finished = toys.run(*settings, watcher=(told := Told()))
    assert finished.exit_code == ExitCode.DONE
    return [message for message in told.messages if "could not be kept" in message]


@on_linux
def test_limit_that_cannot_be_kept_is_one_warning(toys):
    [warning] = warnings_of(toys, "executor.memory_limit=1MiB")

    assert warning.startswith("executor.memory_limit: 1 MiB could not be kept in the stage")
    assert toys.total() == 60


@on_linux
@pytest.mark.parametrize("more", [[], [f"--set={SPILL}"]], ids=["whole", "spilled"])
def test_stage_that_passes_the_limit_for_a_moment_is_named(toys, more):
    toys.write(1, do="hoard")

    limits = ["--set=executor.memory_limit=500MiB", "--set=executor.profiles_in_flight=1"]
    done = toys.cli("run", toys.config, *limits, *more)

    found = re.search(r"in the stage 'numbers' of rank1.json. .* up to ([\d,]+) MiB", done.stderr)
    assert int(found[1].replace(",", "")) > 512
    assert done.returncode == ExitCode.DONE


@on_linux
def test_memory_that_the_process_holds_or_once_held_is_not_the_runs(toys):
    held, freed = b"x" * (400 << 20), b"y" * (400 << 20)
    del freed

    assert warnings_of(toys, "executor.memory_limit=400MiB") == []
    del held


def test_profile_with_too_little_scratch_space_fails_alone_before_any_work(toys, monkeypatch):
    toys.write(1, rows=[(0, 1, 1)] * 500, do="crash")
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1000))

    finished = toys.run(SPILL)

    [error] = filter(None, (one.summary.error for one in finished.outcomes))
    assert "of scratch space. Free some, set executor.scratch" in error
    assert toys.total() == 40


def test_scratch_that_is_no_folder_is_not_blamed_on_a_full_disk(toys):
    (scratch := toys.folder / "scratch").touch()

    with pytest.raises(ProfileError, match=r"Not a directory\. Set executor\.scratch to another"):
        toys.run(SPILL, f"executor.scratch={scratch}")


def test_rerun_after_a_full_scratch_disk_equals_a_clean_run(toys, monkeypatch):
    scratch, write, written = toys.folder / "scratch", spilled.write_columns, []
    settings = (SPILL, f"executor.scratch={scratch}", "executor.profiles_in_flight=1")

    def filling(path, frame):
        written.append(path)
        if len(written) == 3:
            raise OSError(errno.ENOSPC, "full")
        return write(path, frame)

    monkeypatch.setattr(spilled, "write_columns", filling)
    first = toys.run(*settings)
    toys.run(*settings)

    [error] = filter(None, (one.summary.error for one in first.outcomes))
    assert error.startswith(f"{scratch}: scratch files cannot be written: No space left")
    assert results(toys.output) == toys.clean_results(*settings)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("place", ["scratch", None])
def test_rerun_after_a_kill_removes_the_parts_and_equals_a_clean_run(toys, place):
    settings = [SPILL, *([f"executor.scratch={toys.folder / place}"] if place else [])]
    toys.hold(1)
    process = toys.start("run", toys.config, *(f"--set={one}" for one in settings))
    wait_for(toys.holders)
    process.kill()
    process.wait()
    assert list(toys.folder.rglob("npuflow-spill-*"))
    toys.release()

    toys.run(*settings)

    assert not list(toys.folder.rglob("npuflow-spill-*"))
    assert results(toys.output) == toys.clean_results(*settings)


def test_folder_of_a_live_run_and_other_files_stay(tmp_path):
    (tmp_path / "mine").mkdir()
    with spill_folder(tmp_path, 0) as folder:
        remove_abandoned(tmp_path)
        assert folder.is_dir()

    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
