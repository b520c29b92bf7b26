"""Finds stages by name through entry points, and imports only those that are asked for."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from inspect import getdoc

from pipeline.errors import ConfigError, suggest
from pipeline.stage import Stage

GROUP = "npuflow.stages"


@cache
def registered() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def load_stage(name: str) -> tuple[Stage, ...]:
    """The parts of a stage."""
    if name not in registered():
        raise ConfigError(f"there is no stage '{name}'. {suggest(name, registered())}")
    entry = registered()[name]
    try:
        found = entry.load()
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"stage '{name}' cannot be imported from {entry.value}: {error}. "
            "Reinstall or remove the package that provides it."
        ) from error
    parts = found if isinstance(found, tuple) else (found,)
    if not parts or not all(isinstance(part, Stage) for part in parts):
        raise ConfigError(f"stage '{name}': {entry.value} is not a Stage or a tuple of them.")
    return parts


def describe(parts: tuple[Stage, ...]) -> str:
    return parts[0].doc or (getdoc(parts[0].function) or "").partition("\n")[0]
