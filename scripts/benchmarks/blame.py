"""How often the cluster analysis names a planted fault, and how well it predicts the gain.

The jobs are simulated, so every figure is synthetic.
"""

import argparse
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pipeline.config.loading import load_config
from pipeline.context import Context, RunContext
from pipeline.execute.in_memory import compute
from pipeline.profile import Profile
from pipeline.stage import Options
from pipeline.table import Table, Tables, identify
from scripts.benchmarks.measure import report, scratch_folder
from stages.analyze.communication import COMMUNICATION
from stages.analyze.structure.find_collectives import FIND_COLLECTIVES
from stages.cluster.analyse_jobs import GIVES
from stages.cluster.cluster_options import ClusterOptions
from stages.cluster.cluster_stage import CLUSTER
from stages.cluster.segments_stage import SEGMENTS_STAGE, settle_account
from stages.model.tables.account import SEGMENTS
from stages.model.tables.cluster import JOBS, STRAGGLERS, WHAT_IF
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.device import KERNELS
from stages.simulate import Answers, Fault, Job, simulate, write_job
from stages.sources.find import find_profiles

RANK_FAULTS = ("slow_kernels", "stalled_host", "slow_link")
KINDS = (*RANK_FAULTS, "overloaded_stage", "uneven_work", "healthy")
_SIZES = {"slow_link": (4.0, 20.0)}
_FIXES = {"overloaded_stage": "stage", "uneven_work": "late_ranks"}
_GAIN_TOLERANCE = 0.1
_HARMLESS_SHARE = 0.01
"""A fault that costs less of the step makes no straggler."""


@dataclass(frozen=True)
class Trial:
    job: Job
    kind: str
    is_first: bool
    """Whether the first row of `stragglers` is a planted rank."""
    is_named: bool
    """Whether the verdict is right, and the stragglers are exactly the ranks at fault."""
    gain_ns: int
    cost_ns: int
    step_ns: int

    @property
    def error(self) -> float:
        return abs(self.gain_ns - self.cost_ns) / max(abs(self.cost_ns), 1)


def seeded_job(seed: int, kind: str, most_ranks: int = 64) -> Job:
    """A random shape of 8 ranks or more, in which a fault of this kind can be told from others."""
    draw = random.Random(seed)
    while True:
        tensor, pipeline = draw.choice((1, 2, 4, 8)), draw.choice((1, 2, 4))
        data = draw.choice((1, 2, 3, 4, 8))
        possible = {"overloaded_stage": pipeline > 1, "uneven_work": data > 1}.get(kind, True)
        if possible and 8 <= tensor * pipeline * data <= most_ranks:
            break
    size = draw.uniform(*_SIZES.get(kind, (0.2, 1.0)))
    rank = draw.randrange(tensor * pipeline * data) if kind in RANK_FAULTS else None
    stage = draw.randrange(pipeline) if kind == "overloaded_stage" else None
    return Job(
        tensor_parallel=tensor,
        pipeline_parallel=pipeline,
        data_parallel=data,
        steps=draw.randint(3, 6),
        microbatches=max(2, pipeline * draw.choice((1, 2))),
        seed=seed,
        jitter=draw.uniform(0.005, 0.03),
        clock_skew_ns=draw.choice((10**6, 10**8, 10**10)),
        faults=() if kind == "healthy" else (Fault(kind=kind, rank=rank, stage=stage, size=size),),
    )


def analyse_tables(ranks: dict[int, Tables], context: RunContext | None = None) -> Tables:
    """The account and the cluster tables from the tables of ranks with one device each.

    No files are written. A table that is left out is empty.
    """
    parts: dict[Table, list[pl.DataFrame]] = {}
    own_stages = [one for one in (COMMUNICATION, *SEGMENTS_STAGE, *CLUSTER) if one.scope != "run"]
    for rank, given in ranks.items():
        tables, path = dict(given), Path(f"rank{rank}")
        own = Context(Profile(path, "raw", path, rank=rank), device=_device_of(given))
        for stage in (FIND_COLLECTIVES, *own_stages):
            assert not callable(stage.needs)
            needed = {table: tables.get(table, table.empty()) for table in stage.needs}
            for table, rows in (stage.function(needed, stage.options(), own) or {}).items():
                tables[table] = rows
                stored = identify(table.settled(rows), path.name, rank, None, False)
                parts.setdefault(table, []).append(stored)
    scans = {table: pl.concat(rows).lazy() for table, rows in parts.items()}
    context = context or RunContext()
    account = dict(settle_account(scans, Options(), context))
    account[SEGMENTS] = pl.concat([*parts[SEGMENTS], account[SEGMENTS]])
    scans |= {table: rows.lazy() for table, rows in account.items()}
    return {**account, **(CLUSTER[-1].function(scans, ClusterOptions(), context) or {})}


def _device_of(tables: Tables) -> int:
    (device,) = {*tables[KERNELS]["device"].unique(), *tables[COLLECTIVES]["device"].unique()}
    return int(device)


def tables_by_rank(answers: Answers) -> dict[int, Tables]:
    return {rank: answers.tables_of_rank(rank) for rank in range(answers.job.ranks)}


def _from_dumps(job: Job) -> Tables:
    with scratch_folder() as scratch:
        write_job(job, dumps := scratch / "job")
        return compute(
            load_config({"stages": ["cluster"]}, input=dumps), find_profiles, GIVES
        ).tables


def run_trial(job: Job, *, dumps: bool = False) -> Trial:
    answers = simulate(job)
    tables = _from_dumps(job) if dumps else analyse_tables(tables_by_rank(answers))
    ranks, verdict = tables[STRAGGLERS], tables[JOBS]["verdict"][0]
    flagged = tuple(ranks.filter("is_straggler")["rank"])
    if not job.faults:
        return Trial(job, "healthy", True, verdict == "healthy" and not flagged, 0, 0, 0)
    (planted,) = answers.faults
    kind = planted.fault.kind
    if kind in RANK_FAULTS:
        gains = ranks.filter(rank=planted.ranks[0])["gain_ns"]
    else:
        gains = tables[WHAT_IF].filter(fix=_FIXES[kind])["gain_ns"]
    is_named = verdict == kind and flagged == (planted.ranks if kind in RANK_FAULTS else ())
    if kind in RANK_FAULTS and planted.cost_ns < _HARMLESS_SHARE * answers.step_ns:
        is_named = verdict == "healthy" and not flagged
    is_first = ranks["rank"][0] in planted.ranks
    return Trial(job, kind, is_first, is_named, sum(gains[:1]), planted.cost_ns, answers.step_ns)


def _trials(arguments: argparse.Namespace) -> Iterator[Trial]:
    for seed in range(arguments.seed, arguments.seed + arguments.jobs):
        job = seeded_job(seed, arguments.kinds[seed % len(arguments.kinds)], arguments.most_ranks)
        trial = run_trial(job, dumps=arguments.dumps)
        if not (trial.is_first and trial.is_named) or trial.error > _GAIN_TOLERANCE:
            shape = f"{job.tensor_parallel}x{job.data_parallel}x{job.pipeline_parallel}"
            report(
                f"  seed {seed}, {trial.kind}, {shape}",
                f"first {trial.is_first}, named {trial.is_named}, gain {trial.gain_ns / 1e6:.1f} "
                f"for {trial.cost_ns / 1e6:.1f} ms of {trial.step_ns / 1e6:.0f}",
            )
        yield trial


def _summary(trials: list[Trial]) -> str:
    errors = pl.Series([one.error for one in trials])
    return (
        f"{len(trials)} jobs: first {sum(one.is_first for one in trials)}, "
        f"named {sum(one.is_named for one in trials)}, "
        f"gain within {_GAIN_TOLERANCE:.0%} {(errors <= _GAIN_TOLERANCE).sum()}, "
        f"median error {errors.sort()[len(errors) // 2]:.1%}"
    )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench blame", description=__doc__)
    parser.add_argument("--jobs", type=int, default=120, help="the kinds take turns")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seed", type=int, default=80000, help="of the first job")
    parser.add_argument("--most-ranks", type=int, default=64)
    parser.add_argument("--dumps", action="store_true", help="write raw dumps and decode them")
    print("Synthetic jobs (tensor x data x pipeline). The misses:")
    trials = list(_trials(parser.parse_args(arguments)))
    faulty = [one for one in trials if one.kind != "healthy"]
    for kind in KINDS[:-1]:
        if own := [one for one in faulty if one.kind == kind]:
            report(f"{kind} (synthetic)", _summary(own))
    if faulty:
        report("all faults (synthetic)", _summary(faulty))
    flagged = [not one.is_named for one in trials if one.kind == "healthy"]
    report("healthy jobs flagged (synthetic)", f"{sum(flagged)} of {len(flagged)}")
