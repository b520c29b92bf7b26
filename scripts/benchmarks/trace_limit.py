"""The analysis of a large trace under a memory limit."""

import argparse
from pathlib import Path

from scripts.benchmarks._trace_files import FILE_NAMES, write_trace
from scripts.benchmarks.measure import NPUFLOW, measure, report, scratch_folder, size_bytes


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench trace_limit", description=__doc__)
    parser.add_argument("shape", choices=FILE_NAMES)
    parser.add_argument("trace", type=Path, nargs="?", help="default: a synthetic one")
    parser.add_argument("--megabytes", type=int, default=4000, help="of the synthetic trace")
    parser.add_argument("--limit", default="2GiB")
    options = parser.parse_args(arguments)
    with scratch_folder() as scratch:
        if (trace := options.trace) is None:
            trace = scratch / FILE_NAMES[options.shape]
            write_trace(trace, options.shape, options.megabytes * 10**6)
        report(f"{options.shape} trace", f"{size_bytes(trace) / 1e6:,.0f} MB")
        # On threads, so that the one process that is measured is all that there is.
        settings = ["executor.kind=threads", f"executor.memory_limit={options.limit}"]
        flags = [word for setting in settings for word in ("--set", setting)]
        cost = measure([*NPUFLOW, "analyze", trace, "-o", scratch / "out", *flags])
    report(f"analyze within {options.limit}", cost)
    report("  peak GiB (target for 4 GB: 2)", f"{cost.peak_bytes / 2**30:.2f}")
