"""The timeline and the database of one raw dump, each written by a whole command."""

import argparse
import shlex
import shutil
from pathlib import Path

from scripts.benchmarks._raw_dumps import copy_for_vendor, simulate_dump
from scripts.benchmarks.measure import (
    NPUFLOW,
    Cost,
    measure,
    middle,
    report,
    scratch_folder,
    size_bytes,
)

_PRODUCTS = {
    "timeline": ("text", "timeline", "msprof_*.json"),
    "database": ("database", "db", "msprof_*.db"),
}
"""Our form, the vendor's word for it, and the file that both must leave."""


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench vendor_layout", description=__doc__)
    parser.add_argument("dump", type=Path, nargs="?", help="a PROF_* folder; default: simulated")
    parser.add_argument("--tasks", type=int, default=300_000, help="of the simulated dump")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    parser.add_argument(
        "--vendor",
        help="the vendor's exporter, built with optimisation, such as 'python msprof.py export'. "
        "`timeline` or `db`, `-dir` and the path of a copy of the dump are added to it",
    )
    options = parser.parse_args(arguments)
    with scratch_folder() as scratch:
        source = options.dump or simulate_dump(scratch / "simulated", options.tasks)
        # Out of any folder of torch_npu, whose layout is another.
        dump, output = copy_for_vendor(source, scratch / "ours"), scratch / "out"
        report("input", options.dump or f"synthetic, about {options.tasks:,} tasks")
        plain, costs, sizes = [], {product: list[Cost]() for product in _PRODUCTS}, {}
        for _ in range(options.repeats):  # in turns, so that a busy spell slows all alike
            plain.append(measure([*NPUFLOW, "export", dump, "-o", output], clear=output))
            for product, (form, _, pattern) in _PRODUCTS.items():
                line: list[str | Path] = [*NPUFLOW, "export", dump, "-o", output]
                # Neither `csv` nor `parquet`: the vendor's command has no such outputs.
                line += ["--vendor-form", form, "--set", "csv=false", "--set", "parquet=false"]
                costs[product].append(measure(line, clear=output))
                sizes[product] = sum(map(size_bytes, output.rglob(pattern)))
        report("npuflow export", export := middle(plain))
        for product, (_, word, pattern) in _PRODUCTS.items():
            report(f"{product} ({sizes[product] / 1e6:,.0f} MB)", ours := middle(costs[product]))
            report("  in exports", f"{ours.wall_s / export.wall_s:.2f}")
            if options.vendor:
                command = [*shlex.split(options.vendor), word, "-dir"]
                _beside_vendor(command, dump, scratch / "theirs", pattern, ours)
            else:
                report("  the vendor's exporter", "not run: name it with --vendor")


def _beside_vendor(command: list[str], dump: Path, folder: Path, pattern: str, ours: Cost) -> None:
    theirs = measure([*command, copy := copy_for_vendor(dump, folder)])
    if not any(copy.rglob(pattern)):
        raise SystemExit(f"{command} wrote no {pattern}:\n{theirs.stdout[-2000:]}")
    shutil.rmtree(folder)
    report("  the vendor's exporter", theirs)
    report("  npuflow is faster by (target: 20)", f"{theirs.wall_s / ours.wall_s:.1f} x")
