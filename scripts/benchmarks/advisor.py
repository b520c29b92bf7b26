"""`npuflow analyze`, report included, beside `msprof-analyze advisor all` on one large trace."""

import argparse
from pathlib import Path

import polars as pl

from scripts.benchmarks._repeat_step import repeat_step
from scripts.benchmarks._vendor import add_vendor_option, beside_vendor
from scripts.benchmarks.measure import NPUFLOW, Command, measure, report, scratch_folder, size_bytes


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench advisor", description=__doc__)
    parser.add_argument("profile", type=Path, help="a rank's torch_npu text export of one step")
    parser.add_argument("--megabytes", type=float, default=100, help="of the repeated trace")
    add_vendor_option(parser)
    parser.add_argument("--repeats", type=int, default=3, help="of npuflow; the median counts")
    options = parser.parse_args(arguments)

    with scratch_folder() as scratch:
        profile, output = scratch / "rank0_ascend_pt", scratch / "out"
        repeat_step(options.profile, profile, round(options.megabytes * 1e6))

        ours = measure([*NPUFLOW, "analyze", profile, "-o", output], options.repeats, clear=output)
        report("npuflow analyze", ours)
        rules = pl.read_parquet(output / "tables/findings/*.parquet")["rule"].unique()
        report("rules that fired", ", ".join(sorted(rules)))
        report("report.html", f"{size_bytes(output / 'report.html') / 1e6:.1f} MB")
        theirs: Command = ["advisor", "all", "-l", "en", "-d", profile]
        beside_vendor(options.vendor, theirs, scratch / "vendor", "*.html", ours)
