"""Export, analyse and compare profiles of Ascend NPUs. The names here are the public ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from npuflow._private_packages import claim

claim()

if TYPE_CHECKING:
    from npuflow._compare import compare
    from npuflow._result import Result
    from npuflow._result import open as open
    from npuflow._run import analyze, export, run
    from pipeline.errors import ConfigError, ExecutorError, NpuflowError, OutputError, ProfileError
    from pipeline.stage import Options, Stage
    from pipeline.table import Column, Table
    from pipeline.timings import Timings
    from pipeline.version import __version__
    from stages.advise.rule import Finding, NotChecked, Rule
    from stages.model.tables import table

# Each is imported on first use, so that `npuflow --help` loads neither polars nor Dask.
_NAMES_BY_MODULE = {
    "npuflow._compare": ["compare"],
    "npuflow._result": ["Result", "open"],
    "npuflow._run": ["analyze", "export", "run"],
    "pipeline.errors": [
        "ConfigError",
        "ExecutorError",
        "NpuflowError",
        "OutputError",
        "ProfileError",
    ],
    "pipeline.stage": ["Options", "Stage"],
    "pipeline.table": ["Column", "Table"],
    "pipeline.timings": ["Timings"],
    "pipeline.version": ["__version__"],
    "stages.advise.rule": ["Finding", "NotChecked", "Rule"],
    "stages.model.tables": ["table"],
}

# `open` is public too. Here, it would hide Python's own after `from npuflow import *`.
__all__ = [
    "Column",
    "ConfigError",
    "ExecutorError",
    "Finding",
    "NotChecked",
    "NpuflowError",
    "Options",
    "OutputError",
    "ProfileError",
    "Result",
    "Rule",
    "Stage",
    "Table",
    "Timings",
    "__version__",
    "analyze",
    "compare",
    "export",
    "run",
    "table",
]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'npuflow' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "open"]
