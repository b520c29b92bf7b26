"""What inferring steps adds to `npuflow analyze` of one raw dump that marks none."""

import argparse
import json
from pathlib import Path

from scripts.benchmarks._raw_dumps import simulate_dump
from scripts.benchmarks.measure import NPUFLOW, Cost, measure, middle, report, scratch_folder


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench inference", description=__doc__)
    parser.add_argument("dump", type=Path, nargs="?", help="of one rank; default: a simulated one")
    parser.add_argument("--tasks", type=int, default=1_000_000, help="of the simulated dump")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    options = parser.parse_args(arguments)
    with scratch_folder() as scratch:
        dump = options.dump or simulate_dump(scratch / "dump", options.tasks)
        output = scratch / "out"
        report("input", options.dump or f"synthetic, about {options.tasks:,} tasks")

        def analyze(infer: bool) -> Cost:
            settings = ["--set", "prefer=raw", "--set", f"stages.structure.infer_steps={infer}"]
            return measure([*NPUFLOW, "analyze", dump, "-o", output, *settings], clear=output)

        analyze(False)  # so that every timed run finds the dump in the page cache
        turns = [(analyze(False), analyze(True)) for _ in range(options.repeats)]
        (profile,) = json.loads((output / "manifest.json").read_bytes())["profiles"]
        if not any(one["kind"] == "inferred_steps" for one in profile["problems"]):
            raise SystemExit(f"{dump}: no steps were inferred, so there is nothing to time.")
        off, on = map(middle, zip(*turns, strict=True))
        report("inferred steps", f"{profile['rows']['steps']:,}")
        report("npuflow analyze, inference off", off)
        report("npuflow analyze", on)
        report("  inference adds (limit: 15%)", f"{on.wall_s / off.wall_s - 1:+.1%}")
        report("  in CPU time", f"{on.cpu_s / off.cpu_s - 1:+.1%}")
