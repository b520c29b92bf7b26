"""Against real Dask processes, all on loopback."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest
from dask import config
from distributed import Client, LocalCluster, Security, get_task_stream, get_worker

from pipeline.errors import ExecutorError
from pipeline.execute import dask_cluster, worker_requests
from stages.simulate import Job, write_job
from tests.support import cli
from tests.support.engine import finish, install_toys, needs_slurm, results, wait_for

LOCAL = ("run", "run.yaml", "--set", "executor={kind: local, workers: 2, threads: 3}")
REMOTE = "executor={kind: address, scheduler_file: scheduler.json}"
ON_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def dask(toys, *arguments, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = (*arguments, *ON_LOOPBACK, "--scheduler-file", toys.folder / "scheduler.json")
    return toys.start(*command, program=["-m", "dask"], **quiet, **options)


def scheduler(toys, *arguments):
    started = dask(toys, "scheduler", "--port", "0", *arguments, env=os.environ)
    path = toys.folder / "scheduler.json"
    wait_for(lambda: path.exists() and path.read_text().endswith("}"))
    return started, json.loads(path.read_text())["address"]


def worker(toys, *arguments, **options):
    return dask(toys, "worker", "--no-nanny", "--nthreads", "1", *arguments, **options)


def gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_local_workers_listen_on_loopback_survive_a_kill_and_give_the_same_output(toys):
    (toys.folder / "pipeline.py").write_text("raise SystemExit('the wrong one')")
    toys.hold(1)
    running = toys.start(*LOCAL)
    [first] = wait_for(toys.holders)
    family = [psutil.Process(running.pid), *psutil.Process(running.pid).children()]
    sockets = [one for process in family for one in process.net_connections()]

    os.kill(first, signal.SIGKILL)
    [second] = wait_for(lambda: set(toys.holders()) - {first})
    toys.release()
    done = finish(running)

    assert (done.returncode, "Traceback" in done.stderr) == (0, False)
    assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
    assert (toys.folder / f"go.{second}").read_text() == "3"  # the threads of its polars
    assert "sums: count 6" in (toys.output / "timings.txt").read_text()
    assert results(toys.output) == toys.clean_results()


def test_profile_that_kills_every_worker_fails_alone(toys):
    toys.write(1, do="die")
    once = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}

    done = toys.cli(*LOCAL, env=toys.environ | once)

    assert (done.returncode, toys.total()) == (3, 40)
    assert "rank1.json: 2 workers died" in done.stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopped_run_leaves_no_local_worker(toys, number):
    toys.hold(1)
    running = toys.start(*LOCAL, start_new_session=True)
    wait_for(toys.holders)
    children = [child.pid for child in psutil.Process(running.pid).children()]

    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if number == signal.SIGINT else os.kill)(running.pid, number)
    stopped = finish(running)

    assert wait_for(lambda: all(map(gone, children)))
    if number == signal.SIGINT:
        assert stopped.returncode == 130
        assert "Traceback" not in stopped.stderr
        assert stopped.stderr.splitlines()[-1].startswith("Finished profiles are kept")


def test_ctrl_c_while_the_workers_start_gets_no_traceback(toys):
    toys.hold(1)
    running = toys.start(*LOCAL, start_new_session=True)

    def importing():
        children = psutil.Process(running.pid).children()
        workers = [one for one in children if "spawn_main" in " ".join(one.cmdline())]
        return [one.pid for one in workers if one.cpu_times().user > 0.1]

    workers = wait_for(importing)
    os.killpg(running.pid, signal.SIGINT)
    stopped = finish(running)

    assert (stopped.returncode, "Traceback" in stopped.stderr) == (130, False), stopped.stderr
    assert wait_for(lambda: all(map(gone, workers)))


def test_script_runs_local_workers_and_keeps_its_environment(toys):
    (toys.folder / "script.py").write_text(
        "import os, npuflow\n"
        "if __name__ == '__main__':\n"
        "    run, before = npuflow.run, dict(os.environ)\n"
        "    config = {'stages': ['total'], 'executor': {'kind': 'local', 'workers': 1}}\n"
        "    result = run(config, input='in', output='out')\n"
        "    print(result.tables['total']['value'].item(), before == dict(os.environ))\n"
    )

    assert toys.cli(program=["script.py"]).stdout == "60 True\n"


def test_run_on_a_scheduler_outlives_a_killed_worker(toys):
    (toys.folder / "stages.py").write_text("raise SystemExit('the wrong one')")
    scheduler(toys)
    workers = {one.pid: one for one in (worker(toys), worker(toys))}
    toys.hold(1)
    running = toys.start("run", "run.yaml", "--set", REMOTE)

    workers.pop(wait_for(toys.holders)[0]).kill()
    toys.release()

    assert finish(running).returncode == 0
    assert results(toys.output) == toys.clean_results()
    assert [one.poll() for one in workers.values()] == [None]  # the user's, so left running


def test_lost_scheduler_ends_the_run_with_the_command_that_continues_it(toys):
    process, _ = scheduler(toys)
    worker(toys)
    toys.hold(1)
    running = toys.start("run", "run.yaml", "--set", REMOTE, "--set", "executor.wait_s=20")
    wait_for(toys.holders)

    process.kill()
    done = finish(running)

    assert done.returncode == 1
    assert "connection to the Dask scheduler was lost" in done.stderr
    assert "To continue" in done.stderr
    assert "Traceback" not in done.stderr


def test_unfit_worker_is_refused_at_the_start(toys, tmp_path, monkeypatch):
    _, address = scheduler(toys)
    remote = f"executor={{kind: address, address: '{address}'}}"
    with pytest.raises(ExecutorError, match=r"no worker for 2 s"):
        toys.run(remote, "executor.wait_s=2")
    # Another working directory makes /proc/self/cwd a path that means something else there.
    worker(toys, cwd=install_toys(tmp_path / "elsewhere"))
    monkeypatch.chdir(toys.folder)

    with pytest.raises(ExecutorError, match="cannot see /proc/self/cwd/in/rank"):
        toys.run(remote, input="/proc/self/cwd/in")
    with pytest.raises(ExecutorError, match="cannot write to /proc/self/cwd/out"):
        toys.run(remote, "output=/proc/self/cwd/out")
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.execute.dask_client.__version__", "99")
        with pytest.raises(ExecutorError, match=r"it has npuflow .*, and this is 99"):
            toys.run(remote)
    with (toys.site / "toy_stages.py").open("a") as file:
        file.write("# edited\n")
    assert "its package 'toy_stages' is 1.0+" in toys.cli("run", "run.yaml", "--set", remote).stderr
    assert results(toys.output) == {}


@contextmanager
def cluster_in_this_process(**shape):
    """Yields the cluster, and the setting that makes a run use it."""
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(
        **shape, **loopback, processes=False, protocol="tcp", dashboard_address=None
    ) as cluster:
        yield cluster, f"executor={{kind: address, address: '{cluster.scheduler_address}'}}"


def test_adaptive_cluster_starts_a_worker_and_is_given_chunks_and_devices_by_stage(toys):
    toys.write(0, do="damage", late_rank=7)
    one = {"input": toys.input / "rank0.json"}
    toys.run("executor.window_rows=2", **one, output=toys.folder / "clean")

    with cluster_in_this_process(n_workers=0, threads_per_worker=1) as (cluster, remote):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
        finished = toys.run(remote, "executor.window_rows=2", **one)
        prefixes = cluster.scheduler.task_prefixes
        done = {name: prefix.state_counts["memory"] for name, prefix in prefixes.items()}

    assert (done["profile"], done["numbers"], done["listing"]) == (1, 2, 1)
    assert done["sums"] > 2  # one for each device, and those that part the devices' rows
    assert [(one.kind, one.count) for one in finished.problems] == [("cut", 1)]
    assert results(toys.output) == results(toys.folder / "clean")


def test_largest_profile_goes_first_and_asks_for_the_memory_that_workers_declare(toys, monkeypatch):
    toys.write(2, rows=[(0, 1, 1)] * 50)
    toys.write(0, rows=[(0, 1, 1)] * 20)
    started, process = [], worker_requests.process

    def recording(plan, scratch, job, *limits):
        left = get_worker().state.available_resources["memory"]
        started.append((job.profile.rank, 1000 - left == job.memory_bytes, left == 0))
        return process(plan, scratch, job, *limits)

    monkeypatch.setattr(worker_requests, "process", recording)
    shape = {"n_workers": 1, "threads_per_worker": 1, "resources": {"memory": 1000}}
    with cluster_in_this_process(**shape) as (_, remote):
        toys.run(remote)

    # Rank 2 needs more than any worker has, so it takes all of one.
    assert started == [(2, False, True), (0, True, False), (1, True, False)]


def test_dump_that_is_spread_over_two_processes_gives_the_same_output(tmp_path):
    job = Job(layers=1, steps=2, microbatches=1, data_parallel=2, devices=2)
    write_job(job, tmp_path / "job")
    dump = min(tmp_path.glob("job/*rank*"))
    profiles = {}
    for kind, more in (("threads", ""), ("local", ", workers: 2")):
        executor = f"executor={{kind: {kind}, window_rows: 200{more}}}"
        done = cli("export", dump, "-o", tmp_path / kind, "--set", executor)
        assert done.returncode == 0, done.stderr
        profiles[kind] = json.loads((tmp_path / kind / "manifest.json").read_text())["profiles"]

    assert results(tmp_path / "local") == results(tmp_path / "threads")
    assert profiles["local"] == profiles["threads"]


@needs_slurm
def test_adaptive_slurm_cluster_grows_with_the_backlog_and_shares_one_profile(toys):
    cluster = pytest.importorskip("dask_jobqueue").SLURMCluster(
        cores=1,
        memory="2GiB",
        nanny=False,
        log_directory=str(toys.folder),
        local_directory=str(toys.folder),
        job_script_prologue=[f"export PYTHONPATH={toys.environ['PYTHONPATH']}"],
        worker_extra_args=list(ON_LOOPBACK),
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    )
    for rank in range(3):
        toys.hold(rank)
    with cluster, Client(cluster, set_as_default=False) as client:
        cluster.adapt(maximum_jobs=2, interval="200ms", wait_count=1000, target_duration="100ms")
        remote = f"executor={{kind: address, address: '{cluster.scheduler_address}'}}"
        running = toys.start("run", "run.yaml", "--set", remote)
        wait_for(lambda: len(toys.holders()) == 2)
        toys.release()
        assert (finish(running).returncode, toys.total()) == (0, 60)

        path = toys.write(0, rows=[(0, 1, 1)] * 80)
        with get_task_stream(client) as stream:
            toys.run(remote, "executor.window_rows=2", input=path)

    assert toys.total() == 80
    assert len({task["worker"] for task in stream.data if "numbers" in task["key"]}) == 2


def test_scheduler_file_that_never_appears_is_an_error(toys):
    with pytest.raises(ExecutorError, match=r"scheduler\.json: holds no scheduler's address"):
        toys.run(REMOTE, "executor.wait_s=0.1")


def test_scheduler_with_tls(toys):
    keys = Security.temporary()
    cert, key = toys.folder / "cert.pem", toys.folder / "key.pem"
    cert.write_text(keys.tls_client_cert)
    key.write_text(keys.tls_client_key)
    tls = ("--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key, "--protocol", "tls")
    _, address = scheduler(toys, *tls)
    worker(toys, *tls)
    remote = f"executor={{kind: address, address: '{address}'}}"

    with pytest.raises(ExecutorError, match=r"executor\.tls"):
        toys.run(remote, "executor.wait_s=2")
    toys.run(remote, f"executor.tls={{ca_file: '{cert}', cert: '{cert}', key: '{key}'}}")

    assert toys.total() == 60


def test_local_cluster_waits_for_a_worker_that_is_slow_to_restart():
    with (
        config.set({"distributed.deploy.lost-worker-timeout": "1ms"}),
        dask_cluster.started(1, 1) as client,
    ):
        first = client.submit(os.getpid, pure=False).result()
        os.kill(first, signal.SIGKILL)

        assert client.submit(os.getpid, pure=False).result(timeout=60) != first


@pytest.mark.parametrize(
    "entry",
    [
        "from npuflow import run",
        "from npuflow import compare",
        "import pipeline.execute.worker_requests",
    ],
)
def test_threads_are_never_the_first_to_use_the_numpy_proxy_of_polars(toys, entry):
    script = f"""
import polars, polars._dependencies as lazy
print(type(lazy.numpy).__name__)
{entry}
print(type(lazy.numpy).__name__)
# The race needs a module with a name that its proxy has too, which only numpy has.
import pyarrow, pydantic
print([one for one in (pyarrow, pydantic) if {{"_globals", "_module_name"}} & set(vars(one))])
"""
    assert toys.cli(program=["-c", script]).stdout.split() == ["_LazyModule", "module", "[]"]
