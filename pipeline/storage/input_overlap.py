"""Keeps the output folder and the input apart, though either may lie inside the other."""

import os
from functools import cached_property
from pathlib import Path

from pipeline.errors import ConfigError
from pipeline.profile import Profile
from pipeline.storage.store import Store


class OverlapCheck:
    """Refuses an output folder that would hide a profile: output folders are never searched."""

    def __init__(self, output: Path) -> None:
        self._output = _real(output)

    def check_root(self, root: Path) -> None:
        if _real(root) == self._output:
            raise _refusal(f"{root}: is both the input and the output folder")

    def check(self, profile: Profile, root: Path) -> None:
        output, path = self._output, _real(profile.path)
        if path.is_relative_to(output):
            if output.is_relative_to(_real(root)) or path == output:
                raise _refusal(f"{output}: holds the input {profile.path}")
            if path.relative_to(output).parts[0] in self._written:
                raise _refusal(f"{profile.path}: is among the results in the output folder")
        elif output.is_relative_to(path):
            for part in map(_real, profile.parts):
                if part.is_relative_to(output) or output.is_relative_to(part):
                    raise _refusal(f"{output}: holds files of the input {profile.path}")

    @cached_property
    def _written(self) -> set[str]:
        return Store(self._output).names()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises for a link that loops


def _refusal(cause: str) -> ConfigError:
    return ConfigError(f"{cause}, and the input is never written to. Choose another output folder.")
