"""Hashes a user's source files, as this process runs them, for the resume keys.

A file that was imported counts as it was then. Otherwise, results of the old code would be stored
under the key of the edited one.
"""

import ast
import sys
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from uuid import uuid4

_imported: dict[Path, str] = {}
"""The hash of each file when npuflow last imported it."""
_first_seen: dict[Path, str] = {}
"""The hash of each file that Python imports only once."""


def remember_imported(path: Path, source: bytes) -> None:
    _imported[path] = sha256(source).hexdigest()


def is_edited(path: Path) -> bool:
    """Whether the file may differ from its module. One that others imported may."""
    return _imported.get(path) != _hash(path)


def file_digest(path: Path) -> str:
    """Of a file that was just imported, and of the files near it that it imports."""
    hashes, pending = {path: _imported[path]}, [path]
    while pending:
        for other, is_relative in _imports_of(pending.pop()):
            if other not in hashes:
                # A relative import is done anew for each run, though maybe only in a function.
                hashes[other] = _hash(other) if is_relative else _as_imported(other)
                pending.append(other)
    return _combined(hashes.values())


def module_digest(module: ModuleType) -> str:
    """Of the Python files of a module's top package. It is never the same twice if there are none,
    as for a notebook's cells."""
    top = sys.modules[module.__name__.partition(".")[0]]
    files = [path for folder in getattr(top, "__path__", ()) for path in Path(folder).rglob("*.py")]
    files = [path for path in files if ".ipynb_checkpoints" not in path.parts]
    if not (own := getattr(module, "__file__", None)):
        return uuid4().hex
    return _combined(_as_imported(path) for path in sorted({Path(own), *files}))


def _as_imported(path: Path) -> str:
    if path not in _imported and path not in _first_seen:
        _first_seen[path] = _hash(path)
    return _imported.get(path) or _first_seen[path]


def _imports_of(path: Path) -> Iterator[tuple[Path, bool]]:
    """Each file near `path` that it may import, and whether by a relative import."""
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # importing it reports that
        return
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, module = (node.level, node.module) if isinstance(node, ast.ImportFrom) else (0, "")
        folder = path.parents[min(max(level, 1), len(path.parents)) - 1]
        for alias in node.names:
            parts = f"{module or ''}.{alias.name}".split(".")
            for stem in (Path(*parts[: last + 1]) for last in range(len(parts)) if parts[last]):
                candidates = (folder / f"{stem}.py", folder / stem / "__init__.py")
                yield from ((one, level > 0) for one in candidates if one.is_file())


def _hash(path: Path) -> str:
    try:
        return sha256(path.read_bytes()).hexdigest()
    except OSError:  # importing it reports that
        return "unreadable"


def _combined(hashes: Iterable[str]) -> str:
    return sha256(" ".join(hashes).encode()).hexdigest()[:16]
