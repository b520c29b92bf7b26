"""The output folder: its mark, its lock, and the state that lets a rerun skip what is done."""

import fcntl
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import msgspec

from pipeline.errors import OutputError
from pipeline.files import PRIVATE, Files

T = TypeVar("T")

OUR_NAMES = ("manifest.json", "timings.txt", "report.html", "csv", "tables")


class State(msgspec.Struct):
    """What one profile, or the run, has written. With no key, it must be redone."""

    key: str | None
    files: dict[str, int]
    result: Any = None


@dataclass(frozen=True)
class Store:
    root: Path

    @property
    def scratch(self) -> Path:
        return self.root / PRIVATE / "scratch"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Mark the folder as ours and hold it. The lock dies with the process."""
        with self._writing():
            self._mark()
            lock = (self.root / PRIVATE / "lock").open("a+")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OutputError(
                    f"{self.root}: another npuflow run is writing here. "
                    "Wait for it, or choose another output folder."
                ) from None
            try:
                yield
            finally:
                for left in self.scratch.iterdir():
                    left.unlink()

    def result(self, owner: str, key: str, kind: type[T]) -> T | None:
        """What `owner` committed under this key, if all its files are still there."""
        state = self._state(owner)
        if state.key != key or any(self._size(n) != size for n, size in state.files.items()):
            return None
        return msgspec.convert(state.result, kind)

    def files(self, owner: str) -> list[str]:
        return list(self._state(owner).files)

    def commit(self, owner: str, key: str | None, files: Files, result: object) -> None:
        """Replace the owner's files. Killed at any point, the state still lists all of them."""
        with self._writing():
            old = self._state(owner).files
            new = {str(name): path.stat().st_size for name, path in files.staged.items()}
            self._save(owner, State(None, old | new))
            self._delete(old.keys() - new.keys())
            for name, path in files.staged.items():
                (self.root / name).parent.mkdir(parents=True, exist_ok=True)
                path.replace(self.root / name)
            self._save(owner, State(key, new, result))

    def keep_only(self, owners: Collection[str]) -> None:
        """Remove the output of profiles that are no longer in the input."""
        with self._writing():
            for path in list((self.root / PRIVATE / "state").iterdir()):
                if path.stem not in owners:
                    self._delete(self._state(path.stem).files)
                    path.unlink()

    def write(self, name: str, data: bytes) -> None:
        with self._writing():
            temporary = self.scratch / f"{uuid4().hex}.tmp"
            temporary.write_bytes(data)
            temporary.replace(self.root / name)

    def _mark(self) -> None:
        taken = [name for name in OUR_NAMES if os.path.lexists(self.root / name)]
        if taken and not (self.root / PRIVATE).is_dir():
            raise OutputError(
                f"{self.root}: already holds '{taken[0]}', which npuflow did not write. "
                "Choose another output folder."
            )
        self.scratch.mkdir(parents=True, exist_ok=True)
        (self.root / PRIVATE / "state").mkdir(exist_ok=True)

    def _state(self, owner: str) -> State:
        try:
            raw = (self.root / PRIVATE / "state" / f"{owner}.json").read_bytes()
            return msgspec.json.decode(raw, type=State)
        except (FileNotFoundError, msgspec.DecodeError):
            return State(None, {})  # never done, or cut by a power failure: do it again

    def _save(self, owner: str, state: State) -> None:
        self.write(f"{PRIVATE}/state/{owner}.json", msgspec.json.encode(state))

    def _size(self, name: str) -> int | None:
        try:
            return (self.root / name).stat().st_size
        except FileNotFoundError:
            return None

    def _delete(self, names: Collection[str]) -> None:
        for name in names:
            (self.root / name).unlink(missing_ok=True)
            with suppress(OSError):  # it still holds other files
                (self.root / name).parent.rmdir()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(
                f"{error.filename or self.root}: cannot be written: {error.strerror}. "
                "Free some space or choose another output folder, then run again."
            ) from error
