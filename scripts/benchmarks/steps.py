"""How often inferred step boundaries are exact. The jobs are simulated, so this is synthetic."""

import argparse
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pipeline.context import Context
from pipeline.profile import Profile
from scripts.benchmarks.measure import report
from stages.analyze.structure.find_steps import FIND_STEPS
from stages.analyze.structure.structure_options import StructureOptions
from stages.model.tables.device import KERNELS
from stages.model.tables.structure import STEP_LABELS
from stages.simulate import Job, simulate
from stages.simulate.serving import ServingJob, serve

_KINDS = ("serving", "training")


@dataclass
class Score:
    boundaries: int
    exact: int
    false: int
    """Boundaries that were inferred where there is none."""
    phases: int
    right_phases: int


def serving_job(seed: int) -> ServingJob:
    rng = random.Random(seed)
    return ServingJob(
        tensor_parallel=rng.choice([1, 2, 4]),
        steps=rng.randint(8, 60),
        layers=rng.choice([2, 4, 8, 24]),
        max_requests=rng.choice([1, 4, 16, 64]),
        arrivals=rng.choice([0.05, 0.2, 0.5, 2]),
        chunk_tokens=rng.choice([0, 512, 2048]),
        decode=rng.choice(["eager", "graph"]),
        attention=rng.choice(["split", "fused"]),
        overlap=rng.random() < 0.5,
        cut=rng.random() < 0.5,
        seed=seed,
    )


def training_job(seed: int) -> Job:
    rng = random.Random(seed)
    return Job(
        tensor_parallel=rng.choice([1, 2]),
        pipeline_parallel=rng.choice([1, 1, 3]),
        data_parallel=rng.choice([1, 2]),
        steps=rng.randint(2, 6),
        layers=rng.choice([1, 2, 6]),
        microbatches=rng.choice([1, 2, 4]),
        seed=seed,
    )


def score(truth: pl.DataFrame) -> Score:
    """Infer the steps of one rank's kernels, whose `step` is the true one."""
    tables = {table: table.empty() for table in FIND_STEPS.needs}  # type: ignore[union-attr]
    tables[KERNELS] = KERNELS.conform(truth.drop("step"))
    found = FIND_STEPS.function(tables, StructureOptions(), Context(Profile(Path(), "", Path())))
    assert found is not None
    rows = (
        found[KERNELS]
        .select("step")
        .join(found[STEP_LABELS], "step", "left", maintain_order="left")
    )
    real, inferred = (one["step"].ne_missing(one["step"].shift())[1:] for one in (truth, rows))
    has_phase = real & ("phase" in truth)
    is_right = rows["phase"].cast(pl.String).eq_missing(truth.get_column("phase", default=None))[1:]
    return Score(
        int(real.sum()),
        int((real & inferred).sum()),
        int((~real & inferred).sum()),
        int(has_phase.sum()),
        int((has_phase & is_right).sum()),
    )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench steps", description=__doc__)
    parser.add_argument("--jobs", type=int, default=100, help="of serving, and of training")
    parser.add_argument("--seed", type=int, default=0, help="of the first job")
    parser.add_argument("--kinds", nargs="+", choices=_KINDS, default=_KINDS)
    options = parser.parse_args(arguments)
    for kind in options.kinds:
        totals = Counter[str]()
        for seed in range(options.seed, options.seed + options.jobs):
            job = serving_job(seed) if kind == "serving" else training_job(seed)
            if isinstance(job, ServingJob):
                ranks = serve(job)
            else:
                ranks = simulate(job).tables[KERNELS].partition_by("rank")
            own = sum((Counter(vars(score(one))) for one in ranks), Counter[str]())
            if (
                own["exact"] < own["boundaries"]
                or own["false"]
                or own["right_phases"] < own["phases"]
            ):
                print(
                    f"  {own['exact']} of {own['boundaries']}, {own['false']} false, "
                    f"{own['phases'] - own['right_phases']} wrong phases: {job}"
                )
            totals += own
        report(f"{kind}: exact boundaries (synthetic)", _share(totals, "exact", "boundaries"))
        report(f"{kind}: false boundaries (synthetic)", f"{totals['false']:,}")
        if totals["phases"]:
            report(f"{kind}: right phases (synthetic)", _share(totals, "right_phases", "phases"))


def _share(totals: Counter[str], part: str, whole: str) -> str:
    return f"{totals[part]:,} of {totals[whole]:,} ({totals[part] / totals[whole]:.2%})"
