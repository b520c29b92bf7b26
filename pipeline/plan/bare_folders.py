"""Finds the folders that lie beside profiles and hold none, as a crashed experiment leaves them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.files import PRIVATE
from pipeline.profile import Profile


def bare_folders(root: Path, profiles: Sequence[Profile]) -> Iterator[Path]:
    """They are looked for from `root` down to the folder in which the profiles' paths part."""
    paths = {one.path for one in profiles}
    if not paths or not all(root in path.parents for path in paths):
        return
    holders = {folder for path in paths for folder in (path, *path.parents)}
    last = Path(os.path.commonpath([path.parent for path in paths]))
    for parent in (last, *last.parents):
        if parent.is_relative_to(root):
            others = (folder for folder in parent.glob("[!.]*/") if folder not in holders)
            yield from sorted(filter(_could_hold_a_profile, others))


def _could_hold_a_profile(folder: Path) -> bool:
    """A link such as `latest` leads to a profile that was found under its own name."""
    is_output = os.path.exists(folder / PRIVATE)  # noqa: PTH110
    return not (is_output or folder.is_symlink() or folder.name == "__MACOSX")
