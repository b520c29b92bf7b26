"""Reads the manifest of an output folder, of this release or an earlier one.

The config in it may name a user's code, so its stages are never looked up.
"""

from pathlib import Path
from typing import Literal

import msgspec

from pipeline.errors import ConfigError, OutputError
from pipeline.files import PRIVATE
from pipeline.problems import Problem
from pipeline.profile import Summary
from pipeline.storage.store import MANIFEST
from pipeline.version import FORMAT_VERSION, __version__


class _Version(msgspec.Struct):
    """What the manifest of every format holds."""

    format_version: int
    npuflow_version: str


class _Selection(msgspec.Struct, frozen=True):
    steps: tuple[int, ...] | None = None
    time_ns: tuple[int, int] | None = None


class _Config(msgspec.Struct):
    language: Literal["en", "zh"]
    select: _Selection = _Selection()


class _Reuse(msgspec.Struct):
    reused: bool


class _Reuses(msgspec.Struct):
    profiles: list[_Reuse]


class Manifest(msgspec.Struct):
    exit_code: int
    config: _Config
    profiles: list[Summary]
    problems: list[Problem]
    """Of the run as a whole."""
    reused: list[bool] = []
    """For each profile, whether the run took it from an earlier one."""


def read_manifest(output: Path) -> Manifest:
    """Raises ConfigError unless `output` is a finished run, and OutputError if it is unreadable."""
    path = output / MANIFEST
    try:
        raw = path.read_bytes()
        _require_known_format(output, msgspec.json.decode(raw, type=_Version))
        manifest = msgspec.json.decode(raw, type=Manifest)
        manifest.reused = [one.reused for one in msgspec.json.decode(raw, type=_Reuses).profiles]
    except (FileNotFoundError, NotADirectoryError) as error:
        raise _no_finished_run(output) from error
    except OSError as error:
        raise OutputError(f"{path}: cannot be read: {error.strerror}.") from error
    except (ValueError, msgspec.DecodeError) as error:
        if not (output / PRIVATE).is_dir() and not (output / "tables").is_dir():
            raise _no_finished_run(output) from error  # another program's manifest
        raise OutputError(
            f"{path}: cannot be read: {error}. Run npuflow again to rewrite it."
        ) from error
    return manifest


def _require_known_format(output: Path, written: _Version) -> None:
    if written.format_version > FORMAT_VERSION:
        raise OutputError(
            f"{output}: npuflow {written.npuflow_version} wrote it in format "
            f"{written.format_version}, and npuflow {__version__} reads formats up to "
            f"{FORMAT_VERSION}. Upgrade npuflow."
        )


def _no_finished_run(output: Path) -> ConfigError:
    if (output / PRIVATE).is_dir():
        return ConfigError(
            f"{output}: has no {MANIFEST}, so it is not the output folder of a finished run. "
            "Wait for the run, or if it was stopped, run it again, without --shard."
        )
    cause = "is not the output folder of a finished run" if output.exists() else "does not exist"
    return ConfigError(f"{output}: {cause}. Give the folder that npuflow wrote (its -o).")
