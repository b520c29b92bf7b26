"""Every table's schema, one module for each area.

Time is int64 nanoseconds since the epoch, and unknown is null.
"""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from pipeline.errors import ConfigError, suggest
from pipeline.problems import PROBLEMS
from pipeline.profile import PROFILE_NAMES
from pipeline.table import Table


@cache
def public_tables() -> dict[str, Table]:
    modules = [import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__)]
    declared = [value for module in modules for value in vars(module).values()]
    values = [PROBLEMS, PROFILE_NAMES, *declared]
    tables = [value for value in values if isinstance(value, Table) and value.public]
    return {table.name: table for table in sorted(tables, key=lambda table: table.name)}


def table(name: str) -> Table:
    """One of npuflow's public tables, for a stage or a rule to name among its needs."""
    if name not in public_tables():
        raise ConfigError(f"there is no table '{name}'. {suggest(name, public_tables())}")
    return public_tables()[name]
