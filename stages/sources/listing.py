"""What a folder holds."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.inputs.on_demand import need_folder
from pipeline.problems import Problems
from stages.sources.file_names import Name
from stages.sources.regular_files import report_irregular

_PROFILE_FILE = re.compile(r".*\.(?:json|csv|db)(?:\.gz|\.\d+|-wal|-journal)?", re.IGNORECASE)
"""A pipe or a socket with such a name is reported. One with any other name is ignored."""


@dataclass
class Listing:
    """The names of a folder's files and subfolders. Each folder is listed only once."""

    path: Path
    problems: Problems
    file_names: list[str] = field(default_factory=list)
    folder_names: list[str] = field(default_factory=list)
    _children: dict[str, "Listing"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            need_folder(self.path)
            with os.scandir(self.path) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError as error:
            detail = f"The folder cannot be listed ({error.strerror}). Profiles in it are left out."
            self.problems.damage(self.path, "unreadable_folder", 1, detail)
            return
        for entry in entries:
            # Unlike the entry's own tests, these do not raise for a link that leads to itself.
            linked = entry.is_symlink()
            if os.path.isdir(entry) if linked else entry.is_dir():  # noqa: PTH112
                self.folder_names.append(entry.name)
            elif os.path.isfile(entry) if linked else entry.is_file():  # noqa: PTH113
                self.file_names.append(entry.name)
            elif _PROFILE_FILE.fullmatch(entry.name) and os.path.exists(entry):  # noqa: PTH110
                report_irregular(Path(entry), self.problems)
            elif linked:
                detail = "A link that leads to no file or folder."
                self.problems.note(Path(entry), "broken_link", 1, detail)

    def has_file(self, name: Name) -> bool:
        return any(map(name.fullmatch, self.file_names))

    def files(self, *names: Name) -> list[Path]:
        return [self.path / one for name in names for one in self.file_names if name.fullmatch(one)]

    def folders(self, *names: Name) -> list["Listing"]:
        found = (one for name in names for one in self.folder_names if name.fullmatch(one))
        return [self.child(one) for one in found]

    def child(self, name: str) -> "Listing":
        if name not in self._children:
            self._children[name] = Listing(self.path / name, self.problems)
        return self._children[name]
