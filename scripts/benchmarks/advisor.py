"""`npuflow analyze`, report included, beside `msprof-analyze advisor all` on one large trace."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

import polars as pl

from scripts.benchmarks._repeat_step import repeat_step
from scripts.benchmarks.measure import NPUFLOW, Cost, measure, report, size_bytes


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench advisor", description=__doc__)
    parser.add_argument("profile", type=Path, help="a rank's torch_npu text export of one step")
    parser.add_argument("--megabytes", type=float, default=100, help="of the repeated trace")
    parser.add_argument("--vendor", help="the msprof-analyze command, in its own environment")
    parser.add_argument("--repeats", type=int, default=3, help="of npuflow; the median counts")
    options = parser.parse_args(arguments)
    vendor = options.vendor and shutil.which(options.vendor)
    if options.vendor and not vendor:
        parser.error(f"--vendor: {options.vendor} is not a command")

    with tempfile.TemporaryDirectory(prefix="npuflow-bench-") as name:
        scratch = Path(name)
        profile, output = scratch / "rank0_ascend_pt", scratch / "out"
        steps = repeat_step(options.profile, profile, round(options.megabytes * 1e6))
        (trace,) = profile.rglob("trace_view.json")
        report("input", f"{steps} steps, a trace of {size_bytes(trace) / 1e6:,.0f} MB")

        ours = measure([*NPUFLOW, "analyze", profile, "-o", output], options.repeats, clear=output)
        report("npuflow analyze", ours)
        rules = pl.read_parquet(output / "tables/findings/*.parquet")["rule"].unique()
        report("rules that fired", ", ".join(sorted(rules)))
        report("report.html", f"{size_bytes(output / 'report.html') / 1e6:.1f} MB")
        if vendor:
            _beside(Path(vendor).absolute(), profile, scratch / "vendor", ours)
        else:
            report("msprof-analyze", "not run: name it with --vendor")


def _beside(command: Path, profile: Path, folder: Path, ours: Cost) -> None:
    # It writes into its working directory, whatever -o says.
    folder.mkdir(mode=0o700)
    theirs = measure(
        [command, "advisor", "all", "-l", "en", "-d", profile, "-o", folder], cwd=folder
    )
    # It exits with 0 when it fails, and a failure is quick.
    if not any(folder.rglob("*.html")):
        raise SystemExit(f"{command} wrote no report:\n{theirs.stdout[-2000:]}")
    report(f"msprof-analyze {_version(command)} advisor all", theirs)
    report("npuflow is faster by", f"{theirs.wall_s / ours.wall_s:.1f} x")
    report("and in CPU time by", f"{theirs.cpu_s / ours.cpu_s:.1f} x")


def _version(command: Path) -> str:
    """From its package's metadata. Its --version prints details of the machine that built it."""
    python = command.resolve().with_name("python")
    if not python.exists():
        return "(version unknown)"
    code = "from importlib.metadata import version; print(version('msprof-analyze'))"
    asked = subprocess.run([python, "-c", code], capture_output=True, text=True, check=False)
    return asked.stdout.strip() or "(version unknown)"
