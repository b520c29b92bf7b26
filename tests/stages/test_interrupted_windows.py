"""A spilled export that is cut short in the middle leaves a rerun equal to a clean run."""

import signal
import subprocess
import sys

import pytest

from pipeline.errors import ExitCode
from stages.simulate import Job, write_job
from tests.support.engine import results

# The command, with something going wrong just after the n-th scratch file or output file.
PROGRAM = """
import itertools, os, resource, signal, sys, time
from npuflow._cli import main
from pipeline import files, spilled

fault, after, count = sys.argv[1:4]
del sys.argv[1:4]
module, name = (spilled, "write_columns") if after == "scratch" else (files, "checksum")
original, numbers = getattr(module, name), itertools.count(1)

def faulty(*arguments):
    result = original(*arguments)
    if next(numbers) == int(count):
        if fault == "full":  # the system itself refuses each further write
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        else:
            os.kill(os.getpid(), getattr(signal, fault))
            time.sleep(60)
    return result

setattr(module, name, faulty)
main()
"""


def export(dump, folder, *fault):
    program = ["-c", PROGRAM, *fault] if fault else ["-m", "npuflow"]
    executor = {"window_rows": 200, "threads": 2, "scratch": folder / "scratch"}
    settings = [f"--set=executor.{key}={value}" for key, value in executor.items()]
    command = [sys.executable, *program, "export", dump, "-o", folder / "out", *settings]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job") / "job"
    write_job(Job(layers=1, steps=2, microbatches=1, data_parallel=2), folder)
    return next(folder.glob("*rank0*"))


@pytest.fixture(scope="module")
def clean(dump, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    assert export(dump, folder).returncode == ExitCode.DONE
    return results(folder / "out")


def assert_rerun_is_clean(dump, folder, clean):
    assert export(dump, folder).returncode == ExitCode.DONE
    assert results(folder / "out") == clean
    assert not [*folder.glob("scratch/*"), *folder.rglob("*.tmp")]


@pytest.mark.parametrize("moment", [("scratch", "40"), ("output", "6")], ids="-".join)
def test_kill(dump, clean, tmp_path, moment):
    assert export(dump, tmp_path, "SIGKILL", *moment).returncode == -signal.SIGKILL
    assert list(tmp_path.glob("scratch/*/*.arrow"))

    assert_rerun_is_clean(dump, tmp_path, clean)


def test_stopped_run_removes_its_own_scratch_files(dump, clean, tmp_path):
    assert export(dump, tmp_path, "SIGTERM", "scratch", "40").returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.glob("scratch/*"))

    assert_rerun_is_clean(dump, tmp_path, clean)


@pytest.mark.parametrize("moment", [("scratch", "40"), ("output", "6")], ids="-".join)
def test_full_disk(dump, clean, tmp_path, moment):
    failed = export(dump, tmp_path, "full", *moment)

    assert failed.returncode == ExitCode.FAILED
    assert "cannot be written: File too large" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert not list(tmp_path.glob("scratch/*"))
    assert_rerun_is_clean(dump, tmp_path, clean)
