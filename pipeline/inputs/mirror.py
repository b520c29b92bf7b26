"""A part of a bucket as a local folder, for a finder to search. See `on_demand.py`."""

import errno
from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Lock

from pipeline.errors import ProfileError
from pipeline.inputs.contents import Contents, name_inside, name_under
from pipeline.inputs.object_storage import PIECE_BYTES, Bucket
from pipeline.inputs.room import cannot_copy
from pipeline.profile import Entry
from pipeline.urls import as_given

_BLOCK_BYTES = 1 << 16
_MOST_LOST_CONNECTIONS = 32
"""After so many files in a row, the server is taken to be gone."""


class Mirror:
    """Its files are sparse: they have their sizes, and take room only for what was filled in."""

    def __init__(self, bucket: Bucket, folder: Path, given: str, go_on: Callable[[], None]) -> None:
        """`folder` stands for the bucket. All that is below the name `given` must be added."""
        self._bucket, self._folder, self._go_on = bucket, folder, go_on
        self._whole_folders, self._listed_folders = [given], set[str]()
        self._filled: dict[str, set[int]] = {}
        self._lock = Lock()
        self._lost_connections = 0
        self.contents = Contents()
        self.unusable_keys: list[str] = []
        self.failures: dict[str, OSError] = {}
        """The files that could not be read, and the folders that could not be listed."""
        self.has_left_input = False
        """Whether anything was listed beside or above what was given."""

    def add(self, objects: Mapping[str, Entry]) -> None:
        names = {key: name_inside(key) for key in objects}
        for key, name in names.items():  # folders first, since a file may have a folder's name
            if name is not None:
                self.contents.add_folder(name if key.endswith("/") else name.rpartition("/")[0])
        try:
            for name in self.contents.folders:
                (self._folder / name).mkdir(exist_ok=True)
            for key, name in names.items():
                entry = objects[key]
                if name is not None and name not in self.contents.folders:
                    self._add_file(name, entry)
                elif entry.size:  # an empty one only marks a folder
                    self.unusable_keys.append(key)
        except OSError as error:
            raise cannot_copy(error) from error

    def _add_file(self, name: str, entry: Entry) -> None:
        if name not in self.contents.files:
            self._go_on()
            self.contents.add_file(name, entry)
            with (self._folder / name).open("wb") as file:
                file.truncate(entry.size)
        elif self.contents.files[name].key != entry.key:
            self.unusable_keys.append(entry.key)

    def list_folder(self, path: Path, whole: bool = False) -> None:
        """List a folder that lies outside the input: what is directly in it, or the `whole`."""
        if not path.is_relative_to(self._folder):
            return
        name = name_under(path, self._folder)
        with self._lock:
            if any(Path(name).is_relative_to(one) for one in self._whole_folders):
                return
            if name in self.contents.files or (name in self._listed_folders and not whole):
                return
            self.has_left_input = True
            self._listed_folders.add(name)
            try:
                self.add(self._bucket.objects(f"{name}/".lstrip("/"), one_level=not whole))
            except OSError as error:
                # Credentials are often good for the given prefix alone.
                if whole or error.errno != errno.EACCES:
                    self.failures[name] = error
                return
            self._whole_folders += [name] if whole else []

    def fill(self, path: Path, start: int, size: int | None) -> None:
        self._go_on()
        if not path.exists():
            self.list_folder(path.parent)
        name = name_under(path, self._folder)
        if not path.is_relative_to(self._folder) or name not in self.contents.files:
            return  # the caller finds it missing
        if name in self.failures:
            raise self.failures[name]
        entry, filled = self.contents.files[name], self._filled.setdefault(name, set())
        stop = entry.size if size is None else min(start + size, entry.size)
        end_block = -(-stop // _BLOCK_BYTES)
        for block in range(start // _BLOCK_BYTES, end_block):
            if block not in filled:
                # The more of a file was needed, the more is read ahead.
                count = min(max(end_block - block, len(filled) // 8), PIECE_BYTES // _BLOCK_BYTES)
                self._fetch(name, block * _BLOCK_BYTES, count * _BLOCK_BYTES)
                filled.update(range(block, block + count))

    def _fetch(self, name: str, start: int, size: int) -> None:
        entry = self.contents.files[name]
        try:
            data = self._bucket.read(entry, start, min(start + size, entry.size))
        except OSError as error:
            self.failures[name] = error
            self._lost_connections += error.errno == errno.ECONNRESET
            if self._lost_connections >= _MOST_LOST_CONNECTIONS:
                url = as_given(self._bucket.url / name)
                raise ProfileError(f"{url}: cannot be read: {error.strerror}.") from None
            raise
        self._lost_connections = 0
        try:
            with (self._folder / name).open("r+b") as file:
                file.seek(start)
                file.write(data)
        except OSError as error:
            raise cannot_copy(error) from error
