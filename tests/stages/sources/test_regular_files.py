"""No reader opens a pipe, which would wait for a writer for ever."""

import faulthandler
import os

import pytest

from pipeline.errors import NpuflowError
from pipeline.problems import PROBLEMS
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API, HOST_OPS, LAUNCHERS, MEMORY
from tests.support import exports, tables_of
from tests.support.dumps import TRACK, export, ops

FORMS = {
    "raw": (lambda folder: ops(2).write(folder), [KERNELS, API]),
    "text": (exports.write_text_export, [KERNELS, API]),
    "database": (exports.write_database_export, [KERNELS, API]),
    "framework": (exports.write_framework_files, [HOST_OPS, LAUNCHERS, MEMORY]),
}


@pytest.fixture
def watchdog():
    faulthandler.dump_traceback_later(60, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.mark.parametrize("form", FORMS)
def test_a_pipe_in_place_of_any_file_is_named_and_never_opened(tmp_path, form, watchdog):
    write, tables = FORMS[form]
    folder = tmp_path / "worker_ascend_pt"
    write(folder)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    files = [path for path in files if not path.match("host/dev_start.log")]  # no dump has it
    unnamed = []
    for path in files:
        content = path.read_bytes()
        path.unlink()
        os.mkfifo(path)
        try:
            problems = tables_of(folder, *tables)[PROBLEMS]
            named = str(path) in problems.filter(kind="not_a_file", severity="damage")["path"]
        except NpuflowError as error:
            named = path.name in str(error) or "a pipe" in str(error)
        if not named:
            unnamed.append(str(path.relative_to(folder)))
        path.unlink()
        path.write_bytes(content)

    assert len(files) >= 3
    assert unnamed == []


@pytest.mark.parametrize("suffix", ["-wal", "-journal"])
def test_a_pipe_as_the_log_of_a_database_is_named(tmp_path, suffix, watchdog):
    exports.write_database_export(tmp_path)
    [database] = tmp_path.rglob("ascend_pytorch_profiler*.db")
    os.mkfifo(f"{database}{suffix}")

    tables = tables_of(tmp_path, KERNELS)

    assert tables[KERNELS].height
    assert "not_a_file" in tables[PROBLEMS]["kind"]


def test_a_stored_run_and_its_rerun_pass_a_pipe(tmp_path, watchdog):
    folder = ops(2).write(tmp_path)
    done = folder / f"{TRACK}.slice_0.done"
    done.unlink()
    os.mkfifo(done)

    results = [export(folder, tmp_path / "out") for _ in range(2)]

    assert [(one.exit_code, one.tables["kernels"].height) for one in results] == [(3, 2), (3, 2)]
