"""A profile as the engine sees it, and the summary that processing it leaves."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from os.path import commonpath
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl

from pipeline.options import Side
from pipeline.problems import Problem, Problems
from pipeline.table import TEXT, Column, Table
from pipeline.urls import is_url


class Entry(NamedTuple):
    """A file in an archive or a bucket."""

    size: int
    tag: str
    """It changes when the content does: a checksum, or an object's etag."""
    key: str = ""
    """An object's key."""

    @classmethod
    def with_checksum(cls, size: int, crc: int) -> "Entry":
        return cls(size, f"crc32:{crc:08x}")


@dataclass(frozen=True)
class Origin:
    """Where a profile's files are, if not on disk. Its task works on a copy of them."""

    root: Path
    """The archive or the bucket. The profile's paths lie below it, as if it were a folder."""
    files: dict[str, Entry] = field(default_factory=dict, hash=False)
    """Those that are read, by their names below `root`."""
    folders: tuple[str, ...] = ()
    event_files: tuple[tuple[Entry, ...], ...] = ()
    """The entries of the profile's `event_files`."""
    unpacked: Path | None = None
    """The scratch folder that holds the files, once the archive is unpacked."""
    error: str | None = None
    """Why the profile cannot be read in this run."""


@dataclass(frozen=True)
class Profile:
    """One capture of one process, in the form that was chosen for it."""

    path: Path
    kind: str
    source: Path
    """The file or folder that holds the chosen form: `path`, or something inside it."""
    parts: tuple[Path, ...] = ()
    """Every file and folder that stages may read. A change in them redoes the profile."""
    rank: int | None = None
    other_kinds: tuple[str, ...] = ()
    id: str = ""
    side: Side | None = None
    label: str | None = None
    """If the source holds several profiles, the label on this one's events. `path` is then the
    source's path with a name appended, as for a file in an archive."""
    event_files: tuple[tuple[Path, ...], ...] = ()
    """Sets of files that hold its events. A profile with an equal set is the same capture."""
    name: str = ""
    """What people are shown. It depends on the run's other profiles, so only run-wide stages
    may use it."""
    reads: tuple[Path, ...] = ()
    """The files and whole folders to copy from an archive or a bucket, if not just `parts`."""
    origin: Origin | None = None


Finder = Callable[[Path, str | None, Problems], Sequence[Profile]]
"""Lists the profiles under a path, in the preferred kind where they have it."""


@dataclass(frozen=True)
class Summary:
    """What the run keeps of a profile. It is small: the tables are in the output folder."""

    id: str
    path: str
    kind: str
    rank: int | None
    side: Side | None
    status: Literal["done", "failed", "unselected"]
    error: str | None = None
    rows: dict[str, int] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    present: dict[str, list[int]] = field(default_factory=dict)
    """The values of `device` and `step` before any were selected."""
    problems: list[Problem] = field(default_factory=list)
    name: str = ""
    """What people are shown in place of `id`. A stored run that has no names gets its ids."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.id)


PROFILE_NAMES = Table(
    "profile_names",
    "The name by which the terminal and the report show a profile.",
    [
        Column("profile", TEXT, "The profile's id, as in other tables and in file names."),
        Column("rank", pl.Int32, "The profile's rank."),
        Column("name", pl.String, "The part of its path that tells it from the others."),
        Column("path", pl.String, "Its file or folder."),
    ],
    run_wide=True,
    summary=True,
)


def names_by_id(profiles: Iterable[Summary]) -> dict[str, str]:
    return {one.id: one.name for one in profiles}


def common_path(profiles: Iterable[Summary]) -> Path | None:
    """The one profile, or the folder that holds all of them. Beside files, URLs do not count."""
    paths = [Path(one.path) for one in profiles]
    if not all(map(is_url, paths)):
        paths = [path.absolute() for path in paths if not is_url(path)]
    return Path(commonpath(paths)) if paths else None
