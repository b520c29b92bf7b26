"""The raw dumps that several benchmarks run on."""

import shutil
from pathlib import Path

from scripts.benchmarks.measure import NPUFLOW, measure


def simulate_dump(folder: Path, tasks: int) -> Path:
    size = ["--ranks", "1", "--tasks", str(tasks), "--set", "framework=false"]
    measure([*NPUFLOW, "simulate", "-o", folder, *size])
    return next(folder.glob("*/PROF_*"))


def copy_for_vendor(dump: Path, folder: Path) -> Path:
    """The vendor's exporter writes into the dump, and reuses what is there. Returns the copy."""
    earlier = shutil.ignore_patterns("sqlite", "mindstudio_profiler_*", "msprof_*", "*.complete")
    shutil.copytree(dump, folder / dump.name, ignore=earlier)
    return next(folder.rglob("host")).parent
