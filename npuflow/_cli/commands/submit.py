"""`npuflow submit`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from npuflow._cli.arguments import ConfigFile, Inputs, OptionalOutput, Settings, number_option
from npuflow._cli.streams import log, plain

if TYPE_CHECKING:
    from pipeline.config.model import Config
    from pipeline.execute.slurm import Submission

FOLDER = "slurm"
"""Under the output folder, for the jobs' logs."""


def command(
    config: ConfigFile,
    inputs: Inputs = None,
    output: OptionalOutput = None,
    settings: Settings = None,
    shards: Annotated[
        int | None,
        number_option(text="Tasks in the array. Default: one for 16 profiles, up to 100."),
    ] = None,
    max_running: Annotated[int | None, number_option(text="The most shards at once.")] = None,
    cpus: Annotated[int | None, number_option(text="CPUs for each job.")] = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="Memory for each job, as in 32G.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="TIME", help="Time limit of each job, as in 1:30:00.")
    ] = None,
    partition: Annotated[str | None, Option(metavar="NAME", help="The Slurm partition.")] = None,
    account: Annotated[str | None, Option(metavar="NAME", help="The Slurm account.")] = None,
    sbatch: Annotated[
        list[str] | None,
        Option(
            metavar="OPTION",
            help="Another option of sbatch, as in --sbatch=--qos=high. Can be repeated.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the scripts, and submit nothing.")
    ] = False,
) -> None:
    """Hand a run to Slurm, as an array of shards and a last job."""
    from pipeline.config.loading import load_config
    from pipeline.execute import slurm
    from pipeline.urls import as_given

    loaded = load_config(config, input=inputs, output=output, settings=settings or ())
    profiles = _check_and_count_profiles(loaded, dry_run)
    limit = slurm.DEFAULT_MAX_ARRAY_SIZE if dry_run else slurm.max_array_tasks()
    count = slurm.shard_count(shards, profiles, limit)
    if shards and count < shards:
        why = f"there are {profiles} profiles" if count == profiles else "no array may be larger"
        log(f"npuflow: {count} shards, not {shards}: {why}.")
    # -P keeps a pipeline.py or a yaml.py in the working directory from hiding ours.
    run = [sys.executable, "-P", "-m", "npuflow", "run", str(config.absolute())]
    run += [f"--input={as_given(path)}" for path in inputs or ()]
    run += [f"--output={loaded.output_folder()}", *(f"--set={one}" for one in settings or ())]
    resources = {
        "cpus-per-task": cpus,
        "mem": memory,
        "time": time,
        "partition": partition,
        "account": account,
    }
    options = [f"--{name}={value}" for name, value in resources.items() if value is not None]
    logs = loaded.output_folder() / FOLDER
    submission = slurm.Submission(
        run, Path.cwd(), logs, count, max_running, [*options, *(sbatch or ())]
    )
    if dry_run:
        _show(submission)
        return
    _write_scripts(submission)
    array_id, last_id = slurm.submit(submission)
    print(f"Submitted array {array_id} ({count} shards of {profiles} profiles), then job {last_id}")
    print(f"Logs and scripts are in {plain(str(logs))}")


def _check_and_count_profiles(config: "Config", dry_run: bool) -> int:
    """Check the config and the input before anything is submitted. Return the profile count."""
    from pipeline.execute.runner import require_shardable
    from pipeline.inputs.run_inputs import RunInputs
    from pipeline.plan.discovery import discover
    from pipeline.plan.planner import Plan
    from pipeline.problems import Problems
    from pipeline.storage.store import Store
    from stages.sources.find import find_profiles

    require_shardable(config)
    store, plan = Store(config.output_folder()), Plan(config)
    # What is found in archives and buckets is recorded, so that no shard searches them again.
    with RunInputs(config, None if dry_run else store, shared=True, tell=log) as inputs:
        profiles = discover(config, find_profiles, Problems(), inputs)
    for kind in {profile.kind for profile in profiles}:
        plan.for_kind(kind)
    return len(profiles)


def _write_scripts(submission: "Submission") -> None:
    from pipeline.files import unwritable
    from pipeline.storage.store import Store

    scripts = {
        "npuflow-shard.sh": submission.array_script(),
        "npuflow-last.sh": submission.last_script(),
    }
    Store(submission.logs.parent).mark()
    try:
        # Slurm fails a job whose log has no folder, in silence.
        submission.logs.mkdir(exist_ok=True)
        for name, script in scripts.items():
            (submission.logs / name).write_text(script)
    except OSError as error:
        raise unwritable(submission.logs, error) from error


def _show(submission: "Submission") -> None:
    from pipeline.execute.shell_quoting import command_line

    array, last = submission.array_script(), submission.last_script()
    print(f"# The shards: {command_line(submission.array_command())}\n{array}")
    print(f"# The last job: {command_line(submission.last_command('ARRAY_ID'))}\n{last}", end="")
