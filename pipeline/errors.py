"""The errors that a user can cause, each with the exit code that it ends a command with."""

import os
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum
from pathlib import Path
from unicodedata import normalize


class ExitCode(IntEnum):
    DONE = 0
    """Done."""
    FAILED = 1
    """Nothing usable was found, or a write, a run-wide stage or the scheduler failed."""
    BAD_CONFIG = 2
    """A mistake in the command line or the config."""
    DAMAGED = 3
    """Done, but `problems` has damage: bytes, files or profiles that could not be read."""
    GATE_FAILED = 4
    """A comparison gate failed. It outranks 3."""


class NpuflowError(Exception):
    """Base of npuflow's errors. The message names the place, the cause and what to do."""

    exit_code = ExitCode.FAILED


class ConfigError(NpuflowError):
    """A mistake in a config or on the command line."""

    exit_code = ExitCode.BAD_CONFIG


class ProfileError(NpuflowError):
    """An input that cannot be used. Within a run, it ends its own profile and no other."""


class OutputError(NpuflowError):
    """The output folder cannot be used or written. It ends the run."""


class ExecutorError(NpuflowError):
    """Dask or Slurm cannot do the work. It ends the run."""


def no_scratch(folder: Path, error: OSError) -> ProfileError:
    reason = os.strerror(error.errno) if error.errno else error
    return ProfileError(
        f"{folder}: scratch files cannot be written: {reason}. Free some space, set "
        "executor.scratch to another folder, or raise executor.memory_limit."
    )


def debugging() -> bool:
    """Whether a failure should end the run with its traceback, as a stage's author wants."""
    return os.environ.get("NPUFLOW_DEBUG", "0") not in ("", "0")


def describe_fault(failure: BaseException) -> str:
    """Describe an unexpected exception, in words that follow "a stage": "failed with ..."."""
    calls = traceback.extract_tb(failure.__traceback__)
    own = [call for call in calls if "/polars/" not in call.filename][-1]
    return (
        f"failed with {type(failure).__name__}: {failure} ({own.filename}, line {own.lineno}). "
        "That is a fault in the stage: please report it. NPUFLOW_DEBUG=1 shows the traceback."
    )


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid spelling, or with all of them where none is near."""
    names, word = {name.lower(): name for name in valid}, word[:200]
    # A Chinese keyboard or a web page gives full-width look-alikes of YAML's punctuation.
    for sign in word:
        if (usual := normalize("NFKC", sign)) != sign and usual.isascii():
            return f"It has the full-width or no-break character {sign!r}: type {usual!r}."
    if near := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{names[near[0]]}'?"
    return f"Valid here: {', '.join(names.values())}." if names else "Nothing is valid here."
