"""The commands, environment variables and keys that users set."""

from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from npuflow._cli.app import app
from pipeline.config.model import Config
from pipeline.config.registry import describe, load_stage, options_model, registered
from pipeline.options import Key, keys_of

ENVIRONMENT = {
    "NPUFLOW_DEBUG": "`1` ends a run at its first failure, with the traceback.",
    "POLARS_MAX_THREADS": "The threads of polars. Unless it is set, the command sets it to the "
    "usable cores, up to 32. `executor.threads` wins over it.",
    "SLURM_CPUS_PER_TASK": "Limits the usable cores.",
    "SLURM_CPUS_ON_NODE": "The same, where `SLURM_CPUS_PER_TASK` is not set.",
    "SLURM_MEM_PER_NODE": "Limits the default of `executor.memory_limit`.",
    "SLURM_MEM_PER_CPU": "The same, times the CPUs, where `SLURM_MEM_PER_NODE` is not set.",
}


def commands() -> dict[str, Any]:
    """Return typer's command objects, with keys such as "npuflow export"."""
    top: Any = get_command(app)
    return {"npuflow": top} | {f"npuflow {name}": one for name, one in top.commands.items()}


def is_flag(parameter: Any) -> bool:
    return bool(parameter.opts[0].startswith("-"))


def config_keys() -> list[Key]:
    return list(keys_of(Config))


def stages() -> Iterator[tuple[str, str, list[Key]]]:
    """Yield the name, description and options of each stage that comes with npuflow."""
    for name, entry in sorted(registered().items()):
        if entry.dist and entry.dist.name == "npuflow":
            parts = load_stage(name)
            yield name, describe(parts), list(keys_of(options_model(parts)))
