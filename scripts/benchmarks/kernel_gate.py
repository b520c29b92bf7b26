"""How often `compare --gate kernels --fail-over 5%` fails, with and without a slowdown, and how
often the interval of a ratio holds the true one.

Simulated runs have correlated calls, a warm-up and outliers. Each real profile that is given is
cut in two, and its later half stands for a repeat of its earlier half.
"""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.config.loading import load_config
from pipeline.execute.in_memory import compute
from pipeline.table import identify
from scripts.benchmarks.measure import report
from stages.compare.calls.kernel_times import kernel_times
from stages.compare.calls.ratios import ratios
from stages.compare.calls.series import call_series
from stages.compare.kernel_gate import KernelGate
from stages.compare.noise_verdict import CONFIDENCE
from stages.model.tables.device import KERNELS
from stages.model.tables.leaderboard import COMPARED_CALLS
from stages.model.tables.structure import STEP_LABELS
from stages.sources.find import find_profiles

HIGHEST_RATIO = 1.05
SLOWDOWNS = (1.0, 1.1, 1.21)

Side = Sequence[pl.DataFrame]
"""The kernels of each of its runs."""


@dataclass(frozen=True)
class Workload:
    calls: int = 700
    kernels: int = 1
    noise: float = 0.05
    """The deviation of a call, as a share."""
    correlation: float = 0.5
    """Between a call and the next."""
    runs: int = 1
    run_noise: float = 0
    """The deviation of a whole run, which no call within it shows."""

    def side(self, random: np.random.Generator) -> Side:
        return [self._run(random) for _ in range(self.runs)]

    def _run(self, random: np.random.Generator) -> pl.DataFrame:
        drift = random.normal(size=(self.calls, self.kernels))
        for call in range(1, self.calls):
            fresh = np.sqrt(1 - self.correlation**2) * drift[call]
            drift[call] = self.correlation * drift[call - 1] + fresh
        time_ns = 10_000 * np.exp(self.noise * drift + random.normal(0, self.run_noise))
        time_ns[random.random(time_ns.shape) < 0.01] *= 3
        time_ns[:2] *= 4
        rows = pl.DataFrame(
            {
                "name": np.tile(np.arange(self.kernels), self.calls).astype(str),
                "duration_ns": (time_ns.ravel() / 20).round() * 20,
            }
        )
        rows = rows.with_row_index("kernel_id")
        fixed = {"device": pl.lit(0), "role": pl.lit("compute"), "input_shapes": pl.lit("1024")}
        return KERNELS.conform(rows.with_columns(**fixed))


WORKLOADS = {
    "700 calls": Workload(),
    "700 calls, correlation 0.95": Workload(correlation=0.95),
    "700 calls, 20% noise": Workload(noise=0.2),
    "30 calls": Workload(calls=30),
    "5 calls": Workload(calls=5),
    "one of 20 kernels, 100 calls each": Workload(calls=100, kernels=20),
    "runs that differ by 2%, one a side": Workload(run_noise=0.02),
    "runs that differ by 2%, five a side": Workload(calls=100, runs=5, run_noise=0.02),
}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench kernel_gate", description=__doc__)
    parser.add_argument("profiles", nargs="*", type=Path, help="of loops over one kernel")
    parser.add_argument("--trials", type=int, default=100, help="of each simulated workload")
    options = parser.parse_args(arguments)
    for name, workload in WORKLOADS.items() if options.trials else ():
        report(name, _text(*rates(simulated(workload, options.trials))))
    if options.profiles:
        pairs = halves(options.profiles)
        report(f"halves of {len(pairs)} real profiles", _text(*rates(pairs)))


def simulated(workload: Workload, trials: int) -> list[tuple[Side, Side]]:
    random = np.random.default_rng(0)
    return [(workload.side(random), workload.side(random)) for _ in range(trials)]


def halves(paths: Sequence[Path]) -> list[tuple[Side, Side]]:
    config = load_config({"stages": ["wait_time"]}, input=paths)
    kernels = compute(config, find_profiles, [KERNELS]).tables[KERNELS]
    runs = (KERNELS.conform(own) for own in kernels.partition_by("profile"))
    return [([own[: own.height // 2]], [own[own.height // 2 :]]) for own in runs]


def rates(pairs: Iterable[tuple[Side, Side]]) -> tuple[list[float], float | None]:
    """The share of pairs that fail the gate for each of `SLOWDOWNS`, by which the other side's
    first kernel is slowed; and the share of known intervals that hold 1 where it is not."""
    failures, verdicts = [], []
    for base, other in pairs:
        gates = _gates(base, [[_slowed(run, factor) for run in other] for factor in SLOWDOWNS])
        failures.append([gate.fails for gate in gates])
        verdicts += gates[0].ratios.kernels["verdict"].to_list()
    tested = [one == "noise" for one in verdicts if one != "untested"]
    return np.mean(failures, axis=0).tolist(), float(np.mean(tested)) if tested else None


def _slowed(kernels: pl.DataFrame, factor: float) -> pl.DataFrame:
    name, duration = pl.col("name"), pl.col("duration_ns")
    slowed = (duration * factor).round().cast(pl.Int64)
    return kernels.with_columns(pl.when(name == name.first()).then(slowed).otherwise(duration))


def _gates(base: Side, others: Sequence[Side]) -> list[KernelGate]:
    parts, side_of = [], {}
    for side, runs in enumerate([base, *others]):
        for run, kernels in enumerate(runs):
            side_of[profile := f"{side}/{run}"] = str(side)
            given = {KERNELS: kernels, STEP_LABELS: STEP_LABELS.empty()}
            made = call_series(given, COMPARED_CALLS, CONFIDENCE)
            parts.append(
                {t: identify(rows, profile, None, None, False) for t, rows in made.items()}
            )
    scans = {table: pl.concat(part[table] for part in parts).lazy() for table in COMPARED_CALLS}
    times = kernel_times(scans, COMPARED_CALLS, side_of, CONFIDENCE)
    base_times = times.pop("0")
    return [KernelGate(ratios(own, base_times), HIGHEST_RATIO) for own in times.values()]


def _text(failures: Sequence[float], coverage: float | None) -> str:
    shares = zip(SLOWDOWNS, failures, strict=True)
    listed = ", ".join(f"{share:.0%} at {factor - 1:+.0%}" for factor, share in shares)
    held = "no interval" if coverage is None else f"{coverage:.1%} of intervals hold the truth"
    return f"fails {listed}; {held}"
