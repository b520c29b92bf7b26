"""`npuflow simulate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npuflow._cli.arguments import Output, number_option

if TYPE_CHECKING:
    from stages.simulate import Answers, Job

DEFAULT_RANKS = 8
_ORIGIN = "simulate"
_SIZES = ("tensor_parallel", "pipeline_parallel", "data_parallel")


def command(
    output: Output,
    ranks: Annotated[int | None, number_option(text=f"Ranks [default: {DEFAULT_RANKS}].")] = None,
    devices: Annotated[int | None, number_option(text="Devices of each rank.")] = None,
    steps: Annotated[int | None, number_option(text="Steps to capture.")] = None,
    tasks: Annotated[int | None, number_option(text="Grow to about N device tasks a rank.")] = None,
    seed: Annotated[
        int | None, number_option(text="Fixes the jitter and the clocks.", least=0)
    ] = None,
    faults: Annotated[
        list[str] | None,
        typer.Option("--fault", metavar="KIND[:RANK]", help="Plant a fault. Can be repeated."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change another option of the job."),
    ] = None,
    serving: Annotated[
        bool, typer.Option("--serving", help="Write the text exports of a serving job instead.")
    ] = False,
) -> None:
    """Write a synthetic job's raw dumps, with known answers."""
    from npuflow._cli.streams import plain
    from pipeline.config.loading import parse_setting
    from stages.simulate import with_tasks, write_job

    flags = {"devices": devices, "steps": steps, "seed": seed}
    options: dict[str, object] = {key: value for key, value in flags.items() if value is not None}
    options |= dict(map(parse_setting, settings or ()))
    if serving:
        _serve(options | ({"tensor_parallel": ranks} if ranks else {}), output, tasks, faults)
        return
    job = _job(options, ranks, faults or ())
    answers = write_job(with_tasks(job, tasks) if tasks else job, output)
    print("\n".join(_summary(answers)))
    print(f"The dumps are in {plain(str(output))}, and what was planted is in its folder answers")


def _serve(
    options: dict[str, object], output: Path, tasks: int | None, faults: Sequence[str] | None
) -> None:
    from npuflow._cli.streams import plain
    from pipeline.config.validation import validate
    from pipeline.errors import ConfigError
    from stages.simulate.serving import ServingJob, write_serving_job

    if tasks or faults:
        raise ConfigError("--tasks and --fault are for a training job. Leave them out.")
    job = validate(ServingJob, options, _ORIGIN)
    phases = write_serving_job(job, output).filter(rank=0)["phase"].value_counts().sort("phase")
    counts = ", ".join(f"{count:,} {phase}" for phase, count in phases.iter_rows())
    print(f"Synthetic serving job: {job.tensor_parallel:,} ranks; steps on rank 0: {counts}")
    print(f"The exports are in {plain(str(output))}, and the true steps in its folder answers")


def _job(options: dict[str, object], ranks: int | None, faults: Sequence[str]) -> "Job":
    from pipeline.config.validation import validate
    from pipeline.errors import ConfigError
    from stages.simulate import Job

    listed = options.pop("faults", [])
    if not isinstance(listed, list):
        raise ConfigError("--set faults: give a list, as in 'faults=[{kind: slow_op, size: 0.5}]'.")
    if ranks is None and not options.keys() & _SIZES:
        ranks = DEFAULT_RANKS
    if ranks is not None and "data_parallel" not in options:
        if not options.keys() & {*_SIZES, "expert_parallel"} and ranks % 4 == 0:
            options["tensor_parallel"] = 2
        one_copy = validate(Job, options | {"expert_parallel": 1}, _ORIGIN)
        options["data_parallel"] = max(ranks // one_copy.ranks, 1)
    given = validate(Job, options, _ORIGIN)
    if ranks is not None and ranks != given.ranks:
        sizes = " x ".join(f"{name} {getattr(given, name)}" for name in _SIZES)
        raise ConfigError(f"--ranks {ranks} is not {sizes}. Change one, or leave --ranks out.")
    planted = [*listed, *map(_fault, faults)]
    if any(isinstance(one, dict) and one.get("kind") == "popular_expert" for one in planted):
        options.setdefault("expert_parallel", given.data_parallel)
    return validate(Job, {**options, "faults": planted}, _ORIGIN)


def _fault(text: str) -> dict[str, str]:
    kind, colon, rank = text.partition(":")
    return {"kind": kind, "rank": rank} if colon else {"kind": kind}


def _summary(answers: "Answers") -> list[str]:
    from stages.simulate.sizing import device_tasks

    job, tasks = answers.job, device_tasks(answers.job_events)
    lines = [
        f"Synthetic job: {job.ranks:,} ranks (tensor {job.tensor_parallel} x pipeline "
        f"{job.pipeline_parallel} x data {job.data_parallel}), {job.steps:,} steps of "
        f"{answers.step_ns / 1e6:,.1f} ms, {tasks:,} device tasks on rank 0"
    ]
    for one in answers.faults:
        place = f"rank {one.ranks[0]}" if len(one.ranks) == 1 else f"{len(one.ranks):,} ranks"
        lines.append(
            f"Planted: {one.fault.kind} on {place}, costs {one.cost_ns / 1e6:,.1f} ms a step"
        )
    return lines
