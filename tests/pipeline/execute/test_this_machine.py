"""The default executor."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pipeline.config.model import Executor
from pipeline.execute import runner, this_machine
from pipeline.execute.early_worker import early_worker
from pipeline.execute.runner import Watcher
from tests.support.engine import find_toys, finish, jobs_of_sizes, results, wait_for

MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture
def layout(monkeypatch):
    monkeypatch.delenv("NPUFLOW_DEBUG", raising=False)
    monkeypatch.setattr(this_machine, "usable_cores", lambda: 192)
    monkeypatch.setattr(this_machine, "default_threads", lambda: 1)
    monkeypatch.setattr(this_machine, "memory_limit_bytes", lambda: 64 * GIB)

    def choose(sizes, **executor):
        jobs = jobs_of_sizes(sizes)
        chosen = this_machine.choose_layout(Executor(**executor), jobs, after_kill=False)
        return chosen.processes, chosen.threads, chosen.own_threads

    return choose


def test_processes_are_started_only_for_work_that_repays_them(layout):
    assert layout([MIB] * 8) == layout([GIB]) == (1, 32, {})
    assert layout([MIB] * 1000) == (32, 6, {})
    assert layout([MIB] * 1000, threads=4) == (4, 1, {})
    assert layout([MIB] * 1000, memory_limit="1GiB") == (2, 32, {})
    assert layout([MIB] * 1000, kind="threads") == (1, 1, {})
    assert layout([50 * GIB, *[MIB] * 1000]) == (32, 6, {"0": 32})


@pytest.mark.parametrize("is_worth_it", [True, False])
def test_comparison_takes_the_early_worker_only_if_it_has_work(toys, monkeypatch, is_worth_it):
    monkeypatch.delenv("NPUFLOW_DEBUG", raising=False)
    monkeypatch.syspath_prepend(toys.site)
    if is_worth_it:
        monkeypatch.setattr(this_machine, "_WORK_PER_PROCESS_BYTES", 64 * MIB)
    for rank in (0, 1):
        toys.hold(rank)
    sides = {"base": toys.input / "rank0.json", "other": toys.input / "rank1.json"}
    config = toys.load("executor.threads=2", "stages=[listing, parquet]", input=sides)
    others = set(psutil.Process().children())

    with early_worker(config), ThreadPoolExecutor(1) as pool:
        [worker] = set(psutil.Process().children()) - others
        run = pool.submit(runner.run, config, find_toys, Watcher())
        try:
            wait_for(lambda: len(toys.holders()) == 1 + is_worth_it)
        finally:
            toys.release()

    assert run.result().exit_code == 0
    assert set(toys.holders()) == {os.getpid(), *[worker.pid] * is_worth_it}
    assert not worker.is_running()


def test_early_worker_that_nothing_took_is_stopped(toys):
    config = toys.load("executor.threads=2", input={"base": toys.input, "other": toys.input})
    others = set(psutil.Process().children())

    with early_worker(config):
        [worker] = set(psutil.Process().children()) - others

    assert not worker.is_running()


def test_large_profile_that_is_killed_is_named_and_the_others_finish(toys, monkeypatch):
    toys.write(1, do="die", padding=" " * 10_000)
    monkeypatch.setattr(this_machine, "_LEAST_LARGE_BYTES", 10_000)
    monkeypatch.setattr(this_machine, "memory_limit_bytes", lambda: 100_000)

    finished = toys.run()

    assert (finished.exit_code, toys.total()) == (3, 40)
    assert "rank1.json: its process was killed, most likely" in finished.problems[0].detail


def test_run_that_a_profile_killed_finishes_the_others_when_run_again(toys):
    toys.write(1, do="die")
    (toys.folder / "pipeline.py").write_text("raise SystemExit('the wrong one')")

    assert toys.cli("run", "run.yaml").returncode == -signal.SIGKILL
    done = toys.cli("run", "run.yaml")

    assert (done.returncode, toys.total()) == (3, 40)
    assert "rank1.json: its process was killed" in done.stdout
    # And so does every later run, however the stored error is worded.
    [state] = toys.output.glob(".npuflow/*/rank1.json.json")
    state.write_text(state.read_text().replace("also when it ran alone", "twice"))
    assert toys.cli("run", "run.yaml").returncode == 3


def start_script_with_held_worker(toys):
    """A script with no `__main__` guard. Returns its process and its one worker."""
    for rank in range(12):
        toys.hold(rank)
    (toys.folder / "script.py").write_text(
        f"import sys; sys.path.append({str(toys.site)!r}); print('started')\n"
        "import npuflow\n"
        "stages = ['total', 'listing']\n"
        "npuflow.run({'stages': stages, 'executor': {'threads': 2}}, input='in', output='out')\n"
    )
    running = toys.start(program=["script.py"], env=os.environ)
    wait_for(lambda: len(toys.holders()) == 2)
    [worker] = psutil.Process(running.pid).children()
    return running, worker


def test_script_with_no_guard_opens_no_port_and_outlives_a_killed_worker(toys):
    running, worker = start_script_with_held_worker(toys)
    assert psutil.Process(running.pid).net_connections() + worker.net_connections() == []
    assert (toys.folder / f"go.{worker.pid}").read_text() == "1"  # the threads of its polars

    worker.kill()
    toys.release()
    done = finish(running)

    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n", "")
    assert results(toys.output) == toys.clean_results("executor.kind=threads")


def test_worker_ends_with_a_killed_parent(toys):
    running, _ = start_script_with_held_worker(toys)

    running.kill()

    # The worker shares the parent's stderr, which therefore ends only when both have.
    assert finish(running, seconds=60).stderr == ""


@pytest.mark.parametrize("cause", ["its package 'toy_stages'", "while it started"])
def test_run_stays_in_the_first_process_if_a_new_one_is_unfit(toys, monkeypatch, cause):
    toys.run(output=toys.folder / "first")
    if "stage" in cause:
        (toys.site / "toy_stages.py").unlink()
    else:
        monkeypatch.setattr("sys.executable", shutil.which("false"))
    monkeypatch.setattr(this_machine, "_MOST_PROCESSES_WITH_FIRST", 0)
    watcher, told = Watcher(), []
    watcher.tell = told.append

    assert (toys.run(watcher=watcher).exit_code, toys.total()) == (0, 60)
    assert [message for message in told if "used one process" in message and cause in message]
