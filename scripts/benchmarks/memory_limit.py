"""A large dump under a memory limit, against no limit and against a smaller dump."""

import argparse
import json
from functools import partial
from pathlib import Path

from pipeline.files import checksum
from scripts.benchmarks._raw_dumps import simulate_dump
from scripts.benchmarks.measure import NPUFLOW, Cost, measure, middle, report, scratch_folder

_UNLIMITED = "1PiB"
_LIMITS = {"export": "1.5GiB", "analyze": "3GiB"}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench memory_limit", description=__doc__)
    parser.add_argument("dump", type=Path, nargs="?", help="of one rank; default: a simulated one")
    parser.add_argument("--smaller", type=Path, help="the same dump with two fifths of the tasks")
    parser.add_argument("--tasks", type=int, default=5_000_000, help="of the simulated dump")
    parser.add_argument("--command", choices=_LIMITS, default="export")
    parser.add_argument("--limit", help="default: 1.5GiB for export, and 3GiB for analyze")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    options = parser.parse_args(arguments)
    options.limit = options.limit or _LIMITS[options.command]
    run = partial(_run, options.command)
    with scratch_folder() as scratch:
        dump, smaller = options.dump, options.smaller
        if dump is None:
            dump = simulate_dump(scratch / "large", options.tasks)
            smaller = simulate_dump(scratch / "smaller", options.tasks * 2 // 5)
        report("input", options.dump or f"synthetic, about {options.tasks:,} tasks")
        wholes, limits, smalls = [], [], []
        for _ in range(options.repeats):  # in turns, so that a busy spell slows all alike
            smalls += [run(smaller, scratch / "small", options.limit)] if smaller else []
            limits.append(run(dump, scratch / "limited", options.limit))
            wholes.append(run(dump, scratch / "whole", _UNLIMITED))
        whole, limited = middle(wholes), middle(limits)
        report(f"{options.command} with no limit", whole)
        report(f"{options.command} within {options.limit}", limited)
        report("  time, relative to no limit (limit: 1.5)", f"{limited.wall_s / whole.wall_s:.2f}")
        report("  CPU time, relative to no limit", f"{limited.cpu_s / whole.cpu_s:.2f}")
        is_same = _results(scratch / "limited") == _results(scratch / "whole")
        report("  the same CSVs, counts and problems", "yes" if is_same else "NO")
        if smalls:
            report(f"the smaller dump within {options.limit}", middle(smalls))
            large, small = (max(one.peak_bytes for one in costs) for costs in (limits, smalls))
            report("  the larger one's peak in that (limit: 1.2)", f"{large / small:.2f}")


def _run(command: str, dump: Path, output: Path, limit: str) -> Cost:
    """On threads, so that the one process that is measured is all that there is."""
    settings = ["--set", "executor.kind=threads", "--set", f"executor.memory_limit={limit}"]
    return measure([*NPUFLOW, command, dump, "-o", output, *settings], clear=output)


def _results(output: Path) -> object:
    sums = {path.relative_to(output): checksum(path) for path in output.glob("csv/**/*.csv")}
    return sums, json.loads((output / "manifest.json").read_bytes())["profiles"]
