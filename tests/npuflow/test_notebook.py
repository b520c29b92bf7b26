"""In a real Jupyter kernel, which is reached over Unix sockets."""

import os
from tempfile import TemporaryDirectory

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

from stages.simulate import Job, write_job

STAGE = """
import os, npuflow, polars as pl
WHERE = npuflow.Table("place", "", [npuflow.Column(name, pl.Int64) for name in ("pid", "mark")])
def where(tables, options, context):
    return {WHERE: pl.DataFrame({"pid": [os.getpid()], "mark": [111]})}
STAGE = npuflow.Stage(where, gives=[WHERE])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    write_job(Job(layers=1), folder / "job")
    # Enough ranks to repay the start of a worker process.
    write_job(Job(data_parallel=16, steps=1, layers=1, microbatches=1), folder / "many")
    return folder


@pytest.fixture(scope="module")
def cell(folder):
    """Runs a cell that must print nothing, and returns its value by MIME type."""

    def run(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=300)
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        assert [one["content"] for one in messages if one["msg_type"] in ("stream", "error")] == []
        values = (one["content"]["data"] for one in messages if one["msg_type"] == "execute_result")
        return next(values, None)

    with TemporaryDirectory() as private:  # a socket's path must be short
        manager = KernelManager(
            transport="ipc",
            ip=f"{private}/kernel",
            connection_file=f"{private}/kernel.json",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),  # so it is this Python
        )
        manager.start_kernel(cwd=folder, env={**os.environ, "IPYTHONDIR": private})
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=120)
            run("import os, npuflow")
            yield run
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def test_result_shows_its_summary_also_when_it_is_opened(cell, folder):
    shown = cell("npuflow.analyze('job', 'out')")

    assert "The step is compute-bound" in shown["text/html"]
    assert "Profiles: 1 (1 raw)" in shown["text/html"]
    assert shown["text/plain"].startswith(f"Result(output='{folder}/out', exit_code=0, ")
    assert cell("npuflow.open('out')") == shown
    assert "<table" in cell("npuflow.open('out').scan('kernels').head().collect()")["text/html"]


def test_comparison_shows_as_a_summary_and_as_numbers(cell):
    run = cell("npuflow.run('compare', input={'base': 'job', 'other': 'job'}, output='compared')")
    numbers = cell("npuflow.compare('job', 'job')")

    assert "Overall, for one step on one device" in run["text/html"]
    assert "<table" in run["text/html"]
    assert "'ratio': 1.0" in numbers["text/plain"]


def marks_and_processes(cell, stage):
    config = {"stages": [stage], "executor": {"threads": 2}}
    cell(f"place = npuflow.run({config}, input='many', output='places').tables['place']")
    return cell("set(place['mark']), set(place['pid']) != {os.getpid()}")["text/plain"]


def test_worker_processes_start_in_the_kernel_and_follow_an_edit(cell, folder):
    for mark in ("111", "222"):
        (folder / "where.py").write_text(STAGE.replace("111", mark))

        assert marks_and_processes(cell, "where.py:STAGE") == f"({{{mark}}}, True)"


def test_stage_of_a_cell_runs_in_the_kernel_and_follows_an_edit(cell):
    for mark in ("333", "444"):
        cell(STAGE.replace("111", mark))

        assert marks_and_processes(cell, "__main__:STAGE") == f"({{{mark}}}, False)"
