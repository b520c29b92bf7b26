"""The errors that a user can cause, each with the exit code that it ends a command with."""

import errno
import os
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum
from pathlib import Path
from unicodedata import normalize

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)
"""The error numbers of a write for which freeing space may help. An unknown one may be such."""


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
    advice = "Free some space, set" if error.errno in NO_ROOM else "Set"
    return ProfileError(
        f"{folder}: scratch files cannot be written: {reason}. {advice} "
        "executor.scratch to another folder, or raise executor.memory_limit."
    )


def debugging() -> bool:
    """Whether a failure should end the run with its traceback, as a stage's author wants."""
    return os.environ.get("NPUFLOW_DEBUG", "0") not in ("", "0")


class BrokenContract(TypeError):
    """A stage's function returned something other than it declared."""

    def __init__(self, message: str, function: object = None) -> None:
        super().__init__(message)
        self.function = function


def is_users_file(filename: str) -> bool:
    """Whether a source file is part of neither npuflow, Python nor an installed package."""
    path = Path(filename)
    ours = (Path(__file__).parents[1] / name for name in ("npuflow", "pipeline", "stages"))
    return (
        path.is_absolute()
        and {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        and not any(map(path.is_relative_to, [Path(os.__file__).parent, *ours]))
    )


def place_of(failure: BaseException, function: object = None) -> str:
    """The file and line to look at: the user's own if there is one.

    `function` is to blame if the failure came after it had returned.
    """
    file, line = _places(failure, function)[-1]
    return f"{file}, line {line}"


def _places(failure: BaseException, function: object) -> list[tuple[str, int | None]]:
    calls = [(call.filename, call.lineno) for call in traceback.extract_tb(failure.__traceback__)]
    function = failure.function if isinstance(failure, BrokenContract) else function
    code = getattr(getattr(function, "func", function), "__code__", None)  # `func` of a partial
    defined = [(code.co_filename, code.co_firstlineno)] if code else []
    users = [place for place in [*defined, *calls] if is_users_file(place[0])]
    return users or [place for place in calls if "/polars/" not in place[0]]


def is_users_fault(failure: BaseException) -> bool:
    places = _places(failure, None)
    return bool(places) and is_users_file(places[-1][0])


def describe_fault(failure: BaseException) -> str:
    """Describe an unexpected exception, in words that follow "a stage": "failed with ..."."""
    kind = TypeError if isinstance(failure, BrokenContract) else type(failure)
    advice = "" if is_users_fault(failure) else "That is a fault in the stage: please report it. "
    return (
        f"failed with {kind.__name__}: {failure} ({place_of(failure)}). "
        f"{advice}NPUFLOW_DEBUG=1 shows the traceback."
    )


def not_among_needs(key: object, owner: str) -> str:
    """Why the `tables` of a stage or a rule, the `owner`, lack a key."""
    if isinstance(key, str):
        return f"{key} is a name, and the keys of `tables` are tables: use npuflow.table(name)"
    return f"{key!r} is not among the {owner}'s needs"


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
