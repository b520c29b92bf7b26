"""A run as Slurm jobs: an array of shards, and a last job that does the run-wide stages."""

import math
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import ConfigError, ExecutorError
from pipeline.execute.shell_quoting import command_line

DEFAULT_MAX_ARRAY_SIZE = 1001
PROFILES_PER_SHARD = 16
"""The default. With this many, starting a job is a small part of its time."""
MAX_DEFAULT_SHARDS = 100


@dataclass(frozen=True)
class Submission:
    run: Sequence[str]
    """The command of a plain run."""
    workdir: Path
    logs: Path
    shards: int
    max_running: int | None
    options: Sequence[str]
    """For sbatch, as in --mem=8G."""

    def __post_init__(self) -> None:
        if any(_parts(option)[0] in ("-a", "--array") for option in self.options):
            raise ConfigError("--sbatch: npuflow sets --array. Pass --shards and --max-running.")

    def array_script(self) -> str:
        own = ["--job-name=npuflow-shard", self._array()]
        return self._script(own, f' --shard "$SLURM_ARRAY_TASK_ID/{self.shards}"')

    def last_script(self) -> str:
        return self._script(["--job-name=npuflow-last"], "")

    def array_command(self) -> list[str]:
        return [*self._sbatch("shard-%A_%a.log"), self._array()]

    def last_command(self, array_id: str) -> list[str]:
        # Not afterok: a shard exits with 3 for damaged input, and the last job is a plain run,
        # which also does whatever a failed shard has left.
        return [*self._sbatch("last-%j.log"), f"--dependency=afterany:{array_id}"]

    def _array(self) -> str:
        throttle = f"%{self.max_running}" if self.max_running else ""
        return f"--array=0-{self.shards - 1}{throttle}"

    def _sbatch(self, log: str) -> list[str]:
        # A site's SBATCH_* variables override the script, but not the command line.
        asked = (word for option in self.options for word in _words(option))
        return ["sbatch", "--parsable", self._log(log), *asked]

    def _script(self, own: Sequence[str], shard: str) -> str:
        # A pre-empted job starts again from the top, and skips what it had done.
        options = [*own, "--nodes=1", "--ntasks=1", "--requeue", "--open-mode=append"]
        lines = [
            "#!/bin/bash",
            *map(_directive, [*options, *self.options]),
            f"cd {command_line([self.workdir])} || exit 1",
            f"exec {command_line(self.run)}{shard}",
        ]
        return "\n".join(lines) + "\n"

    def _log(self, pattern: str) -> str:
        """Return sbatch's --output option. An #SBATCH line cannot express every path."""
        folder = str(self.logs)
        if "\\" in folder:  # any backslash turns Slurm's patterns off, so the jobs share a log
            return "--output=" + folder.replace("\\", "\\\\") + "/jobs.log"
        return f"--output={folder.replace('%', '%%')}/{pattern}"


def shard_count(asked: int | None, profiles: int, max_array_tasks: int) -> int:
    if max_array_tasks == 0:
        raise ExecutorError(
            "This Slurm allows no job arrays (MaxArraySize is 0). Put `npuflow run` in one job."
        )
    default = min(math.ceil(profiles / PROFILES_PER_SHARD), MAX_DEFAULT_SHARDS)
    return max(min(asked or default, profiles, max_array_tasks), 1)


def max_array_tasks() -> int:
    """Ask Slurm for the largest array allowed: the lesser of MaxArraySize and max_array_tasks."""
    settings = _call(["scontrol", "show", "config"])
    limits = re.findall(r"(?:^MaxArraySize\s*=\s*|\bmax_array_tasks=)(\d+)", settings, re.MULTILINE)
    return min(map(int, limits), default=DEFAULT_MAX_ARRAY_SIZE)


def submit(submission: Submission) -> tuple[str, str]:
    """Returns the ids of the array and of the last job."""
    array_id = _sbatch(submission.array_command(), submission.array_script())
    try:
        return array_id, _sbatch(submission.last_command(array_id), submission.last_script())
    except ExecutorError as error:
        error.add_note(
            f"The array {array_id} is submitted. Cancel it, or when it has ended, finish with: "
            + command_line(submission.run)
        )
        raise


def _parts(option: str) -> tuple[str, str, str]:
    """Split an sbatch option into its name, its separator (`=`, a space or none) and its value."""
    match = re.fullmatch(r"(-[^= ]+)(=?) *(.*)", option)
    if not match or not option.isprintable():
        raise ConfigError(f"{option!r} is no option of sbatch. Write it as in --qos=high.")
    return match[1], match[2] or (" " if match[3] else ""), match[3]


def _words(option: str) -> list[str]:
    name, between, value = _parts(option)
    return [name, value] if between == " " else [f"{name}{between}{value}"]


def _directive(option: str) -> str:
    name, between, value = _parts(option)
    if between and not re.fullmatch(r"[\w@%+=:,./-]+", value):
        value = '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return f"#SBATCH {name}{between}{value}"


def _sbatch(command: Sequence[str], script: str) -> str:
    printed = _call(command, script)
    # A site's plugin may print first, and a federation appends ";cluster".
    if not (ids := re.findall(r"^(\d+)(?:;.*)?$", printed, re.MULTILINE)):
        raise ExecutorError(f"sbatch printed no job id, but {printed!r}. Check squeue.")
    return str(ids[-1])


def _call(command: Sequence[str], text: str = "") -> str:
    try:
        done = subprocess.run(
            command, input=text, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise ExecutorError(
            f"{command[0]} cannot be started: {error.strerror}. "
            "Submit from a Slurm login node, or pass --dry-run to see the scripts."
        ) from error
    if done.returncode:
        raise ExecutorError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout
