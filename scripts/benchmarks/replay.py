"""How near the gains of `replay_gains` are to those of the job simulated with each change.

The jobs are simulated, so every figure is synthetic.
"""

import argparse
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.config.loading import load_config
from pipeline.execute.in_memory import compute
from scripts.benchmarks.measure import report, scratch_folder
from stages.model.tables.critical_path import REPLAY_GAINS
from stages.simulate import Fault, Job, write_job
from stages.simulate.job_events import build_job_events
from stages.simulate.ops import Kind, Op
from stages.simulate.program import Program
from stages.sources.find import find_profiles

FAULTS = (
    *(None, "slow_dispatch", "stream_sync", "slow_dataloader"),
    *("stalled_host", "slow_kernels", "op_compilation"),
)
TOLERANCE = 0.1
_SMALL_SHARE = 0.01
"""The error of a gain under this share of the step is measured against that share."""


@dataclass(frozen=True)
class Prediction:
    change: str
    predicted_ns: int
    simulated_ns: float
    step_ns: float

    @property
    def is_small(self) -> bool:
        return self.simulated_ns < _SMALL_SHARE * self.step_ns

    @property
    def error(self) -> float:
        scale = max(self.simulated_ns, _SMALL_SHARE * self.step_ns)
        return abs(self.predicted_ns - self.simulated_ns) / scale


def seeded_job(seed: int) -> Job:
    """A job of up to 8 ranks. Seeds take turns through `FAULTS`."""
    draw, kind = random.Random(seed), FAULTS[seed % len(FAULTS)]
    tensor, pipeline, data = (draw.choice((1, 2)) for _ in range(3))
    return Job(
        tensor_parallel=tensor,
        pipeline_parallel=pipeline,
        data_parallel=data,
        expert_parallel=draw.choice((1, 1, data)),
        steps=5,
        microbatches=2 * pipeline,
        level=draw.choice((0, 1, 1)),
        seed=seed,
        ranks_per_host=2,
        clock_skew_ns=draw.choice((10**6, 10**9)),
        faults=(Fault(kind=kind),) if kind else (),
    )


def predictions(job: Job, folder: Path) -> list[Prediction]:
    """Write the job to `folder`, analyse it, and simulate it again with each change."""
    program = write_job(job, folder).job_events.program
    config = load_config({"stages": ["op_tree", "critical_path"]}, input=folder)
    gains = compute(config, find_profiles, [REPLAY_GAINS]).tables[REPLAY_GAINS]
    step_ns = _step_ns(program, lambda op: op)
    found = []
    for name, op_type, gain_ns in gains["change", "op_type", "gain_ns"].rows():
        change = partial(_changed, name, op_type)
        simulated_ns = step_ns - _step_ns(program, change)
        found.append(Prediction(op_type or name, gain_ns, simulated_ns, step_ns))
    return found


def _changed(change: str, op_type: str | None, op: Op) -> Op:
    if change == "free_host":
        return replace(op, python_ns=0, call_ns=0)
    if change == "free_kernels":
        return replace(op, device_ns=0) if op.kind == Kind.KERNEL and not op.exchanges else op
    return replace(op, device_ns=op.device_ns // 2) if op.op_type == op_type else op


def _step_ns(program: Program, change: Callable[[Op], Op]) -> float:
    changed = replace(program, ops=[change(op) for op in program.ops])
    return float(np.diff(build_job_events(changed).bounds).mean())


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench replay", description=__doc__)
    parser.add_argument("--jobs", type=int, default=28)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args(arguments)
    every = []
    for seed in range(options.first_seed, options.first_seed + options.jobs):
        job = seeded_job(seed)
        with scratch_folder() as scratch:
            every += (found := predictions(job, scratch))
        for one in (one for one in found if one.error > TOLERANCE):
            fault = job.faults[0].kind if job.faults else "healthy"
            report(
                f"missed: seed {seed}, {fault}, level {job.level}, {one.change}",
                f"{one.predicted_ns / 1e6:.2f} ms for {one.simulated_ns / 1e6:.2f} ms, "
                f"in a step of {one.step_ns / 1e6:.0f} ms",
            )
    for label, is_small in (("1% of the step or more", False), ("less, against that 1%", True)):
        if errors := [one.error for one in every if one.is_small == is_small]:
            report(
                f"gains of {label} (synthetic)",
                f"{sum(error <= TOLERANCE for error in errors)} of {len(errors)} within "
                f"{TOLERANCE:.0%}; median error {np.median(errors):.1%}, worst {max(errors):.1%}",
            )
