"""What an archive or a part of a bucket holds, by names such as `job/rank0/trace.json`."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.profile import Entry

MAX_DEPTH = 64
_MAX_PART_BYTES, _MAX_NAME_BYTES = 255, 3072
"""Linux takes 4,096 bytes for a path, which includes the scratch folder's."""


def name_inside(stored: str) -> str | None:
    """A stored name as a path below a folder. None if it would leave that, or is impossible."""
    parts = [part for part in stored.split("/") if part not in ("", ".")]
    try:
        sizes = [len(os.fsencode(part)) for part in parts]
    except UnicodeEncodeError:
        return None
    is_too_long = max(sizes, default=0) > _MAX_PART_BYTES or sum(sizes) > _MAX_NAME_BYTES
    if ".." in parts or "\0" in stored or len(parts) > MAX_DEPTH or is_too_long:
        return None
    return "/".join(parts)


def name_under(path: Path, root: Path) -> str:
    """The name of a path that is known to be `root`, whose name is empty, or to lie below it."""
    return "/".join(path.parts[len(root.parts) :])


@dataclass
class Contents:
    files: dict[str, Entry] = field(default_factory=dict)
    folders: dict[str, list[str]] = field(default_factory=lambda: {"": []})
    """The names of what lies directly in each folder."""

    def add_file(self, name: str, entry: Entry) -> None:
        if name not in self.files:
            self._enter(name)
        self.files[name] = entry

    def add_folder(self, name: str) -> None:
        if name not in self.folders:
            self._enter(name)
            self.folders[name] = []

    def _enter(self, name: str) -> None:
        self.add_folder(parent := name.rpartition("/")[0])
        self.folders[parent].append(name)

    def at_and_below(self, name: str) -> list[str]:
        """The names of a file, or of a folder and all that is in it. None of a missing one."""
        if name not in self.folders:
            return [name] if name in self.files else []
        return [name, *(one for child in self.folders[name] for one in self.at_and_below(child))]
