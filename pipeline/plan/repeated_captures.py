"""Finds the profiles that are one capture, given twice."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import combinations
from pathlib import Path

from pipeline.problems import Problems
from pipeline.profile import Profile

_SAMPLE_BYTES = 1 << 14
_ROW_OR_TIME = re.compile(rb'\n.*\d|"ts"|\A\x1f\x8b|\0')
"""Matches a file with data. Files with only a header or `[]` are equal in any two captures."""

_Files = tuple[Path, ...]


def note_copies(profiles: Sequence[Profile], problems: Problems) -> None:
    """Note each profile that is a copy of another. Compares sizes, then ends, then whole files."""
    by_size: dict[tuple[int, ...], list[tuple[Profile, _Files]]] = defaultdict(list)
    for profile in profiles:
        for files in profile.event_files:
            with suppress(OSError):  # here and below: the profile's reader reports the file
                by_size[tuple(path.stat().st_size for path in files)].append((profile, files))
    originals: dict[Path, Path] = {}
    for alike in by_size.values():
        ranks = [profile.rank for profile, _ in alike]
        if len(alike) > 1 and (None in ranks or len(set(ranks)) < len(ranks)):
            for copy, original in _copies(alike):
                originals.setdefault(copy, original)
    for copy, original in originals.items():
        detail = f"It is the same capture as {original}. Both are read: give only one of them."
        problems.note(copy, "repeated_capture", 1, detail)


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
