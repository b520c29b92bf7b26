"""Times msprof-analyze, from its own environment, beside npuflow."""

import argparse
import shutil
import subprocess
from pathlib import Path

from scripts.benchmarks.measure import Command, Cost, measure, report


def add_vendor_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--vendor", type=_command, help="the msprof-analyze command")


def _command(name: str) -> Path:
    if not (found := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"{name} is not a command")
    return Path(found).absolute()


def beside_vendor(
    command: Path | None, arguments: Command, folder: Path, product: str, ours: Cost
) -> None:
    if command is None:
        report("msprof-analyze", "not run: name it with --vendor")
        return
    theirs = run_vendor(command, arguments, folder, product)
    report(f"msprof-analyze {_version(command)} {arguments[0]}", theirs)
    report("npuflow is faster by", f"{theirs.wall_s / ours.wall_s:.1f} x")
    report("and in CPU time by", f"{theirs.cpu_s / ours.cpu_s:.1f} x")


def run_vendor(command: Path, arguments: Command, folder: Path, product: str) -> Cost:
    """Run it once with `-o folder`, where it must leave a file that matches `product`."""
    folder.mkdir(mode=0o700)
    # It writes into its working directory too, whatever -o says.
    theirs = measure([command, *arguments, "-o", folder], cwd=folder)
    # It exits with 0 when it fails, and a failure is quick.
    if not any(folder.rglob(product)):
        raise SystemExit(f"{command} wrote no {product}:\n{theirs.stdout[-2000:]}")
    return theirs


def _version(command: Path) -> str:
    """From its package's metadata. Its --version prints details of the machine that built it."""
    python = command.resolve().with_name("python")
    if not python.exists():
        return "(version unknown)"
    code = "from importlib.metadata import version; print(version('msprof-analyze'))"
    asked = subprocess.run([python, "-c", code], capture_output=True, text=True, check=False)
    return asked.stdout.strip() or "(version unknown)"
