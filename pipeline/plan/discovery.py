"""Finds the profiles under the config's inputs, and gives each a unique id."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from pipeline.config.model import Config
from pipeline.errors import ConfigError, ProfileError
from pipeline.inputs.run_inputs import RunInputs
from pipeline.options import Side
from pipeline.plan.input_search import Found, InputSearch
from pipeline.plan.profile_names import profile_names
from pipeline.plan.repeated_captures import note_copies
from pipeline.problems import Problems, printable
from pipeline.profile import Finder, Profile
from pipeline.storage.input_overlap import OverlapCheck
from pipeline.urls import as_given

MAX_ID_BYTES = 200
"""File names may have 255 bytes, and an id gets suffixes."""


def discover(
    config: Config, find: Finder, problems: Problems, inputs: RunInputs | None = None
) -> list[Profile]:
    """The selected profiles, in order of side and id.

    Those in an archive or a bucket can be processed only while the given `inputs` is open.
    """
    if inputs is None:
        with RunInputs(config) as inputs:
            return discover(config, find, problems, inputs)
    overlap = OverlapCheck(config.output) if config.output else None
    searches = []
    # Files come first: a copy marks the output folder, which must not prove to be an input.
    for side, patterns in config.inputs():
        searches.append(search := InputSearch(config, find, problems, inputs, overlap))
        with _naming_side(side, patterns):
            search.search_files(patterns)
        if not (search.found or search.to_copy):
            raise _nothing_found(side, patterns, problems)
    profiles = []
    for (side, patterns), search in zip(config.inputs(), searches, strict=True):
        with _naming_side(side, patterns):
            search.search_copies()
        if not (found := list(search.found.values())):
            raise _nothing_found(side, patterns, problems)
        note_copies([one.profile for one in found], problems)
        profiles += _with_ids(_with_names(found, side))
        # An archive stands for the folder that was packed, unless its name must tell it apart.
        inputs.paths += [found[0].folder] if len(search.roots) == 1 else search.roots
    ranks = config.select.ranks
    if ranks is None:
        return profiles
    # A profile with no rank yet may state one when it is read.
    if all(profile.rank is not None for profile in profiles):
        require_present(
            f"{config.origin}: select", "rank", ranks, (profile.rank for profile in profiles)
        )
    return [profile for profile in profiles if profile.rank is None or profile.rank in ranks]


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


def require_in_window(
    place: str, window: tuple[int, int] | None, starts_ns: Iterable[int], side: str | None
) -> None:
    """Raise ConfigError if none of the input's events starts in the chosen time window."""
    known = sorted(starts_ns)
    if window is None or any(window[0] <= time < window[1] for time in known):
        return
    whose = f"the {side} side" if side else "the input"
    remedy = (
        f"Its events start from {known[0]} to {known[-1]}, in nanoseconds since the epoch."
        if known
        else "It has no event with a time."
    )
    raise ConfigError(
        f"{place}.time_ns: nothing in {whose} starts from {window[0]} to {window[1]}. {remedy}"
    )


@contextmanager
def _naming_side(side: Side | None, patterns: Sequence[Path]) -> Iterator[None]:
    where = f"The {side} side: " if side else ""
    try:
        yield
    except OSError as error:
        place = error.filename or as_given(patterns[0])
        raise ProfileError(f"{where}{place}: cannot be read: {error.strerror}.") from error
    except ProfileError as error:
        raise ProfileError(f"{where}{error}") from error


def _nothing_found(side: Side | None, patterns: Sequence[Path], problems: Problems) -> ProfileError:
    given, listed = ", ".join(map(as_given, patterns)), problems.listed()
    place = f"The {side} side, {given}" if side else given
    for problem in listed:
        if problem.kind == "bad_archive" and problem.path == printable(given):
            return ProfileError(f"{place}: {problem.detail}")
    causes = "".join(f"\n{problem.path}: {problem.detail}" for problem in listed[:5])
    return ProfileError(
        f"{place}: no profile was found. Give a PROF_* or *_ascend_pt folder, a database, a "
        f"kernel CSV, a trace, or a folder or archive that holds some.{causes}"
    )


def _with_names(found: list[Found], side: Side | None) -> list[tuple[Profile, Path]]:
    """Each profile, with the folder that its id starts below."""
    # The one folder of the one archive would be in every name.
    is_inside = len(found) > 1 and len({one.root for one in found}) == 1
    names = profile_names(
        [(one.profile.path, one.folder if is_inside else one.root) for one in found]
    )
    return [
        (replace(one.profile, name=name, side=side), one.folder)
        for one, name in zip(found, names, strict=True)
    ]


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
