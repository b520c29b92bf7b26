"""A process that calls npuflow again and again keeps nothing of earlier profiles."""

import subprocess
import sys

from distributed import Client, LocalCluster

import npuflow
from stages.simulate import Job, with_tasks, write_job

# In a process of its own, since any test's frame would keep polars' table of categories alive.
_SCRIPT = """
import gc, importlib, pkgutil, sys
import polars as pl
import npuflow, stages

for module in pkgutil.walk_packages(stages.__path__, "stages."):
    importlib.import_module(module.name)
config, job, output = sys.argv[1:]
gc.disable()  # or a cycle that holds a frame would show only now and then
result = npuflow.run(config, input=job, output=output)
print(len(pl.Categories().to_series()))
npuflow.compare(job, job)
print(len(pl.Categories().to_series()))
kernels = result.tables["kernels"]
print(len(pl.Categories().to_series()))
"""


def test_names_are_freed_when_a_call_ends(tmp_path):
    write_job(with_tasks(Job(data_parallel=2), 200), job := tmp_path / "job")
    command = [sys.executable, "-c", _SCRIPT, "analyze", job, tmp_path / "out"]

    done = subprocess.run(command, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    after_run, after_compare, while_a_table_is_held = map(int, done.stdout.split())
    assert (after_run, after_compare) == (0, 0), "a constant or a cache holds a Categorical type"
    assert while_a_table_is_held > 0


_USERS_RULE = """
import npuflow
class Limits(npuflow.Options):
    most: int = 1
RULE = npuflow.Rule(lambda tables, options: None, [npuflow.table("kernels")], Limits)
"""

_COUNTING_SCRIPT = """
import gc, os, sys, threading
import npuflow

for number in range(5):
    settings = {"advisor.rules.rule.py:RULE.most": number, "report": False}
    npuflow.analyze("job", "out", settings=settings)._repr_html_()
    gc.collect()
    kept = gc.get_objects()
    rules = sum(isinstance(one, npuflow.Rule) for one in kept)
    print(len(kept), rules, len(sys.modules), len(os.listdir("/proc/self/fd")))
    del kept
"""


def test_objects_modules_and_open_files_do_not_pile_up(tmp_path):
    write_job(Job(steps=1, layers=1), tmp_path / "job")
    (tmp_path / "rule.py").write_text(_USERS_RULE)
    command = [sys.executable, "-c", _COUNTING_SCRIPT]

    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    _, second, *_, last = ([*map(int, line.split())] for line in done.stdout.splitlines())
    assert last[1:] == second[1:]
    assert last[0] - second[0] < 300, done.stdout  # one plan alone has thousands of objects


def test_dask_worker_keeps_no_names_of_runs_before_the_last(tmp_path):
    def names():
        import polars as pl

        return pl.Categories().to_series().to_list()

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        executor = {"kind": "address", "address": cluster.scheduler_address}
        for name in ("first", "second"):
            write_job(Job(steps=1, layers=1), job := tmp_path / name)
            next(job.glob("*_ascend_pt")).rename(job / name)
            npuflow.analyze(job, tmp_path / "out", settings={"executor": executor, "report": False})
        [kept] = client.run(names).values()

    assert "second" in kept
    assert "first" not in kept
