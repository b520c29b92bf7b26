"""What each setting of the command's process gains: the command as it is, and without it."""

import argparse
import os
import sys
from statistics import median

from scripts.benchmarks._raw_dumps import simulate_dump
from scripts.benchmarks.measure import Cost, measure, middle, report, scratch_folder

_AS_IT_IS = "as it is"
_SWITCHED_OFF = {
    _AS_IT_IS: "",
    "without the freeze at exit": "gc.freeze = lambda: None",
    "without the jemalloc settings": "os.environ['_RJEM_MALLOC_CONF'] = ''",
    "without the glibc settings": "thread_pools._GLIBC_MALLOC.clear()",
    "without the single heap": "del thread_pools._GLIBC_MALLOC[-8]",
    "without one BLAS thread": f"os.environ['OPENBLAS_NUM_THREADS'] = '{os.cpu_count()}'",
}
"""For each variant, the statement that runs before the command."""

_COMMAND = """import gc, os
from npuflow._cli import main
from pipeline.execute import thread_pools
{}
main()"""


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench process_tuning", description=__doc__)
    parser.add_argument("--tasks", type=int, nargs="+", default=[100, 200_000], help="of each dump")
    parser.add_argument("--repeats", type=int, default=7, help="the median counts")
    options = parser.parse_args(arguments)
    for tasks in options.tasks:
        with scratch_folder() as scratch:
            dump, output = simulate_dump(scratch / "job", tasks), scratch / "out"
            costs: dict[str, list[Cost]] = {variant: [] for variant in _SWITCHED_OFF}
            for _ in range(options.repeats):  # in turns, so that a busy spell slows all alike
                for variant, statement in _SWITCHED_OFF.items():
                    python = [sys.executable, "-c", _COMMAND.format(statement), "export"]
                    costs[variant].append(measure([*python, dump, "-o", output], clear=output))
        report("npuflow export", f"synthetic, about {tasks:,} tasks")
        for variant, runs in costs.items():
            pairs = list(zip(runs, costs[_AS_IT_IS], strict=True))
            wall = median(run.wall_s / tuned.wall_s for run, tuned in pairs)
            cpu = median(run.cpu_s / tuned.cpu_s for run, tuned in pairs)
            report(f"  {variant}", f"time x {wall:.2f}, CPU x {cpu:.2f}: {middle(runs)}")
