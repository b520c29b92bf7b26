"""Export and analysis of many small simulated ranks, side by side with an earlier release.

With --vendor and --export, also beside `msprof-analyze cluster` on copies of real ranks.
"""

import argparse
import shlex
import subprocess
from pathlib import Path

from scripts.benchmarks._vendor import add_vendor_option
from scripts.benchmarks.cluster import cluster_beside_vendor
from scripts.benchmarks.measure import NPUFLOW, Cost, measure, middle, report, scratch_folder


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench many_ranks", description=__doc__)
    parser.add_argument("earlier", type=shlex.split, help="the earlier release's npuflow command")
    parser.add_argument("--ranks", type=int, default=128, help="of the simulated job")
    parser.add_argument("--repeats", type=int, default=1, help="runs of each; the median counts")
    add_vendor_option(parser)
    parser.add_argument("--export", type=Path, help="a folder of ranks' torch_npu text exports")
    parser.add_argument("--vendor-ranks", type=int, default=64, help="how many copies to make")
    options = parser.parse_args(arguments)
    if bool(options.vendor) != bool(options.export):
        parser.error("--vendor and --export go together")

    with scratch_folder() as scratch:
        job, output = scratch / "job", scratch / "out"
        simulate = [*NPUFLOW, "simulate", "--ranks", str(options.ranks), "-o", str(job)]
        subprocess.run(simulate, check=True, capture_output=True)
        for verb in ("export", "analyze"):
            runs: dict[str, list[Cost]] = {"earlier": [], "this": []}
            for _ in range(options.repeats):
                for release, command in (("earlier", options.earlier), ("this", NPUFLOW)):
                    runs[release].append(measure([*command, verb, job, "-o", output], clear=output))
                    _require_every_rank(output, options.ranks, release)
            earlier, this = middle(runs["earlier"]), middle(runs["this"])
            report(f"{verb}, {options.ranks:,} ranks (synthetic)", this)
            report("  the earlier release", earlier)
            report("  faster by", f"{earlier.wall_s / this.wall_s:.2f} x")
            report("  and in CPU time by", f"{earlier.cpu_s / this.cpu_s:.2f} x")
    if options.vendor:
        cluster_beside_vendor(options.vendor, options.export, options.vendor_ranks)


def _require_every_rank(output: Path, ranks: int, release: str) -> None:
    if (written := len(list(output.glob("csv/*/op_summary.csv")))) != ranks:
        raise SystemExit(
            f"The {release} release wrote op_summary.csv for {written} of {ranks} ranks."
        )
