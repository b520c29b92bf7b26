"""Loading a large trace, against a bare `json.load` of it."""

import argparse
import sys
from pathlib import Path

from scripts.benchmarks._trace_files import FILE_NAMES, write_trace
from scripts.benchmarks.measure import NPUFLOW, Cost, measure, report, scratch_folder, size_bytes

_CONFIG = "version: 1\nstages: [load, parquet]\n"
_JSON_LOAD = "import json, os, sys; events = json.load(open(sys.argv[1])); os._exit(0)"
"""The baseline. It exits at once, so that its time does not include freeing the events."""


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench trace", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="of the large trace")
    parser.add_argument("--shape", choices=FILE_NAMES, action="append", help="default: both")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args(arguments)
    for shape in options.shape or FILE_NAMES:
        with scratch_folder() as scratch:
            _compare(scratch / FILE_NAMES[shape], shape, options.megabytes, options.repeats)


def _compare(trace: Path, shape: str, megabytes: int, repeats: int) -> None:
    write_trace(trace, shape, megabytes * 100_000)
    tenth = _load(trace, repeats)
    write_trace(trace, shape, megabytes * 1_000_000)
    whole = _load(trace, repeats)
    bare = measure([sys.executable, "-c", _JSON_LOAD, trace], repeats)
    report(f"{shape} trace", f"{size_bytes(trace) / 1e6:,.0f} MB")
    report("  json.load", bare)
    report("  npuflow, to Parquet", whole)
    report("  npuflow, a tenth of it", tenth)
    report("  times as fast as json.load (target: 2)", f"{bare.wall_s / whole.wall_s:.2f}")
    report("  peak GB (target at 1 GB: under 1.5)", f"{whole.peak_bytes / 1e9:.2f}")
    report("  cost of 10 times the input (limit: 12)", f"{whole.wall_s / tenth.wall_s:.1f}")


def _load(trace: Path, repeats: int) -> Cost:
    config, output = trace.with_name("load.yaml"), trace.with_name("out")
    config.write_text(_CONFIG)
    return measure([*NPUFLOW, "run", config, "-i", trace, "-o", output], repeats, clear=output)
