"""`npuflow timeline` for one step of two ranks, beside `analyze` of the whole simulated job."""

import argparse
import json
import subprocess
from pathlib import Path

from scripts.benchmarks.measure import NPUFLOW, measure, report, scratch_folder, size_bytes

_MOST_SHARE = 0.1


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench timeline", description=__doc__)
    parser.add_argument("--ranks", type=int, default=128, help="of the simulated job")
    parser.add_argument("--repeats", type=int, default=3, help="timelines; the median counts")
    options = parser.parse_args(arguments)

    with scratch_folder() as scratch:
        job, output, trace = (scratch / one for one in ("job", "out", "timeline.json"))
        simulate = ["simulate", "--ranks", str(options.ranks), "--fault", "slow_kernels:1"]
        subprocess.run([*NPUFLOW, *simulate, "-o", job], check=True, capture_output=True)
        analysis = measure([*NPUFLOW, "analyze", job, "-o", output])
        report(f"analyze, {options.ranks:,} ranks (synthetic)", analysis)
        report("  report.html", f"{size_bytes(output / 'report.html') / 1e6:.2f} MB")
        shares = []
        for choice in (["--ranks", "0,1", "--steps", "2"], ["--finding", "1"]):
            cost = measure([*NPUFLOW, "timeline", output, "-o", trace, *choice], options.repeats)
            _require_two_devices(trace)
            shares.append(cost.wall_s / analysis.wall_s)
            report(f"timeline {' '.join(choice)}", cost)
            report("  of the time of analyze", f"{shares[-1]:.1%}")
    if max(shares) >= _MOST_SHARE:
        raise SystemExit(f"A timeline should take under {_MOST_SHARE:.0%} of the time of analyze.")


def _require_two_devices(trace: Path) -> None:
    events = json.loads(trace.read_bytes())["traceEvents"]
    if (count := len({one["pid"] for one in events if one.get("cat") == "kernel"})) != 2:
        raise SystemExit(f"The timeline has the kernels of {count} devices, not of 2.")
