"""Reads a config from YAML or a mapping, and applies the command line's overrides."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.config.model import Config, Sides, listed
from pipeline.config.references import HOLDERS, parse_reference, split_key
from pipeline.config.registry import registered
from pipeline.config.validation import validate
from pipeline.config.yaml_text import parse_yaml, read_yaml, unshared
from pipeline.errors import ConfigError, suggest
from pipeline.urls import input_url, looks_like_url, refuse_url

MAX_PATH_LENGTH = 4096
"""The longest path that Linux can open."""

_PATH_KEYS = (
    "input",
    "output",
    "executor.scratch",
    "executor.scheduler_file",
    "executor.tls.ca_file",
    "executor.tls.cert",
    "executor.tls.key",
)


def load_config(
    source: Path | Mapping[str, Any],
    *,
    input: object = None,
    output: str | os.PathLike[str] | None = None,
    settings: Sequence[str] = (),
    overrides: Mapping[str, object] | None = None,
) -> Config:
    """Read and check a config, from a YAML file or a mapping.

    `overrides` maps `key.path` to a value. `settings` are `key.path=value` texts, applied last.
    Paths in a file are relative to that file, and all others to the working directory.
    """
    if isinstance(source, Path):
        origin, folder, data = str(source), source.parent, read_yaml(source)
    else:
        origin, folder, data = "config", Path(), unshared(dict(source))
    if not isinstance(data, dict):
        raise ConfigError(
            f"{origin}: must hold keys such as 'input', 'output' and 'stages', "
            "each followed by a plain colon and a space."
        )
    _check_top_level(data, origin)
    data["stages"] = _stages_by_name(data.get("stages"), origin)
    changes = [*(overrides or {}).items(), *map(parse_setting, settings)]
    _resolve_references(data, folder, origin)
    for key, value in changes:
        _assign(data, _key_path(key, data, folder, origin), key, value, origin)
        _resolve_references(data, Path(), origin)

    given = {key: one for key, one in (("input", input), ("output", output)) if one is not None}
    for key, value in given.items():
        data[key] = _resolve(value, Path(), f"{origin}: {key}", takes_urls=key == "input")
    for key in _PATH_KEYS:
        holder, name = _parent_mapping(data, key)
        if key not in given and holder.get(name) is not None:
            changed = [one for one, _ in changes]
            holder[name] = _resolve_config_path(holder[name], key, folder, changed, origin)
    holder, _ = _parent_mapping(data, "executor.address")
    if isinstance(holder.get("address"), str):
        holder["address"] = _expand_variables(holder["address"], f"{origin}: executor.address")

    data = {key: value for key, value in data.items() if value is not None}
    data["stages"] = {name: one for name, one in data["stages"].items() if one is not False}
    if not data["stages"]:
        raise ConfigError(f"{origin}: stages: list at least one. `npuflow stages` shows them all.")
    if isinstance(data.get("input"), Mapping):
        data["input"] = validate(Sides, data["input"], origin, ["input"])
    elif "input" in data:
        data["input"] = listed(data["input"])
        if not all(isinstance(one, Path) for one in data["input"]):
            raise ConfigError(f"{origin}: input: write a path, a list of paths, or base and other.")
    return validate(Config, data, origin).coming_from(origin)


def _check_top_level(data: Mapping[Any, Any], origin: str) -> None:
    """Check the version and top-level keys first, so that `stage:` is reported as a typo."""
    if data.get("version") not in (None, 1):
        raise ConfigError(
            f"{origin}: version: this npuflow reads version 1, not {data['version']!r}. "
            "Write 'version: 1', or upgrade npuflow."
        )
    for key in data:
        if key not in Config.model_fields:
            advice = suggest(str(key), Config.model_fields)
            if key in registered():
                advice = "It is a stage: list it under 'stages'."
            raise ConfigError(f"{origin}: {key}: unknown key. {advice}")


def _stages_by_name(entries: object, origin: str) -> dict[str, Any]:
    if isinstance(entries, Mapping):
        entries = [{name: options} for name, options in entries.items()]
    stages: dict[str, Any] = {}
    for entry in entries if isinstance(entries, list | tuple) else filter(None, [entries]):
        pair = {entry: None} if isinstance(entry, str) else entry
        if not isinstance(pair, Mapping) or len(pair) != 1:
            raise ConfigError(
                f"{origin}: stages: each entry is a name, or one name with its options indented "
                f"under it, as in '- decode: {{chunk_size: 64MiB}}', not {str(entry)[:80]}."
            )
        [(name, options)] = pair.items()
        if name in stages:
            raise ConfigError(f"{origin}: stages.{name}: is listed twice. Keep one.")
        stages[str(name)] = _stage_options(str(name), options, origin)
    return stages


def _stage_options(name: str, options: object, origin: str) -> object:
    """`false` leaves a stage out, so that --set can drop one from a preset."""
    if options is False and name not in registered() and not parse_reference(name):
        raise ConfigError(f"{origin}: stages.{name}: no such stage. {suggest(name, registered())}")
    return {} if options is None or options is True else unshared(options)


def parse_setting(setting: str) -> tuple[str, object]:
    key, equals, value = setting.partition("=")
    key = key.strip()
    if not equals or not all(_split(key)):
        raise ConfigError(f"--set {setting}: write key.path=value, as in --set select.ranks=[0,1].")
    return key, parse_yaml(value, f"--set {key}")


def _split(key: str) -> list[str]:
    return split_key(key, [*Config.model_fields, *registered()]) if ":" in key else key.split(".")


def _key_path(key: str, data: dict[str, Any], folder: Path, origin: str) -> list[str]:
    """The parts of a key. A file in it is the one that the config lists with that spelling, or
    else is relative to the working directory."""
    path = _split(key)
    for holder in HOLDERS:
        depth = len(holder)
        if tuple(path[:depth]) == holder and len(path) > depth:
            as_listed = _resolved_reference(path[depth], folder, origin)
            is_listed = as_listed in _mapping_at(data, holder)
            path[depth] = (
                as_listed if is_listed else _resolved_reference(path[depth], Path(), origin)
            )
    return path


def _resolve_references(data: dict[str, Any], folder: Path, origin: str) -> None:
    """Make the files of stages and rules absolute, so that every process finds the same."""
    for holder in HOLDERS:
        mapping = _mapping_at(data, holder)
        entries = list(mapping.items())
        mapping.clear()
        for key, options in entries:
            whole = _resolved_reference(key, folder, origin)
            if whole in mapping:
                raise ConfigError(f"{origin}: {'.'.join(holder)}.{key}: is listed twice. Keep one.")
            has_defaults = parse_reference(key) and (options is None or options is True)
            mapping[whole] = {} if has_defaults else options


def _resolved_reference(key: str, folder: Path, origin: str) -> str:
    reference = parse_reference(key)
    if reference is None or not reference.is_file:
        return key
    return f"{_resolve(reference.place, folder, f'{origin}: {key}', expand=True)}:{reference.name}"


def _mapping_at(data: dict[str, Any], path: Sequence[str]) -> dict[str, Any]:
    return _parent_mapping(data, ".".join([*path, ""]))[0]


def _assign(data: dict[str, Any], path: list[str], key: str, value: object, origin: str) -> None:
    if path[0] not in Config.model_fields:
        if path[0] not in registered():
            advice = suggest(path[0], [*Config.model_fields, *registered()])
            if key.endswith(".py"):
                advice = f"Name a stage of your own by its file and its variable: {key}:NAME."
            raise ConfigError(f"{origin}: {key}: unknown key. {advice}")
        path.insert(0, "stages")
    if path == ["stages"]:
        value = _stages_by_name(value, origin)
    elif path[:-1] == ["stages"]:
        if value is False and parse_reference(path[-1]) and path[-1] not in data["stages"]:
            advice = suggest(path[-1], data["stages"])
            raise ConfigError(f"{origin}: {key}: the config has no such stage. {advice}")
        value = _stage_options(path[-1], value, origin)
    for name in path[:-1]:
        if data.get(name) is None or data[name] is False:
            data[name] = {}
        data = data[name]
        if not isinstance(data, dict):
            raise ConfigError(f"{origin}: {key}: '{name}' is a value, and has no keys under it.")
    data[path[-1]] = unshared(value)


def _parent_mapping(data: Any, key: str) -> tuple[dict[str, Any], str]:
    """For the key `a.b.c`, return the mapping at `a.b` (empty if there is none) and `c`."""
    *parents, name = key.split(".")
    for parent in parents:
        data = data[parent] if isinstance(data.get(parent), dict) else {}
    return data, name


def _resolve_config_path(
    value: object, key: str, folder: Path, changed: Sequence[str], origin: str
) -> object:
    if isinstance(value, Mapping):
        return {
            name: _resolve_config_path(one, f"{key}.{name}", folder, changed, origin)
            for name, one in value.items()
        }
    if any(f"{key}.".startswith(f"{one}.") for one in changed):
        folder = Path()
    is_input = key.partition(".")[0] == "input"
    return _resolve(value, folder, f"{origin}: {key}", expand=True, takes_urls=is_input)


def _resolve(
    value: object, folder: Path, place: str, expand: bool = False, takes_urls: bool = False
) -> object:
    """Make each path in `value` absolute from `folder`. `expand` also replaces ~ and ${NAME}."""
    if isinstance(value, Mapping):
        return {key: _resolve(one, folder, place, expand, takes_urls) for key, one in value.items()}
    if isinstance(value, list | tuple | Iterator):  # such as `Path.glob` gives
        return [_resolve(one, folder, place, expand, takes_urls) for one in value]
    if not isinstance(value, str | os.PathLike):
        raise ConfigError(f"{place}: {value!r:.80} is not a path. Put it in quotes.")
    text = os.fspath(value)
    if expand and isinstance(value, str):
        text = os.path.expanduser(_expand_variables(text, place))  # noqa: PTH111
    text = with_home(text, folder)
    if takes_urls and looks_like_url(text, folder):
        return input_url(text, place)
    refuse_url(text, folder, place)
    if not text or "\0" in text or len(text) > MAX_PATH_LENGTH:
        raise ConfigError(f"{place}: {text!r:.80} is not a path.")
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise ConfigError(
            f"{place}: {text!r} cannot be a file name in this locale. Set PYTHONUTF8=1."
        ) from None
    try:
        whole = (folder / text).absolute()
    except FileNotFoundError:
        raise ConfigError(
            f"{place}: {text!r} is relative to a working directory that was deleted. Change to "
            "one that exists."
        ) from None
    path = Path()
    for part in whole.parts:
        # `link/..` is the parent of the link's target. Other links are left unresolved.
        path = Path(os.path.realpath(path)).parent if part == ".." else path / part
    return path


def with_home(text: str, folder: Path) -> str:
    """Expand a `~/` that no shell has, as in a quoted glob. A real folder `~` comes first."""
    is_home = text.startswith("~/") and not os.path.lexists(folder / "~")
    return os.path.expanduser(text) if is_home else text  # noqa: PTH111


def _expand_variables(text: str, place: str) -> str:
    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise ConfigError(f"{place}: the environment variable {match[1]} is not set.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", variable, text)
