"""Searches one archive, or one URL, by running the finder on a copy."""

import errno
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from pipeline.inputs.archive_members import BadArchive
from pipeline.inputs.archive_names import is_archive
from pipeline.inputs.contents import name_under
from pipeline.inputs.findings import Findings, findings_in
from pipeline.inputs.mirror import Mirror
from pipeline.inputs.object_storage import Bucket
from pipeline.inputs.on_demand import searching
from pipeline.inputs.relocation import Relocation
from pipeline.inputs.unpacking import unpack_all, unpack_some
from pipeline.problems import Problem, Problems, printable
from pipeline.profile import Entry, Profile
from pipeline.urls import is_url

Find = Callable[[Path, Problems], Sequence[Profile]]
GoOn = Callable[[], None]


@dataclass(frozen=True)
class Archive:
    path: Path
    size: int
    state: object
    """What changes when the archive does."""
    open: Callable[[], IO[bytes]]

    def search(self, folder: Path, find: Find, go_on: GoOn) -> tuple[Findings, bool]:
        """Unpack all of it into `folder`. Also returns that the findings may be kept."""
        with self._opened() as file:
            contents = unpack_all(file, self.size, folder, go_on)
        problems = Problems()
        with searching(None):
            profiles = find(folder, problems)
        found = findings_in(Relocation(folder, self.path), contents, profiles, problems)
        first, *others = contents.folders[""]
        return replace(found, top=first if first in contents.folders and not others else ""), True

    def unpack(self, folder: Path, wanted: Mapping[str, Entry], go_on: GoOn) -> None:
        with self._opened() as file:
            unpack_some(file, self.size, folder, wanted, go_on)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            file = self.open()
        except OSError as error:
            raise BadArchive(f"It cannot be read: {error.strerror}.") from error
        with file:
            yield file


@dataclass(frozen=True)
class Objects:
    """A folder in a bucket, or a single object that is no archive."""

    path: Path
    bucket: Bucket
    state: dict[str, Entry]
    """The listing."""

    def search(self, folder: Path, find: Find, go_on: GoOn) -> tuple[Findings, bool]:
        """Search a mirror at `folder`. Also returns whether the findings may be kept."""
        given, problems = name_under(self.path, self.bucket.url), Problems()
        mirror = Mirror(self.bucket, folder, given, go_on)
        mirror.add(self.state)
        with searching(mirror):
            profiles = find(folder / given, problems)
        for profile in profiles if mirror.has_left_input else ():
            for path in filter(Path.is_dir, profile.reads or profile.parts):
                mirror.list_folder(path, whole=True)
        if keys := mirror.unusable_keys:
            detail = f"Objects whose keys no file can have, such as {keys[0]!r}, are left out."
            problems.damage(folder / given, "unreadable_file", len(set(keys)), detail)
        back = Relocation(folder, self.bucket.url)
        found = findings_in(back, mirror.contents, profiles, problems)
        failures = {self.bucket.url / name: error for name, error in mirror.failures.items()}
        if failures:
            return _with_failures(found, failures), False
        return found, not mirror.has_left_input


def _with_failures(found: Findings, failures: Mapping[Path, OSError]) -> Findings:
    """Fail each profile whose form or rank was told without a file, since either may be wrong.

    A failure that is no profile's is damage, whatever the finder made of the missing bytes.
    """
    at_or_below: dict[Path, list[Path]] = defaultdict(list)
    for path in sorted(failures):
        for place in (path, *path.parents):
            at_or_below[place].append(path)
    profiles, unowned = [], set(failures)
    for profile in found.profiles:
        own = [path for place in (profile.path, *profile.parts) for path in at_or_below[place]]
        own += (path for path in profile.path.parents if path in failures)
        unowned -= set(own)
        error = own and f"{printable(own[0])}: cannot be read: {failures[own[0]].strerror}."
        profiles.append(with_origin(profile, error=error or None))
    failed = set(map(printable, failures))
    problems = [problem for problem in found.problems if problem.path not in failed]
    for path in unowned:
        detail = f"It cannot be read: {failures[path].strerror}."
        problems.append(Problem(printable(path), "unreadable_file", 1, "damage", detail))
    return Findings(profiles, problems)


def with_origin(profile: Profile, **changes: object) -> Profile:
    assert profile.origin is not None
    return replace(profile, origin=replace(profile.origin, **changes))  # type: ignore[arg-type]


def located(path: Path) -> Archive | Objects | None:
    """What is at the path of an archive or at a URL, if anything. Raises OSError."""
    if not is_url(path):
        status = os.stat(path)  # noqa: PTH116
        state = status.st_size, status.st_mtime_ns, status.st_mode & 0o444
        return Archive(path, status.st_size, state, lambda: path.open("rb"))
    bucket = Bucket(path)
    key = name_under(path, bucket.url)
    listed = _listing(bucket, key)
    if key in listed and is_archive(path):
        return Archive(path, listed[key].size, listed[key], partial(bucket.open, listed[key]))
    return Objects(path, bucket, listed) if listed or not key else None


def _listing(bucket: Bucket, key: str) -> dict[str, Entry]:
    try:
        if (below := bucket.objects(f"{key}/".lstrip("/"))) or not key:
            return below
        # The names that begin with a file's include a database's logs.
        beside = bucket.objects(key, one_level=True)
        return {name: one for name, one in beside.items() if one.key} if key in beside else {}
    except OSError as error:
        if error.errno == errno.EACCES and key:
            with suppress(OSError):  # then the listing's refusal says more
                return {key: bucket.entry(key)}
        raise


def expand_url(pattern: Path) -> list[Path]:
    bucket = Bucket(pattern)
    return sorted(bucket.url / key for key in bucket.matches(pattern.parts[2:]))
