"""Imports the files and modules that a config names, and tells which version of them it got.

A file becomes a module of a package that stands for its folder. So files with one name in two
folders stay apart, `from . import helpers` works, and `sys.path` is left alone.
"""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from threading import RLock
from types import CodeType, ModuleType
from typing import Any

from pipeline.config.references import Reference, parse_reference
from pipeline.config.source_digests import (
    file_digest,
    is_edited,
    module_digest,
    remember_imported,
)
from pipeline.errors import ConfigError, debugging, is_users_file, place_of, suggest

_FOLDER_PREFIX = "_npuflow_folder_"
_lock = RLock()


@dataclass(frozen=True)
class UserCode:
    value: object
    """What the reference names."""
    digest: str
    """Of the source that it was made from."""


def load_references(texts: Iterable[str]) -> dict[str, UserCode]:
    """Import a config's references together, so that they share the tables that they declare.

    Files are run anew on each call, and modules if they were edited. Raises ConfigError.
    """
    references = {text: one for text in texts if (one := parse_reference(text))}
    if not references:
        return {}
    with _lock:
        _start_afresh(list(references.values()))
        modules = {text: _import(one) for text, one in references.items()}
        return {
            text: UserCode(_value(one, modules[text]), _digest(one, modules[text]))
            for text, one in references.items()
        }


class _SourceLoader(SourceFileLoader):
    """Uses no cached bytecode, which misses an edit that keeps the file's size and second."""

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        remember_imported(Path(self.path), source)
        return compile(source, self.path, "exec", dont_inherit=True)


class _Finder:
    """Gives `_SourceLoader` to the modules of a config, whichever of them imports another."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.files: dict[str, str] = {}
        """The paths of the named files, by module name."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.modules and not name.startswith(_FOLDER_PREFIX):
            return None
        if name in self.files:
            spec = ModuleSpec(name, _SourceLoader(name, self.files[name]), origin=self.files[name])
            spec.has_location = True
            return spec
        found = PathFinder.find_spec(name, path)
        if found and isinstance(found.loader, SourceFileLoader):
            found.loader = _SourceLoader(name, found.loader.path)
        return found


_finder = _Finder()


def _start_afresh(references: Sequence[Reference]) -> None:
    """Forget what an earlier run in this process imported, and may since have been edited."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    invalidate_caches()  # a file may be new
    files = [Path(one.place) for one in references if one.is_file]
    _finder.files |= {_module_name(path): str(path) for path in files}
    for folder in {path.parent for path in files}:
        package = _package_name(folder)
        for name in [name for name in list(sys.modules) if name.startswith(f"{package}.")]:
            del sys.modules[name]
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[package] = module_from_spec(spec)

    names = {one.place for one in references if not one.is_file}
    _finder.modules |= names
    replaceable = [name for name in names if _is_replaceable(name)]
    # All or none, since one may hold another's tables.
    if any(is_edited(Path(str(sys.modules[name].__file__))) for name in replaceable):
        for name in replaceable:
            del sys.modules[name]
            parent, _, own = name.rpartition(".")
            if parent in sys.modules:
                vars(sys.modules[parent]).pop(own, None)


def _is_replaceable(name: str) -> bool:
    """Whether it is an imported module of the user's own, and neither a package nor the program."""
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None) or ""
    is_plain = name != "__main__" and not hasattr(module, "__path__") and file.endswith(".py")
    return is_plain and is_users_file(file)


def _package_name(folder: Path) -> str:
    return _FOLDER_PREFIX + sha256(bytes(folder)).hexdigest()[:16]


def _module_name(path: Path) -> str:
    return f"{_package_name(path.parent)}.{path.stem.replace('.', '-')}"


def _import(reference: Reference) -> ModuleType:
    path = Path(reference.place)
    try:
        return import_module(_module_name(path) if reference.is_file else reference.place)
    except (Exception, SystemExit) as error:
        if debugging():
            raise
        raise ConfigError(_import_failure(reference, error)) from error


def _import_failure(reference: Reference, error: BaseException) -> str:
    place, start = reference.place, f"{reference} cannot be imported"
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        where = f"{error.filename}, line {error.lineno}"
        return f"{start}: {type(error).__name__}: {error.msg} ({where})."
    if isinstance(error, OSError) and error.filename == place:
        return (
            f"{place}: cannot be read: {error.strerror}. A file in a config is relative to the "
            "config, and any other to the working directory."
        )
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    if missing and f"{place}.".startswith(f"{missing}.") and not reference.is_file:
        return (
            f"{start}: there is no module '{missing}' on Python's path. For a file, write "
            f"{place.replace('.', '/')}.py:{reference.name}. For an option, put a space after the "
            "colon."
        )
    message = f"{start}: {type(error).__name__}: {error} ({place_of(error)})."
    if missing and reference.is_file and (Path(place).parent / f"{missing}.py").is_file():
        message += f" For the file beside it, write 'from . import {missing}'."
    # The folder's package is nothing that the user wrote.
    return message.replace(_package_name(Path(place).parent), "")


def _value(reference: Reference, module: ModuleType) -> object:
    if not hasattr(module, reference.name):
        where = getattr(module, "__file__", None) or reference.place
        kinds = ("Stage", "Rule")
        names = [name for name, one in vars(module).items() if type(one).__name__ in kinds]
        advice = suggest(reference.name, names) if names else "It defines no Stage and no Rule."
        raise ConfigError(f"{where}: has no name '{reference.name}'. {advice}")
    return getattr(module, reference.name)


def _digest(reference: Reference, module: ModuleType) -> str:
    return file_digest(Path(reference.place)) if reference.is_file else module_digest(module)
