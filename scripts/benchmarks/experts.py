"""How often the cluster analysis tells a popular expert from a slow rank.

The jobs are simulated, so every figure is synthetic.
"""

import argparse
import random
from typing import Literal, NamedTuple

import polars as pl

from scripts.benchmarks.blame import analyse_tables, tables_by_rank
from scripts.benchmarks.measure import report
from stages.model.tables.cluster import JOBS, STRAGGLERS
from stages.model.tables.host import SETTINGS
from stages.simulate import Fault, Job, simulate

KINDS = ("popular_expert", "slow_kernels", "healthy")
_LEVELS: tuple[Literal[0, 1], ...] = (0, 1)
_SIZES = {"popular_expert": (0.2, 0.9), "slow_kernels": (0.1, 0.6)}


class Trial(NamedTuple):
    is_right: bool
    """Whether the verdict is the planted cause, and only the planted rank has a cause."""
    verdict: str
    error: float
    """Of the predicted gain, as a share of the fault's cost."""


def seeded_job(seed: int, kind: str) -> Job:
    """A job of 4 to 16 ranks with expert parallelism. Half are at level 0, which has no shapes."""
    draw = random.Random(seed)
    while True:
        tensor, pipeline, groups = (draw.choice((1, 1, 2)) for _ in range(3))
        experts = draw.choice((2, 4, 8))
        if 4 <= (ranks := tensor * pipeline * groups * experts) <= 16:
            break
    faults: tuple[Fault, ...] = ()
    if kind != "healthy":
        faults = (Fault(kind=kind, rank=draw.randrange(ranks), size=draw.uniform(*_SIZES[kind])),)
    return Job(
        tensor_parallel=tensor,
        pipeline_parallel=pipeline,
        data_parallel=groups * experts,
        expert_parallel=experts,
        steps=draw.randint(3, 5),
        level=draw.choice(_LEVELS),
        seed=seed,
        jitter=draw.uniform(0.005, 0.03),
        clock_skew_ns=draw.choice((10**6, 10**8, 10**10)),
        faults=faults,
    )


def run_trial(job: Job) -> Trial:
    answers = simulate(job)
    # A dump states the job's size, which a healthy verdict needs.
    stated = {
        SETTINGS: pl.DataFrame([("world_size", str(job.ranks))], SETTINGS.schema, orient="row")
    }
    tables = analyse_tables(
        {rank: {**own, **stated} for rank, own in tables_by_rank(answers).items()}
    )
    verdict, gain_ns = tables[JOBS].select("verdict", "gain_ns").row(0)
    blamed = dict(tables[STRAGGLERS].drop_nulls("cause").select("rank", "cause").rows())
    if not job.faults:
        return Trial(verdict == "healthy" and not blamed, verdict, 0)
    (planted,) = answers.faults
    kind = planted.fault.kind
    error = abs((gain_ns or 0) - planted.cost_ns) / max(planted.cost_ns, 1)
    return Trial(verdict == kind and blamed == {planted.fault.rank: kind}, verdict, error)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench experts", description=__doc__)
    parser.add_argument("--jobs", type=int, default=100, help="the kinds take turns")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS[:2])
    parser.add_argument("--seed", type=int, default=70000, help="of the first job")
    given = parser.parse_args(arguments)
    trials: dict[str, list[Trial]] = {}
    print("Synthetic jobs. The misses:")
    for seed in range(given.seed, given.seed + given.jobs):
        kind = given.kinds[seed % len(given.kinds)]
        trial = run_trial(seeded_job(seed, kind))
        trials.setdefault(kind, []).append(trial)
        if not trial.is_right:
            report(f"  seed {seed}, {kind}", f"verdict {trial.verdict}")
    for kind, own in trials.items():
        errors = sorted(one.error for one in own)
        gains = (
            f", gain within 10% {sum(error <= 0.1 for error in errors)}, "
            f"median error {errors[len(errors) // 2]:.1%}"
        )
        right = f"{len(own)} jobs: cause and rank right {sum(one.is_right for one in own)}"
        report(f"{kind} (synthetic)", right + gains * (kind != "healthy"))
