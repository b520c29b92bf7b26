"""What a search of an archive or a URL found, and the record that spares later runs the search."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

import msgspec

from pipeline.files import unwritable
from pipeline.inputs.contents import Contents, name_under
from pipeline.inputs.relocation import Relocation
from pipeline.problems import Problem, Problems
from pipeline.profile import Origin, Profile


@dataclass(frozen=True)
class Findings:
    """It has the user's paths."""

    profiles: list[Profile] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    top: str = ""
    """The one folder in which an archive has everything, if there is such a folder."""


def findings_in(
    back: Relocation, contents: Contents, profiles: Iterable[Profile], problems: Problems
) -> Findings:
    """What a finder found in a copy of `contents`, which lies at `back.old`."""
    with_origins = [
        replace(back.profile(replace(one, reads=())), origin=_origin(one, contents, back))
        for one in profiles
    ]
    return Findings(with_origins, list(map(back.problem, problems.listed())))


def _origin(profile: Profile, contents: Contents, back: Relocation) -> Origin:
    def name_of(path: Path) -> str:
        return name_under(path, back.old)

    read = map(name_of, profile.reads or profile.parts)
    names = {one for name in read for one in contents.at_and_below(name)}
    files = {name: contents.files[name] for name in sorted(names & contents.files.keys())}
    # A folder counts even where nothing in it is read.
    places = {*names, *map(name_of, (profile.source, *profile.parts))}
    folders = {name for name in places if name in contents.folders}
    folders |= {name.rpartition("/")[0] for name in files}
    events = tuple(
        tuple(contents.files[name_of(path)] for path in paths) for paths in profile.event_files
    )
    return Origin(back.new, files, tuple(sorted(folders)), events)


class Records:
    """One file of findings for each input, in a folder that shards share."""

    def __init__(self, folder: Path, go_on: Callable[[], None]) -> None:
        self._folder, self._go_on = folder, go_on
        self._used: set[str] = set()

    @contextmanager
    def turn(self, root: Path) -> Iterator[None]:
        """Wait while another shard searches this input, which then leaves its findings."""
        self._used.add(self._file(root).stem)
        try:
            self._folder.mkdir(exist_ok=True)
            lock = self._file(root).with_suffix(".lock").open("a")
        except OSError as error:
            raise unwritable(self._folder, error) from error
        with lock:
            while _is_held(lock.fileno()):
                self._go_on()
                time.sleep(0.05)
            yield

    def load(self, root: Path, key: str) -> Findings | None:
        # The module json, since msgspec refuses file names that are not UTF-8.
        with suppress(OSError, ValueError, TypeError, msgspec.ValidationError):  # search again
            stored_key, stored = json.loads(self._file(root).read_bytes())
            if stored_key == key:
                return msgspec.convert(stored, Findings, dec_hook=lambda _, text: Path(text))
        return None

    def save(self, root: Path, key: str, findings: Findings) -> None:
        temporary = self._folder / f"{uuid4().hex}.tmp"
        try:
            temporary.write_text(json.dumps([key, msgspec.to_builtins(findings, enc_hook=str)]))
            temporary.replace(self._file(root))
        except OSError as error:
            raise unwritable(self._folder, error) from error

    def remove_unused(self) -> None:
        for path in self._folder.glob("*"):
            if path.stem not in self._used:
                with suppress(OSError):  # it does no harm
                    path.unlink()

    def _file(self, root: Path) -> Path:
        return self._folder / f"{sha256(os.fsencode(root)).hexdigest()[:32]}.json"


def _is_held(descriptor: int) -> bool:
    """Take the lock, unless another process holds it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # on a file system with no locks, each shard searches for itself
        return isinstance(error, BlockingIOError | PermissionError)
    return False
