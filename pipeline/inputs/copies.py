"""The archives and URLs of one run: searching them, and their copies on scratch storage."""

import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from threading import Event
from typing import TypeVar
from uuid import uuid4

from pipeline.config.model import Config
from pipeline.errors import ProfileError
from pipeline.files import PRIVATE
from pipeline.inputs.archive_members import BadArchive
from pipeline.inputs.contents import name_under
from pipeline.inputs.findings import Findings, Records
from pipeline.inputs.room import NoRoom, cannot_copy
from pipeline.inputs.searches import Archive, Find, Objects, expand_url, located, with_origin
from pipeline.problems import Problems, printable
from pipeline.profile import Origin, Profile
from pipeline.storage.scratch_space import spill_folder
from pipeline.storage.store import Store

T = TypeVar("T")
R = TypeVar("R")

_INPUTS_AT_ONCE = 8
_TELL_FROM_BYTES = 256 << 20


class Copies:
    """Everything that it writes to scratch is removed when `stack` closes."""

    def __init__(
        self,
        config: Config,
        stack: ExitStack,
        claim: Callable[[], Store] | None,
        tell: Callable[[str], None],
    ) -> None:
        """`claim` locks the output folder. Without it, nothing is written there."""
        self._config, self._stack, self._claim, self._tell = config, stack, claim, tell
        self._stopped = Event()
        self._places: dict[Path, Archive | Objects | None] = {}
        self._found: dict[Path, Findings] = {}
        self._folders: dict[Path, Path] = {}
        """Where each input's copy lies."""
        self._is_trimmed = False

    def expand(self, pattern: Path) -> list[Path]:
        """What a URL stands for. As on disk, one that exists is no glob."""
        if self._locate(pattern):
            return [pattern]
        with _naming(pattern):
            matches = expand_url(pattern) if set("*?[") & set(str(pattern)) else []
        if not matches:
            raise ProfileError(
                f"{printable(pattern)}: there is no such object or folder. Check the input path."
            )
        return matches

    def search(self, roots: Sequence[Path], find: Find, version: object) -> list[Findings]:
        """The findings of each root. Those of an earlier run with this `version` are reused."""
        new = [root for root in dict.fromkeys(roots) if root not in self._found]
        if places := list(filter(None, self._at_once(self._locate, new))):
            search = partial(self._search, self._scratch, self._records, find, version)
            self._found |= zip(
                (one.path for one in places), self._at_once(search, places), strict=True
            )
        return [self._found.get(root, Findings()) for root in roots]

    def forget_other_inputs(self) -> None:
        if self._records:
            self._records.remove_unused()

    def make_ready(self, profiles: Sequence[Profile]) -> list[Profile]:
        """The profiles for their tasks. Each archive is read once for all that they lack."""
        by_archive: dict[Path, list[Origin]] = defaultdict(list)
        for origin in filter(None, (profile.origin for profile in profiles)):
            if isinstance(self._places.get(origin.root), Archive):
                by_archive[origin.root].append(origin)
        if not self._is_trimmed:
            self._is_trimmed = True
            for root, folder in self._folders.items():
                _keep_only(folder, {name for one in by_archive.get(root, ()) for name in one.files})
        failures = self._at_once(lambda pair: self._unpack(*pair), by_archive.items())
        errors = dict(zip(by_archive, failures, strict=True))
        return [
            with_origin(one, unpacked=self._folders[root], error=errors[root])
            if one.origin and (root := one.origin.root) in errors
            else one
            for one in profiles
        ]

    @cached_property
    def _store(self) -> Store | None:
        return self._claim() if self._claim else None

    @cached_property
    def _records(self) -> Records | None:
        return Records(self._store.root / PRIVATE / "inputs", self._go_on) if self._store else None

    @cached_property
    def _scratch(self) -> Path:
        executor, store = self._config.executor, self._store
        # A cluster's workers must see what is unpacked, and `scratch` may be a local disk.
        if store and (executor.scratch is None or executor.kind == "address"):
            return self._stack.enter_context(spill_folder(store.scratch, 0))
        parent = executor.scratch or Path(tempfile.gettempdir())
        folder = self._stack.enter_context(spill_folder(parent, 0))
        folder.chmod(0o700)
        return folder

    def _locate(self, root: Path) -> Archive | Objects | None:
        if root not in self._places:
            with _naming(root):
                self._places[root] = located(root)
        return self._places[root]

    def _search(
        self,
        scratch: Path,
        records: Records | None,
        find: Find,
        version: object,
        place: Archive | Objects,
    ) -> Findings:
        root, is_archive = place.path, isinstance(place, Archive)
        # Finders go by folders' names, so the copy has that of the archive or the bucket.
        folder = scratch / uuid4().hex / (root.name if is_archive else root.parts[1])
        if is_archive:
            self._folders[root] = folder
        key = sha256(json.dumps([version, place.state]).encode()).hexdigest()
        with records.turn(root) if records else nullcontext():
            if records and (found := records.load(root, key)):
                return found
            try:
                with _naming(root):
                    _make([folder])
                    self._announce(place)
                    found, is_settled = place.search(folder, find, self._go_on)
            except BadArchive as error:
                problems = Problems()
                problems.damage(root, "bad_archive", 1, str(error))
                found, is_settled = Findings(problems=problems.listed()), False
            if records and is_settled:
                records.save(root, key, found)
        if not (is_archive and found.profiles):
            shutil.rmtree(folder.parent, ignore_errors=True)
        return found

    def _unpack(self, root: Path, origins: Sequence[Origin]) -> str | None:
        """Unpack what is still missing. Returns the error if that fails."""
        archive, folder = self._places[root], self._folders[root]
        assert isinstance(archive, Archive)
        files = {name: entry for origin in origins for name, entry in origin.files.items()}
        missing = {name: entry for name, entry in files.items() if not (folder / name).exists()}
        try:
            _make(folder / name for origin in origins for name in origin.folders)
            if missing:
                self._announce(archive)
                archive.unpack(folder, missing, self._go_on)
        except (BadArchive, NoRoom) as error:
            _keep_only(folder, files.keys() - missing.keys())
            return f"{printable(root)}: {printable(str(error))}"
        return None

    def _announce(self, place: Archive | Objects) -> None:
        if isinstance(place, Archive) and place.size >= _TELL_FROM_BYTES:
            self._tell(f"unpacking {printable(place.path)} ({place.size / 1e6:,.0f} MB)")

    def _at_once(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(_INPUTS_AT_ONCE) as pool:
            try:
                return list(pool.map(work, items))
            except BaseException:
                self._stopped.set()  # no thread may still write when the scratch folder goes
                raise

    def _go_on(self) -> None:
        if self._stopped.is_set():
            raise CancelledError


@contextmanager
def _naming(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ProfileError(f"{printable(root)}: cannot be read: {error.strerror}.") from error
    except NoRoom as error:
        raise ProfileError(f"{printable(root)}: {error}") from error


def _make(folders: Iterable[Path]) -> None:
    try:
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_copy(error) from error


def _keep_only(folder: Path, names: set[str]) -> None:
    """Remove the other files, so that a task sees the same whether or not the run has searched."""
    for path in folder.rglob("*"):
        if name_under(path, folder) not in names and path.is_file():
            path.unlink()
