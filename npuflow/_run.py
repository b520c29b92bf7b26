"""Runs a config or a preset from Python."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from npuflow._presets import VendorForm, config_file, preset, vendor_layout_settings
from npuflow._result import PathLike, Result
from pipeline.config.loading import load_config
from pipeline.errors import ConfigError
from pipeline.execute import runner
from pipeline.run_cache import clearing_run_caches
from pipeline.storage.stored_tables import StoredTables
from stages.sources.find import find_profiles

_LOG = logging.getLogger("npuflow")
_LOG.addHandler(logging.NullHandler())  # with no handler at all, Python prints warnings


class _LoggingWatcher(runner.Watcher):
    """Logs a run's messages, and keeps its warnings for the result's summary."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def tell(self, message: str) -> None:
        _LOG.info(message)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        _LOG.warning(message)


@clearing_run_caches()
def run(
    config: PathLike | Mapping[str, Any],
    *,
    input: PathLike | Sequence[PathLike] | Mapping[str, PathLike] | None = None,
    output: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Result:
    """Run a config file, a preset by its name, or a mapping with a config's keys. Prints nothing.

    `input` and `output` replace the config's. `settings` change single keys, as `--set` does:
    `{"select.ranks": [0, 1], "language": "zh"}`. The result reads Parquet, so the `parquet` sink
    is added where the config lacks it. Raises ConfigError, ProfileError when nothing could be read,
    OutputError or ExecutorError. Warnings go to the logger `npuflow`.
    """
    source = config if isinstance(config, Mapping) else config_file(os.fspath(config))
    loaded = load_config(source, input=input, output=output, overrides=_checked(settings))
    stages = {**loaded.stages, "parquet": loaded.stages.get("parquet", {})}
    watcher = _LoggingWatcher()
    finished = runner.run(loaded.model_copy(update={"stages": stages}), find_profiles, watcher)
    tables, warnings = StoredTables(finished.output), tuple(watcher.warnings)
    return Result(finished.output, int(finished.exit_code), tables, finished.timings, warnings)


def analyze(
    input: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
) -> Result:
    """What `npuflow analyze` does: the account of time, advice, blame and the report. See `run`."""
    return run(preset("analyze"), input=input, output=output, settings=settings)


def export(
    input: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
    vendor_layout: bool = False,
    vendor_form: VendorForm | None = None,
) -> Result:
    """What `npuflow export` does: the op summary and the statistics. See `run`.

    `vendor_layout` also writes the vendor's folders. `vendor_form` implies it, and chooses their
    `text` files, the `database` or `both`.
    """
    changes = vendor_layout_settings(vendor_layout, vendor_form) | _checked(settings)
    return run(preset("export"), input=input, output=output, settings=changes)


def _checked(settings: object) -> dict[str, Any]:
    if settings is None:
        return {}
    if not isinstance(settings, Mapping) or not all(isinstance(key, str) for key in settings):
        raise ConfigError(
            f"settings: give a dict, as in {{'select.ranks': [0, 1]}}, not {settings!r:.80}."
        )
    return dict(settings)
