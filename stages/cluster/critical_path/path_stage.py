"""The `critical_path` stage. It reads a few steps from the run's tables, so no profile pays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from pipeline.context import Notice, RunContext
from pipeline.stage import Stage
from pipeline.table import STREAMING, Scans, Table, Tables
from stages.cluster.critical_path.graph import KERNEL
from stages.cluster.critical_path.read_events import read_events
from stages.cluster.critical_path.step_replay import StepReplay
from stages.cluster.critical_path.typical_steps import CriticalPathOptions, typical_steps
from stages.cluster.job_names import names_of_jobs
from stages.model.messages import say
from stages.model.replay_gains import gain_sentence, main_phase
from stages.model.tables.account import CLOCK_SKEW, STEP_TIME
from stages.model.tables.critical_path import CRITICAL_PATH, REPLAY_GAINS
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import API, OPS
from stages.model.tables.rank_summary import CALLS, CAPTURES, DEVICE_STEPS, MEMBERSHIPS, NO_STEP


def critical_path(scans: Scans, options: CriticalPathOptions, context: RunContext) -> Tables:
    """Find the chain of work that set a typical step's length, and replay it with changes."""
    step_time = scans[STEP_TIME].collect(engine=STREAMING)
    times = step_time.filter(pl.col("job") < options.max_jobs, source="events")
    # A replay of part of a step says nothing of the step, and it lacks the calls that led there.
    times = times.filter(pl.col("is_partial").ne_missing(True))
    if "side" in times:
        # The sides of a comparison number their jobs alike, and its outputs show no path.
        return {table: table.empty() for table in (CRITICAL_PATH, REPLAY_GAINS)}
    counts = {one.id: one.rows.get(KERNELS.name, 0) for one in context.profiles}
    identity = [name for name in ("profile", "rank") if name in times]
    paths, gains = [times.clear().select(identity).hstack(CRITICAL_PATH.empty())], []
    for (job,), own in times.sort("job").partition_by("job", as_dict=True).items():
        chosen = typical_steps(own, counts, options)
        for (phase,), steps in chosen.partition_by("phase", as_dict=True).items():
            found, changes = _analyse_phase(scans, job, steps, options)
            paths += [one.select(*identity, *CRITICAL_PATH.schema) for one in found]
            gains += [{"job": job, "phase": phase, **one} for one in changes]
    given = pl.DataFrame(gains, schema=REPLAY_GAINS.schema)
    if given.height:
        names = names_of_jobs(scans[CAPTURES])
        context.notices.append(_notice(given, step_time, names, context.language))
    path = pl.concat(paths).with_columns(pl.col("step").replace(NO_STEP, None))
    return {CRITICAL_PATH: path, REPLAY_GAINS: given}


def _analyse_phase(
    scans: Scans, job: int, steps: pl.DataFrame, options: CriticalPathOptions
) -> tuple[list[pl.DataFrame], list[dict[str, Any]]]:
    """The path of each of `steps`, and their rows of `replay_gains`."""
    if not steps["fits"].any():
        return [], [{"change": "free_host", "unknown_reason": "too_large"}]
    device_steps, tasks, calls = read_events(scans, job, steps.filter("fits"))
    device_steps = device_steps.join(tasks, "device_step", "semi", maintain_order="left")
    if device_steps.is_empty():
        return [], []
    knows_launches = not device_steps["idle_host_ns"].has_nulls()
    types = _longest_types(device_steps, tasks, options.kernel_types) if knows_launches else []
    paths, gains = [], []
    for replay in _replays(device_steps, tasks, calls):
        paths.append(replay.path())
        if knows_launches:
            faster = (replay.gain_with_faster(name) for name, _ in types)
            gains.append([replay.gain_with_free_host(), replay.gain_with_free_kernels(), *faster])
    shared = {
        "step_ns": round(device_steps["step_ns"].to_numpy().mean()),
        "steps": [step for step in device_steps["step"].unique().sort() if step != NO_STEP],
        "device_count": device_steps.n_unique(["profile", "device"]),
    }
    if not knows_launches:
        return paths, [{"change": "free_host", "unknown_reason": "no_launch_times", **shared}]
    changes: list[dict[str, Any]] = [{"change": "free_host"}, {"change": "free_kernels"}]
    changes += [{"change": "faster_kernels", "op_type": n, "kernel_ns": ns} for n, ns in types]
    means = np.mean(gains, axis=0).clip(0)
    return paths, [
        {**one, **shared, "gain_ns": round(gain)} for one, gain in zip(changes, means, strict=True)
    ]


def _replays(
    device_steps: pl.DataFrame, tasks: pl.DataFrame, calls: pl.DataFrame
) -> Iterator[StepReplay]:
    for own in device_steps.partition_by("step"):
        is_own = pl.col("device_step").is_in(own["device_step"].implode())
        yield StepReplay(own, tasks.filter(is_own), calls.filter(is_own))


def _longest_types(
    device_steps: pl.DataFrame, tasks: pl.DataFrame, count: int
) -> list[tuple[str, int]]:
    """The kernel types with the most time in the steps, each with its time per step and device."""
    step_start = device_steps.select("device_step", step_start="start_ns")
    sums = (
        tasks.join(step_start, "device_step")
        .filter(pl.col("start_ns") >= pl.col("step_start"), what=KERNEL)
        .group_by("op_type")
        .agg(time=(pl.col("end_ns") - pl.col("start_ns")).sum() // len(device_steps))
        .drop_nulls()
    )
    return [(name, time) for name, time in sums.sort(-pl.col("time"), "op_type").head(count).rows()]


def _notice(
    gains: pl.DataFrame, step_time: pl.DataFrame, names: Mapping[int, str], language: str
) -> Notice:
    """One line, on the largest job that was replayed and the phase that has most of its time."""
    job = gains["job"][0]
    own = main_phase(gains.filter(job=job), step_time.filter(job=job))
    sentence = gain_sentence(own, language)
    if step_time["job"].drop_nulls().n_unique() > 1:
        sentence = say("critical_path.of_job", language, job=names.get(job, job), sentence=sentence)
    return Notice(sentence)


def _needs(options: CriticalPathOptions, offered: Sequence[Table]) -> list[Table]:
    events = [KERNELS, TASKS, API, *([OPS] if OPS in offered else [])]
    return [STEP_TIME, *events, CLOCK_SKEW, CALLS, CAPTURES, DEVICE_STEPS, MEMBERSHIPS]


CRITICAL_PATH_STAGE = Stage(
    critical_path,
    _needs,
    (CRITICAL_PATH, REPLAY_GAINS),
    "run",
    CriticalPathOptions,
)
