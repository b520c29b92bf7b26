"""Finds stages through entry points or in a user's file, and imports only those asked for."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from inspect import getdoc
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.config.references import parse_reference
from pipeline.config.user_code import load_references
from pipeline.errors import ConfigError, suggest
from pipeline.options import Options

if TYPE_CHECKING:
    from pipeline.stage import Stage

GROUP = "npuflow.stages"


@cache
def extensions() -> list[EntryPoint]:
    """Return the entry points of every `npuflow.*` group. Cached, since it reads each package."""
    found = entry_points()
    groups = sorted(group for group in found.groups if group.startswith("npuflow."))
    return [entry for group in groups for entry in found.select(group=group)]


@cache
def registered() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in extensions() if entry.group == GROUP}


def load_entry(noun: str, entry: EntryPoint) -> object:
    try:
        return entry.load()
    except ConfigError:  # it already names the faulty entry point, which this one loaded
        raise
    except Exception as error:
        raise ConfigError(
            f"{noun} '{entry.name}' cannot be imported from {entry.value}: {type(error).__name__}: "
            f"{error}. Repair or remove the package that provides it."
        ) from error


def load_stage(name: str) -> tuple["Stage", ...]:
    """Import the stage with this name, and return its parts. Most stages have one."""
    if reference := parse_reference(name):
        place = Path(reference.place).absolute() if reference.is_file else reference.place
        whole = f"{place}:{reference.name}"
        return stage_parts(load_references([whole])[whole].value, name)
    if name not in registered():
        advice = suggest(name, registered())
        if ".py" in name:
            advice = "Name a stage of your own by its file and its variable: file.py:NAME."
        raise ConfigError(f"there is no stage '{name}'. {advice}")
    entry = registered()[name]
    rivals = {one.value for one in extensions() if (one.group, one.name) == (GROUP, name)}
    if len(rivals) > 1:
        raise ConfigError(
            f"two packages provide a stage '{name}': {' and '.join(sorted(rivals))}. Rename one."
        )
    return stage_parts(load_entry("stage", entry), f"stage '{name}': {entry.value}")


def stage_parts(found: object, label: str) -> tuple["Stage", ...]:
    """The parts of what an entry point or a reference names. `label` says which, in an error."""
    from pipeline.stage import Stage

    parts = found if isinstance(found, tuple) else (found,)
    if not parts or not all(isinstance(part, Stage) for part in parts):
        advice = "Name a variable that holds npuflow.Stage(function, ...)."
        if type(found).__name__ == "Rule":
            advice = "It is a rule: list it under the advisor's `rules`."
        raise ConfigError(f"{label} is not a Stage or a tuple of them. {advice}")
    return parts


def options_model(parts: tuple["Stage", ...]) -> type[Options]:
    return next((part.options for part in parts if part.options is not Options), Options)


def describe(parts: tuple["Stage", ...]) -> str:
    docs = [part.doc for part in parts] + [getdoc(part.function) or "" for part in parts]
    return next(filter(None, docs), "").partition("\n")[0]
