"""Sorts a run's profiles into variants, by the paths that the user gave."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.context import RunContext
from pipeline.errors import ConfigError, ProfileError, suggest
from pipeline.plan.profile_names import profile_names
from pipeline.problems import printable
from pipeline.profile import Summary
from pipeline.urls import is_url


@dataclass(frozen=True)
class Variant:
    name: str
    path: Path
    profiles: Sequence[Summary]
    """Those that were read."""
    failures: int
    """How many more could not be."""


def find_variants(context: RunContext) -> list[Variant]:
    """Of several inputs, each is a variant. Of one, each file or subfolder that has a profile."""
    found = [(_absolute(one.path), one) for one in context.profiles]
    read = [(path, one) for path, one in found if one.status == "done"]
    lost = [path for path, one in found if one.status == "failed"]
    lost += [_absolute(one.path) for one in context.problems.listed() if one.severity == "damage"]
    paths = roots = list(dict.fromkeys(map(_absolute, context.inputs)))
    if len(context.inputs) == 1:
        root, paths = _entries(roots[0], [*(path for path, _ in found), *lost])
        roots = [root] * len(paths)

    profiles: dict[Path, list[Summary]] = {path: [] for path in paths}
    for path, profile in read:
        if owner := _owner(path, profiles):
            profiles[owner].append(profile)
    failures = Counter(_owner(path, profiles) for path in lost)
    names = profile_names(list(zip(paths, roots, strict=True)))
    if len(paths) == len(found) == 1:  # the input's name says more than that of a PROF_* folder
        names = [context.profiles[0].name]
    return [
        Variant(name, path, profiles[path], failures[path])
        for name, path in zip(names, paths, strict=True)
    ]


def _absolute(path: str | Path) -> Path:
    """Links are not followed, since a link's name is the user's choice."""
    named = Path(printable(path))
    return named if is_url(named) else Path(os.path.abspath(named))  # noqa: PTH100


def _entries(root: Path, profiles: Sequence[Path]) -> tuple[Path, list[Path]]:
    """The folder that has the variants, and their paths. A folder that only wraps another, as in
    many archives, is looked through."""
    below = [path.relative_to(root).parts for path in profiles if root in path.parents]
    if not below or root in profiles:
        return root, [root]
    names = {parts[0] for parts in below}
    if len(names) == 1 and any(len(parts) > 2 for parts in below):
        inner, paths = _entries(root / min(names), profiles)
        if len(paths) > 1:
            return inner, paths
    return root, [root / name for name in sorted(names, key=_natural_order)]


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """`v2` comes before `v10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _owner(profile: Path, variants: Collection[Path]) -> Path | None:
    """The innermost variant that holds the profile; else one that is a part of the profile."""
    holders = (path for path in (profile, *profile.parents) if path in variants)
    return next(holders, None) or next((one for one in variants if profile in one.parents), None)


def folders_without_profile(context: RunContext, variants: Iterable[Variant]) -> list[str]:
    """Beside the variants of one input. An experiment that crashed early leaves such a folder."""
    known = {one.path for one in variants}
    if len(context.inputs) > 1 or _absolute(context.inputs[0]) in known:
        return []
    others, parent = set(map(_absolute, context.bare_folders)) - known, min(known).parent
    return sorted((path.name for path in others if path.parent == parent), key=_natural_order)


def choose_base(variants: Sequence[Variant], timed: Collection[str], asked: str | None) -> Variant:
    """The variant with this name or path; by default the first of those in `timed`."""
    if not timed:
        raise ProfileError(
            "No variant has a compute kernel. Check that work ran on the device while the profiler "
            "was on, and that it recorded the device."
        )
    if asked is None:
        return next(one for one in variants if one.name in timed)
    named = [one for one in variants if one.name == asked.rstrip("/")]
    named = named or [one for one in variants if one.path == _absolute(asked)]
    if not named:
        known = [one.name for one in variants]
        raise ConfigError(f"--base: there is no variant '{asked}'. {suggest(asked, known)}")
    if named[0].name not in timed:
        raise ProfileError(
            f"{printable(named[0].path)}: is the base, and has no compute kernel that could be "
            "read. Choose another with --base."
        )
    return named[0]
