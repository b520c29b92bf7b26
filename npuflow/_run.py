"""Runs a config from Python."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.config.loading import load_config
from pipeline.execute import runner
from pipeline.run_cache import clearing_run_caches
from pipeline.storage.stored_tables import StoredTables
from pipeline.timings import Timings
from stages.sources.find import find_profiles

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Result:
    """A finished run."""

    output: Path
    exit_code: int
    """What the command would exit with: 0, 3 for damaged input, or 4 for a failed gate."""
    tables: Mapping[str, pl.DataFrame]
    """Each is read from the output folder when it is asked for."""
    timings: Timings


@clearing_run_caches()
def run(
    config: PathLike | Mapping[str, Any],
    *,
    input: PathLike | Sequence[PathLike] | Mapping[str, PathLike] | None = None,
    output: PathLike | None = None,
) -> Result:
    """Run a config file, or a mapping with the same keys. It prints nothing.

    `input` and `output` replace the config's. The result reads Parquet, so the `parquet` sink
    is added where the config lacks it. Raises ConfigError, ProfileError when nothing could be read,
    OutputError or ExecutorError.
    """
    source = config if isinstance(config, Mapping) else Path(config)
    loaded = load_config(source, input=input, output=output)
    stages = {**loaded.stages, "parquet": loaded.stages.get("parquet", {})}
    finished = runner.run(
        loaded.model_copy(update={"stages": stages}), find_profiles, runner.Watcher()
    )
    tables = StoredTables(finished.output)
    return Result(finished.output, int(finished.exit_code), tables, finished.timings)
