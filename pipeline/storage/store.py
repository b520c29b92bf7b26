"""The output folder: its mark, its lock, and the state that lets a rerun skip what is done."""

import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Generic, TypeVar
from uuid import uuid4

import msgspec

from pipeline.errors import OutputError
from pipeline.files import PRIVATE, RUN, checksum, unwritable

T = TypeVar("T")

MANIFEST = "manifest.json"
OUR_NAMES = (MANIFEST, "timings.txt", "report.html", "csv", "tables", PRIVATE)
"""The names that npuflow may overwrite in an output folder, beside those in a state file."""


class State(msgspec.Struct, Generic[T]):
    """What an owner (a profile id, or RUN) has written. With no key, it must be redone."""

    key: str | None
    files: dict[str, int]
    result: T | None = None
    timings: dict[str, list[int]] = {}
    checksums: dict[str, int] = {}
    fed: str = ""
    """The digest of what the run fed back to a profile."""
    lost: bool = False
    """A crash destroyed the state file, so the owner has files that `files` does not list."""
    killed_its_process: bool = False
    """The next run must not try this profile in the process that holds the folder."""


class Store:
    """Only the process that holds the lock changes the folder. Workers write to its scratch."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.scratch = root / PRIVATE / f"scratch-{uuid4().hex}"
        self._states = root / PRIVATE / "state"
        self.follows_kill = False
        """Whether `claim` found that the last run here was killed."""

    def mark(self) -> None:
        """Create `.npuflow` in the folder. Raises if a run would overwrite the user's files."""
        with self._writing():
            # In this order, since another shard may be marking it and then writing.
            taken = [name for name in OUR_NAMES if os.path.lexists(self.root / name)]
            if taken and not (self.root / PRIVATE).is_dir():
                raise OutputError(
                    f"{self.root}: already holds '{taken[0]}', which npuflow did not write. "
                    "Choose another output folder."
                )
            self._states.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def claim(self, shared: bool, warn: Callable[[str], None]) -> Iterator[None]:
        """Lock the folder, alone or shared with other shards, until the block or process ends."""
        self.mark()
        with self._writing():
            lock = (self.root / PRIVATE / "lock").open("a+")
        with lock:
            if self._lock(lock.fileno(), shared, warn) and not shared:
                for left in self.scratch.parent.glob("scratch*"):
                    self.follows_kill |= not left.name.endswith("-ended")
                    shutil.rmtree(left, ignore_errors=True)
            try:
                with self._writing():
                    self.scratch.mkdir()
                yield
            finally:
                # Renamed first, so that a task that is still running can add nothing.
                # The next run removes whatever stays.
                with suppress(OSError):
                    shutil.rmtree(self.scratch.rename(f"{self.scratch}-ended"))

    def current(self, owner: str, key: str | None, kind: type[T]) -> State[T] | None:
        """What `owner` committed under this key, if all its files are still as it wrote them."""
        state = self.recorded(owner, kind)
        if state.key == key and all(self._is_intact(name, state) for name in state.files):
            return state
        return None

    def recorded(self, owner: str, kind: type[T]) -> State[T]:
        """What `owner` last committed, with no look at its files. Empty if there is no record."""
        try:
            raw = (self._states / f"{owner}.json").read_bytes()
            state: State[T] = msgspec.json.decode(raw, type=State[kind])  # type: ignore[valid-type]
        except FileNotFoundError:
            return State(None, {})
        except (msgspec.DecodeError, UnicodeDecodeError):
            return State(None, {}, lost=True)
        except OSError as error:
            raise unwritable(self._states, error) from error
        return state

    def has_key(self, owner: str, key: str) -> bool:
        return self.recorded(owner, object).key == key

    def commit(
        self,
        owner: str,
        key: str | None,
        staged: Mapping[PurePosixPath, Path],
        checksums: dict[str, int],
        result: object,
        timings: dict[str, list[int]],
        fed: str = "",
        killed_its_process: bool = False,
    ) -> None:
        """Replace the owner's files. Killed at any point, the state still lists all of them."""
        with self._writing():
            before = self.recorded(owner, object)
            old = before.files
            for name in (name for name in staged if name.parts[0] not in OUR_NAMES):
                if not before.lost and str(name) not in old and os.path.lexists(self.root / name):
                    raise OutputError(
                        f"{self.root / name}: is in the way of a result with that name. "
                        "Move it, or choose another output folder."
                    )
            new = {str(name): path.stat().st_size for name, path in staged.items()}
            self._save(owner, State(None, old | new))
            self._delete(old.keys() - new.keys())
            for name, path in staged.items():
                _move(path, self.root / name)
            state = State(
                key, new, result, timings, checksums, fed, killed_its_process=killed_its_process
            )
            self._save(owner, state)

    def owners(self) -> list[str]:
        with self._writing():
            return [path.stem for path in self._states.glob("*.json")]

    def names(self) -> set[str]:
        """Return the names of the top-level files and folders that hold results."""
        files = (name for owner in self.owners() for name in self.recorded(owner, object).files)
        return {name.partition("/")[0] for name in files}

    def forget(self, owner: str) -> None:
        """Remove all that an owner wrote."""
        with self._writing():
            state = self.recorded(owner, object)
            self._delete(state.files)
            # The run's next commit must still know that the files in its way are its own.
            if not (state.lost and owner == RUN):
                (self._states / f"{owner}.json").unlink(missing_ok=True)

    def remove_manifest(self) -> None:
        """Call this before any change, since a manifest says that the folder is complete."""
        with self._writing():
            (self.root / MANIFEST).unlink(missing_ok=True)

    def write(self, name: str, data: bytes) -> None:
        temporary = self.scratch / f"{uuid4().hex}.tmp"
        try:
            temporary.write_bytes(data)
            _move(temporary, self.root / name)
        except OSError as error:
            raise unwritable(self.root / name, error) from error

    def _lock(self, descriptor: int, shared: bool, warn: Callable[[str], None]) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError as error:
            # File systems without locks, such as Lustre by default, each give another number.
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                warn(
                    f"{self.root}: is not locked, since this file system has no locks "
                    f"({error.strerror}). Start no other run here."
                )
                return False
            raise OutputError(
                f"{self.root}: another npuflow run is writing here. "
                "Wait for it, or choose another output folder."
            ) from error
        return True

    def _save(self, owner: str, state: State[object]) -> None:
        self.write(f"{PRIVATE}/state/{owner}.json", msgspec.json.encode(state))

    def _is_intact(self, name: str, state: State[T]) -> bool:
        path = self.root / name
        try:
            has_its_size = path.stat().st_size == state.files[name]
            return has_its_size and checksum(path) == state.checksums.get(name)
        except OSError:
            return False

    def _delete(self, names: Collection[str]) -> None:
        for name in names:
            (self.root / name).unlink(missing_ok=True)
            with suppress(OSError):  # it still holds other files
                for folder in PurePosixPath(name).parents[:-1]:
                    (self.root / folder).rmdir()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise unwritable(error.filename2 or error.filename or self.root, error) from error


def _move(source: Path, target: Path) -> None:
    # Between making the folder and the move, another shard may remove it as empty.
    for _ in range(3):
        try:
            source.replace(target)
        except FileNotFoundError:
            target.parent.mkdir(parents=True, exist_ok=True)
        else:
            return
    source.replace(target)
