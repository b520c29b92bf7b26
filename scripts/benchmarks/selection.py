"""One step of a rank, and a time window as long, against the whole, for `export` and `analyze`."""

import argparse
from pathlib import Path

import polars as pl

from scripts.benchmarks.measure import (
    NPUFLOW,
    Cost,
    measure,
    middle,
    report,
    scratch_folder,
    size_bytes,
)

_TASKS_PER_MICROBATCH = 1034
"""Of the simulated model of 32 layers."""


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench selection", description=__doc__)
    parser.add_argument(
        "profile", type=Path, nargs="?", help="with marked steps; default: simulated"
    )
    parser.add_argument("--tasks", type=int, default=600_000, help="of the simulated 12 steps")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    options = parser.parse_args(arguments)
    with scratch_folder() as scratch:
        profile = options.profile or _simulate(scratch / "job", options.tasks)
        output = scratch / "out"
        _run("export", profile, output)  # so that every timed run finds it in the page cache
        kernels = pl.read_parquet(output / "tables" / "kernels", columns=["step", "start_ns"])
        steps = kernels["step"].drop_nulls().unique().sort()
        if steps.is_empty():
            raise SystemExit(f"{profile}: marks no steps. Give a profile that does.")
        step = steps[len(steps) // 2]
        starts = kernels.filter(step=step)["start_ns"].sort()
        report("input", options.profile or f"synthetic, about {options.tasks:,} tasks")
        report("  size", f"{size_bytes(profile) / 1e6:,.0f} MB, {len(kernels):,} kernels")
        choices = {
            f"step {step}, one of {len(steps)}": f"select.steps={step}",
            "the time of that step": f"select.time_ns=[{starts[0]}, {starts[-1] + 1}]",
        }
        for command in ("export", "analyze"):
            _against_whole(command, profile, output, choices, options.repeats)


def _simulate(folder: Path, tasks: int) -> Path:
    microbatches = max(round(tasks / 12 / _TASKS_PER_MICROBATCH), 1)
    size = ["--steps", "12", "--set", "layers=32", "--set", f"microbatches={microbatches}"]
    measure([*NPUFLOW, "simulate", "-o", folder, "--ranks", "1", *size])
    return next(folder.glob("*_ascend_pt"))


def _run(command: str, profile: Path, output: Path, choice: str = "select.steps=null") -> Cost:
    return measure([*NPUFLOW, command, profile, "-o", output, "--set", choice], clear=output)


def _against_whole(
    command: str, profile: Path, output: Path, choices: dict[str, str], repeats: int
) -> None:
    # In turns, so that a busy spell of the machine slows all alike.
    turns = [
        [
            _run(command, profile, output),
            *(_run(command, profile, output, one) for one in choices.values()),
        ]
        for _ in range(repeats)
    ]
    whole, *parts = map(middle, zip(*turns, strict=True))
    report(f"npuflow {command}", whole)
    for label, part in zip(choices, parts, strict=True):
        report(f"  {label}", part)
        shares = f"{part.wall_s / whole.wall_s:.2f}, {part.cpu_s / whole.cpu_s:.2f} of its CPU time"
        report("    of the whole (limit for 1 of 12: 0.5)", shares)
