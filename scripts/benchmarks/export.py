"""The whole `export` command on one raw dump, against polars rewriting the op summary."""

import argparse
import json
import shlex
import sys
from pathlib import Path
from statistics import median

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

_YARDSTICK = """
import sys, time, polars as pl
start = time.perf_counter()
pl.read_csv(sys.argv[1], infer_schema_length=10000).write_csv(sys.argv[2])
print(time.perf_counter() - start)
"""
"""The baseline: polars rewrites the op summary. Start-up and imports are not timed."""

_IMPORTS = "import polars, dask, pyarrow, pydantic"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench export", description=__doc__)
    parser.add_argument("dump", type=Path, nargs="?", help="of one rank; default: a simulated one")
    parser.add_argument("--tenth", type=Path, help="the same dump with a tenth of the tasks")
    parser.add_argument("--tasks", type=int, default=1_000_000, help="of the simulated dump")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    parser.add_argument(
        "--vendor",
        help="the vendor's exporter, to which the path of a copy of the dump is added, "
        "such as 'python msprof.py export summary -dir'",
    )
    options = parser.parse_args(arguments)
    with scratch_folder() as scratch:
        dump, tenth = options.dump, options.tenth
        if dump is None:
            dump = simulate_dump(scratch / "whole", options.tasks)
            tenth = simulate_dump(scratch / "tenth", options.tasks // 10)
        report("input", options.dump or f"synthetic, about {options.tasks:,} tasks")
        export = _against_yardstick(dump, tenth, scratch, options.repeats)
        _start_up(scratch, 2 * options.repeats + 1)
        if options.vendor:
            _beside_vendor(shlex.split(options.vendor), dump, scratch / "copy", export)


def _run(command: str, dump: Path, output: Path) -> Cost:
    line: list[str | Path] = [*NPUFLOW, command, dump, "-o", output, "--set", "prefer=raw"]
    return measure(line, clear=output)


def _against_yardstick(dump: Path, tenth: Path | None, scratch: Path, repeats: int) -> Cost:
    output, copy = scratch / "out", scratch / "yardstick.csv"
    _run("export", dump, output)  # so that every timed run finds the dump in the page cache
    profiles = json.loads((output / "manifest.json").read_bytes())["profiles"]
    if len(profiles) != 1:
        raise SystemExit(f"{dump}: has {len(profiles)} profiles. Give the dump of one rank.")
    summary = output / "csv" / profiles[0]["id"] / "op_summary.csv"
    exports, yardsticks, analyses, tenths = [], [], [], []
    for _ in range(repeats):  # in turns, so that a busy spell of the machine slows all alike
        tenths += [_run("export", tenth, output)] if tenth else []
        analyses.append(_run("analyze", dump, output))
        exports.append(_run("export", dump, output))
        copy.unlink(missing_ok=True)
        yardsticks.append(float(measure([sys.executable, "-c", _YARDSTICK, summary, copy]).stdout))
    export = middle(exports)
    raw_bytes = sum(map(size_bytes, dump.rglob("*.slice_*")))
    report("  raw size", f"{raw_bytes / 1e6:,.0f} MB, {profiles[0]['rows']['kernels']:,} kernels")
    report("yardstick", f"{median(yardsticks):.2f} s")
    report("npuflow export", export)
    report("  in yardsticks (target: 3)", f"{export.wall_s / median(yardsticks):.2f}")
    report("  memory in raw sizes (limit: 2)", f"{export.peak_bytes / raw_bytes:.2f}")
    report("  cores busy", f"{export.cpu_s / export.wall_s:.2f}")
    for line in (output / "timings.txt").read_text().splitlines():
        stage, _, figures = line.partition(": count ")
        if figures:
            report(f"    {stage}", figures.split(", ")[1])
    report("npuflow analyze", analyze := middle(analyses))
    report("  in exports (limit: 2)", f"{analyze.wall_s / export.wall_s:.2f}")
    if tenths:
        report("npuflow export of a tenth", small := middle(tenths))
        report("  cost of 10 times that (limit: 12)", f"{export.wall_s / small.wall_s:.1f}")
    return export


def _start_up(scratch: Path, repeats: int) -> None:
    dump, python = simulate_dump(scratch / "tiny", 100), [sys.executable, "-c", _IMPORTS]
    turns = [(_run("export", dump, scratch / "out"), measure(python)) for _ in range(repeats)]
    tiny, imports = map(middle, zip(*turns, strict=True))
    report("npuflow export of a tiny dump", tiny)
    report(_IMPORTS, imports)
    report("  tiny export in imports (limit: 2)", f"{tiny.wall_s / imports.wall_s:.2f}")


def _beside_vendor(command: list[str], dump: Path, copy: Path, ours: Cost) -> None:
    theirs = measure([*command, copy_for_vendor(dump, copy)])
    # It exits with 0 when it fails.
    if not any(copy.rglob("op_summary*.csv")):
        raise SystemExit(f"{command} wrote no op summary:\n{theirs.stdout[-2000:]}")
    report("the vendor's exporter", theirs)
    report("  npuflow is faster by", f"{theirs.wall_s / ours.wall_s:.1f} x")
