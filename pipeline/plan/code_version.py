"""Identifies the code by a hash of its files, since an edit does not change a version number."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from pipeline.config.registry import GROUP, extensions
from pipeline.version import __version__

MAX_READ_BYTES = 1 << 20
"""A larger file is data or a compiled library, and counts by its size."""


def code_version(stages: Iterable[str]) -> dict[str, str]:
    """Return `version+hash` by package: the engine, these stages, and other npuflow plugins."""
    names = set(stages)
    versions = {"pipeline": __version__}
    for entry in extensions():
        package = entry.module.partition(".")[0]
        if package not in versions and (entry.group != GROUP or entry.name in names):
            versions[package] = entry.dist.version if entry.dist else ""
    return {package: f"{number}+{_digest(package)}" for package, number in versions.items()}


@cache
def _digest(package: str) -> str:
    """Hash a package's files, once: the code that is already imported does not change either."""
    spec, digest = find_spec(package), sha256()
    places = (spec.submodule_search_locations or filter(None, [spec.origin])) if spec else ()
    for place in map(Path, places):
        for path in _files(place):
            size = path.stat().st_size
            digest.update(os.fsencode(f"{path.relative_to(place)} {size}\n"))
            if size <= MAX_READ_BYTES:
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if name != "__pycache__" and name[0] != ".")
        paths = (Path(folder, name) for name in sorted(names) if name[0] != ".")
        yield from filter(Path.is_file, paths)
