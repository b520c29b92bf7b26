"""Finds the profiles that are one capture, given twice."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import combinations
from pathlib import Path

from pipeline.files import checksum
from pipeline.problems import Problems, printable
from pipeline.profile import Entry, Profile

_SAMPLE_BYTES = 1 << 14
_ROW_OR_TIME = re.compile(rb'\n.*\d|"ts"|\A\x1f\x8b|\0')
"""Matches a file with data. Files with only a header or `[]` are equal in any two captures."""
_LONGEST_HEADER_BYTES = 2 << 10
"""Where files are known only from a listing, larger ones are taken to have data."""

_Files = tuple[Path, ...]


def note_copies(profiles: Sequence[Profile], problems: Problems) -> None:
    """Note each profile that is a copy of another. Compares sizes, then ends, then whole files."""
    by_size: dict[tuple[int, ...], list[tuple[Profile, _Files]]] = defaultdict(list)
    for profile in profiles:
        for files in profile.event_files:
            with suppress(OSError):  # here and below: the profile's reader reports the file
                by_size[_sizes(profile, files)].append((profile, files))
    originals: dict[Path, Path] = {}
    for sizes, alike in by_size.items():
        ranks = [profile.rank for profile, _ in alike]
        if len(alike) > 1 and (None in ranks or len(set(ranks)) < len(ranks)):
            on_disk = [(profile, files) for profile, files in alike if not profile.origin]
            pairs = list(_copies(on_disk))
            if len(on_disk) < len(alike) and sum(sizes) > _LONGEST_HEADER_BYTES:
                pairs += _listed_copies(alike)
            for copy, original in pairs:
                originals.setdefault(copy, original)
    for copy, original in originals.items():
        detail = (
            f"It is the same capture as {printable(original)}. "
            "Both are read: give only one of them."
        )
        problems.note(copy, "repeated_capture", 1, detail)


def _listed(profile: Profile, files: _Files) -> tuple[Entry, ...] | None:
    return profile.origin.event_files[profile.event_files.index(files)] if profile.origin else None


def _sizes(profile: Profile, files: _Files) -> tuple[int, ...]:
    if listed := _listed(profile, files):
        return tuple(entry.size for entry in listed)
    return tuple(path.stat().st_size for path in files)


def _listed_copies(alike: Iterable[tuple[Profile, _Files]]) -> Iterator[tuple[Path, Path]]:
    """Copies by the checksums of an archive or the etags of a bucket."""
    by_tags: dict[tuple[str, ...], list[Profile]] = defaultdict(list)
    for profile, files in alike:
        with suppress(OSError):
            entries = _listed(profile, files) or [
                Entry.with_checksum(0, checksum(path)) for path in files
            ]
            if all(tags := tuple(entry.tag for entry in entries)):
                by_tags[tags].append(profile)
    for group in by_tags.values():
        for first, second in combinations(group, 2):
            if (first.origin or second.origin) and _may_be_one(first, second):
                yield second.path, first.path


def _copies(alike: Iterable[tuple[Profile, _Files]]) -> Iterator[tuple[Path, Path]]:
    by_sample: dict[bytes, list[tuple[Profile, _Files]]] = defaultdict(list)
    for profile, files in alike:
        with suppress(OSError):
            if _ROW_OR_TIME.search(sample := b"".join(map(_ends, files))):
                by_sample[sha256(sample).digest()].append((profile, files))
    for group in by_sample.values():
        copies: set[Path] = set()
        for (first, ours), (second, theirs) in combinations(group, 2):
            if second.path not in copies and _may_be_one(first, second) and _equal(ours, theirs):
                copies.add(second.path)
                yield second.path, first.path


def _ends(path: Path) -> bytes:
    if not path.is_file():  # reading a named pipe would block
        return b""
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(path.stat().st_size - _SAMPLE_BYTES, len(start)))
        return start + file.read(_SAMPLE_BYTES)


def _may_be_one(first: Profile, second: Profile) -> bool:
    ranks = {first.rank, second.rank} - {None}
    return first.path != second.path and first.label == second.label and len(ranks) < 2


def _equal(ours: _Files, theirs: _Files) -> bool:
    with suppress(OSError):
        return all(filecmp.cmp(*pair, shallow=False) for pair in zip(ours, theirs, strict=True))
    return False
