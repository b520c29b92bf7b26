"""Finds the profiles under the config's inputs, and gives each a unique id."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from pipeline.config.model import Config
from pipeline.errors import ConfigError, ProfileError
from pipeline.plan.profile_names import profile_names
from pipeline.plan.repeated_captures import note_copies
from pipeline.problems import Problems, printable
from pipeline.profile import Finder, Profile
from pipeline.storage.input_overlap import OverlapCheck

MAX_ID_BYTES = 200
"""File names may have 255 bytes, and an id gets suffixes."""


def discover(config: Config, find: Finder, problems: Problems) -> list[Profile]:
    """The selected profiles, in order of side and id."""
    profiles = []
    overlap = OverlapCheck(config.output) if config.output else None
    for side, patterns in config.inputs():
        found: dict[Path, tuple[Profile, Path]] = {}
        where = f"The {side} side: " if side else ""
        try:
            for root in (path for pattern in patterns for path in _expand(pattern, config)):
                if overlap:
                    overlap.check_root(root)
                for profile in find(root, config.prefer, problems):
                    if overlap:
                        overlap.check(profile, root)
                    if (real := profile.path.resolve()) in found:
                        detail = "The input names it more than once. It is read once."
                        problems.note(profile.path, "repeated_capture", 1, detail)
                    found.setdefault(real, (replace(profile, side=side), root))
        except OSError as error:
            place = error.filename or patterns[0]
            raise ProfileError(f"{where}{place}: cannot be read: {error.strerror}.") from error
        except ProfileError as error:
            raise ProfileError(f"{where}{error}") from error
        if not found:
            causes = "".join(f"\n{p.path}: {p.detail}" for p in problems.listed()[:5])
            raise ProfileError(
                f"{f'The {side} side, ' if side else ''}{', '.join(map(str, patterns))}: no "
                "profile was found. Give a PROF_* or *_ascend_pt folder, a database, a kernel "
                f"CSV, a trace, or a folder that holds some.{causes}"
            )
        note_copies([profile for profile, _ in found.values()], problems)
        profiles += _with_ids(_with_names(list(found.values())))
    ranks = config.select.ranks
    if ranks is None:
        return profiles
    # A profile with no rank yet may state one when it is read.
    if all(profile.rank is not None for profile in profiles):
        require_present(
            f"{config.origin}: select", "rank", ranks, (profile.rank for profile in profiles)
        )
    return [profile for profile in profiles if profile.rank is None or profile.rank in ranks]


def input_paths(config: Config) -> list[Path]:
    """The paths that `discover` searches, in the order in which they were given."""
    patterns = (pattern for _, own in config.inputs() for pattern in own)
    return [path for pattern in patterns for path in _expand(pattern, config)]


def require_present(
    place: str, noun: str, chosen: Sequence[int] | None, present: Iterable[int | None]
) -> None:
    """Raise ConfigError if a chosen rank, device or step (the `noun`) is not in the input."""
    known = sorted({value for value in present if value is not None})
    if unknown := sorted(set(chosen or ()) - set(known)):
        raise ConfigError(
            f"{place}.{noun}s: the input has no {noun} {', '.join(map(str, unknown))}. "
            f"Present: {', '.join(map(str, known)) or 'none'}."
        )


def _expand(pattern: Path, config: Config) -> list[Path]:
    """Expand a glob. The part of the path that exists is literal, so it may contain brackets."""
    base = next(one for one in (pattern, *pattern.parents) if os.path.exists(one))  # noqa: PTH110
    if base == pattern:
        return [pattern]
    if os.path.islink(pattern):  # noqa: PTH114
        raise ProfileError(f"{pattern}: is a link that leads nowhere. Check the input path.")
    output = config.output and os.path.realpath(config.output)
    rest = str(pattern.relative_to(base))
    matches = [base / one for one in glob.glob(rest, root_dir=base, recursive=True)]  # noqa: PTH207
    if output and not Path(os.path.realpath(base)).is_relative_to(output):
        matches = [m for m in matches if not Path(os.path.realpath(m)).is_relative_to(output)]
    if not matches:
        raise ProfileError(f"{pattern}: there is no such file or folder. Check the input path.")
    return sorted(matches)


def _with_names(found: list[tuple[Profile, Path]]) -> list[tuple[Profile, Path]]:
    names = profile_names([(profile.path, root) for profile, root in found])
    return [(replace(one, name=name), root) for (one, root), name in zip(found, names, strict=True)]


def _with_ids(found: list[tuple[Profile, Path]]) -> list[Profile]:
    """An id is the profile's path below its input, with more folders where ids would collide."""
    depths = [max(len(profile.path.parts) - len(root.parts), 1) for profile, root in found]
    while True:
        ids = [_id(profile, depth) for (profile, _), depth in zip(found, depths, strict=True)]
        # Some file systems take two names that differ only in case for one.
        uses = Counter(map(str.lower, ids))
        if len(uses) == len(ids):
            named = (replace(p, id=name) for (p, _), name in zip(found, ids, strict=True))
            return sorted(named, key=lambda profile: profile.id)
        depths = [depth + (uses[name.lower()] > 1) for name, depth in zip(ids, depths, strict=True)]


def _id(profile: Profile, depth: int) -> str:
    parts = [*filter(None, [profile.side]), *map(printable, profile.path.parts[-depth:])]
    plain = "__".join(parts)
    safe = re.sub(r"[^\w.+=-]", "_", plain).lstrip("._=+-")
    if safe == plain and len(safe.encode()) <= MAX_ID_BYTES:
        return safe
    # What was replaced or cut could be all that tells two paths apart.
    tail = safe.encode()[-MAX_ID_BYTES:].decode(errors="ignore").lstrip("._=+-")
    return f"{tail}-{sha256('/'.join(parts).encode()).hexdigest()[:8]}"
