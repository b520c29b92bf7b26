"""Searches the inputs of one side of a run: folders and files, archives, and URLs."""

import glob
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipeline.config.model import Config
from pipeline.config.registry import registered
from pipeline.errors import ProfileError
from pipeline.inputs.archive_names import is_archive
from pipeline.inputs.run_inputs import RunInputs
from pipeline.plan.bare_folders import bare_folders
from pipeline.plan.code_version import code_version
from pipeline.problems import Problem, Problems
from pipeline.profile import Finder, Profile
from pipeline.storage.input_overlap import OverlapCheck
from pipeline.urls import is_url

_BARE_FOLDER = "bare_folder"
"""A search hands these on as problems, since those are what is recorded of an archive or a URL.
They are not reported."""


class Found(NamedTuple):
    profile: Profile
    root: Path
    """The input that it was found under."""
    folder: Path
    """`root`, or for an archive that has everything in one folder, that folder."""


@dataclass
class InputSearch:
    config: Config
    find: Finder
    problems: Problems
    inputs: RunInputs
    overlap: OverlapCheck | None
    found: dict[Path, Found] = field(default_factory=dict)
    """By the profile's real path."""
    roots: list[Path] = field(default_factory=list)
    """The inputs, with their globs expanded."""
    to_copy: list[tuple[Path, Path]] = field(default_factory=list)
    """The archives and URLs that are still to search, each with the input that led to it."""

    def search_files(self, patterns: Sequence[Path]) -> None:
        """Search what lies on disk, and leave the rest in `to_copy`. It writes nothing."""
        for root in (path for pattern in patterns for path in self._expand(pattern)):
            self.roots.append(root)
            if self.overlap and not is_url(root):
                self.overlap.check_root(root)
            if is_url(root) or (is_archive(root) and root.is_file()):
                self._copy_later(root, root)
                continue
            problems = Problems()
            for profile in self._find(root, problems):
                if self.overlap:
                    self.overlap.check(profile, root)
                self._add(Found(profile, root, root))
            self._report(problems.listed(), root)

    def search_copies(self) -> None:
        while self.to_copy:
            pending, self.to_copy = self.to_copy, []
            all_findings = self.inputs.copies.search(
                [path for path, _ in pending],
                self._find,
                [code_version(registered()), self.config.prefer],
            )
            for (path, root), findings in zip(pending, all_findings, strict=True):
                for profile in findings.profiles:
                    self._add(Found(profile, root, path / findings.top if path == root else root))
                self._report(findings.problems, None if is_archive(path) else root)

    def _find(self, root: Path, problems: Problems) -> Sequence[Profile]:
        profiles = list(self.find(root, self.config.prefer, problems))
        output = self.config.output and Path(os.path.realpath(self.config.output))
        for folder in bare_folders(root, profiles):
            if not (output and output.is_relative_to(os.path.realpath(folder))):
                problems.note(folder, _BARE_FOLDER, 1, "")
        return profiles

    def _add(self, one: Found) -> None:
        path = one.profile.path
        if (real := path if is_url(path) else path.resolve()) in self.found:
            detail = "The input names it more than once. It is read once."
            self.problems.note(path, "repeated_capture", 1, detail)
        self.found.setdefault(real, one)

    def _report(self, problems: Iterable[Problem], folder: Path | None) -> None:
        """Keep the problems of a search. A `folder`'s archives may be searched in their turn."""
        for problem in problems:
            if problem.kind == _BARE_FOLDER:
                self.inputs.bare_folders.append(Path(problem.path))
                continue
            if folder and self.config.search_archives and problem.kind == "archive":
                path = Path(problem.path)
                if is_archive(path) and (is_url(path) or path.is_file()):
                    self._copy_later(path, folder)
                    continue
            self.problems.add(problem)

    def _copy_later(self, path: Path, root: Path) -> None:
        if self.overlap and not is_url(path):
            self.overlap.check(Profile(path, "archive", path), root)
        self.to_copy.append((path, root))

    def _expand(self, pattern: Path) -> list[Path]:
        """Expand a glob. The part of the path that exists is literal, so it may have brackets."""
        if is_url(pattern):
            return self.inputs.copies.expand(pattern)
        base = next(one for one in (pattern, *pattern.parents) if os.path.exists(one))  # noqa: PTH110
        if base == pattern:
            return [pattern]
        if os.path.islink(pattern):  # noqa: PTH114
            raise ProfileError(f"{pattern}: is a link that leads nowhere. Check the input path.")
        if is_archive(base) and base.is_file():
            raise ProfileError(
                f"{pattern}: lies in an archive, which is read whole. Give {base}, and choose "
                "ranks with select.ranks."
            )
        output = self.config.output and os.path.realpath(self.config.output)
        rest = str(pattern.relative_to(base))
        matches = [base / one for one in glob.glob(rest, root_dir=base, recursive=True)]  # noqa: PTH207
        if output and not Path(os.path.realpath(base)).is_relative_to(output):
            matches = [m for m in matches if not Path(os.path.realpath(m)).is_relative_to(output)]
        if not matches:
            raise ProfileError(f"{pattern}: there is no such file or folder. Check the input path.")
        return sorted(matches)
