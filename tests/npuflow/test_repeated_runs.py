"""A process that calls npuflow again and again keeps nothing of earlier profiles."""

import subprocess
import sys
from pathlib import Path

from stages.simulate import Job, with_tasks, write_job

# In a process of its own, since any test's frame would keep polars' table of categories alive.
_SCRIPT = """
import importlib, pkgutil, sys
import polars as pl
import npuflow, stages

for module in pkgutil.walk_packages(stages.__path__, "stages."):
    importlib.import_module(module.name)
config, job, output = sys.argv[1:]
result = npuflow.run(config, input=job, output=output)
print(len(pl.Categories().to_series()))
npuflow.compare(job, job)
print(len(pl.Categories().to_series()))
kernels = result.tables["kernels"]
print(len(pl.Categories().to_series()))
"""


def test_names_are_freed_when_a_call_ends(tmp_path):
    write_job(with_tasks(Job(data_parallel=2), 200), job := tmp_path / "job")
    config = Path(__file__).parents[2] / "configs" / "analyze.yaml"
    command = [sys.executable, "-c", _SCRIPT, config, job, tmp_path / "out"]

    done = subprocess.run(command, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    after_run, after_compare, while_a_table_is_held = map(int, done.stdout.split())
    assert (after_run, after_compare) == (0, 0), "a constant or a cache holds a Categorical type"
    assert while_a_table_is_held > 0
