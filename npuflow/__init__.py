"""Export, analyse and compare profiles of Ascend NPUs. The names here are the public ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from npuflow._private_packages import claim

claim()

if TYPE_CHECKING:
    from npuflow._compare import compare
    from npuflow._run import Result, run
    from pipeline.errors import ConfigError, ExecutorError, NpuflowError, OutputError, ProfileError
    from pipeline.stage import Options, Stage
    from pipeline.table import Column, Table
    from pipeline.timings import Timings
    from pipeline.version import __version__
    from stages.advise.rule import Finding, NotChecked, Rule
    from stages.model.tables import table

# Each is imported on first use, so that `npuflow --help` loads neither polars nor Dask.
_HOMES = {
    "Column": "pipeline.table",
    "ConfigError": "pipeline.errors",
    "ExecutorError": "pipeline.errors",
    "Finding": "stages.advise.rule",
    "NotChecked": "stages.advise.rule",
    "NpuflowError": "pipeline.errors",
    "Options": "pipeline.stage",
    "OutputError": "pipeline.errors",
    "ProfileError": "pipeline.errors",
    "Result": "npuflow._run",
    "Rule": "stages.advise.rule",
    "Stage": "pipeline.stage",
    "Table": "pipeline.table",
    "Timings": "pipeline.timings",
    "__version__": "pipeline.version",
    "compare": "npuflow._compare",
    "run": "npuflow._run",
    "table": "stages.model.tables",
}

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
    "compare",
    "run",
    "table",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'npuflow' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
