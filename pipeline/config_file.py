"""Reads a config from YAML or a mapping, and applies the command line's overrides."""

import os
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from pipeline.config import Config, Sides, listed
from pipeline.errors import ConfigError
from pipeline.registry import registered
from pipeline.validation import validate

MAX_CONFIG_BYTES = 1 << 20


def load_config(
    source: Path | Mapping[str, Any],
    *,
    input: object = None,
    output: Path | None = None,
    settings: Sequence[str] = (),
    overrides: Mapping[str, object] | None = None,
) -> Config:
    """`settings` are `key.path=value` texts, and win over `overrides`, keyed by `key.path`.

    Paths in a file are relative to that file; all others to the working directory.
    """
    if isinstance(source, Path):
        origin, folder, data = str(source), source.parent, _read(source)
    else:
        origin, folder, data = "config", Path(), deepcopy(dict(source))
    data["stages"] = _stages_by_name(data.get("stages"), origin)
    folders = {"input": folder, "output": folder}
    changes = [*(overrides or {}).items(), *map(_parse_setting, settings)]
    for key, value in changes:
        _assign(data, key, value, origin)
        folders[key.partition(".")[0]] = Path()
    for key, given in (("input", input), ("output", output)):
        if given:
            data[key] = _resolve(given, Path(), None)
        elif data.get(key) is not None:
            data[key] = _resolve(data[key], folders[key], f"{origin}: {key}")
    paths = data.pop("input", None)
    if isinstance(paths, Mapping):
        data["input"] = validate(Sides, paths, origin, ["input"])
    elif paths is not None:
        data["input"] = listed(paths)
    return validate(Config, {**data, "origin": origin}, origin)


class _Loader(yaml.SafeLoader):
    """YAML that refuses a repeated key, where PyYAML would keep the last in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}. Give a YAML file.") from error
    if len(raw) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{path}: is over 1 MiB, so it is no config. Give a profile with -i.")
    data = _parse_yaml(raw, str(path))
    if not isinstance(data, dict):
        raise ConfigError(f"{path}: must hold keys such as 'input', 'output' and 'stages'.")
    return data


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise ConfigError(f"{origin}: is not valid YAML in UTF-8: {reason}") from error


def _stages_by_name(entries: object, origin: str) -> dict[str, Any]:
    if isinstance(entries, Mapping):
        entries = [{name: options} for name, options in entries.items()]
    if not isinstance(entries, list | tuple) or not entries:
        raise ConfigError(f"{origin}: stages: list at least one. `npuflow stages` shows them all.")
    stages: dict[str, Any] = {}
    for entry in entries:
        pair = {entry: None} if isinstance(entry, str) else entry
        if not isinstance(pair, Mapping) or len(pair) != 1:
            raise ConfigError(
                f"{origin}: stages: each entry is a name, or one name with its options indented "
                "under it, as in '- decode: {chunk_size: 64MiB}'."
            )
        [(name, options)] = pair.items()
        if name in stages:
            raise ConfigError(f"{origin}: stages.{name}: is listed twice. Keep one.")
        stages[name] = {} if options is None else options
    return stages


def _parse_setting(setting: str) -> tuple[str, object]:
    key, equals, value = setting.partition("=")
    if not equals or not key:
        raise ConfigError(f"--set {setting}: write key.path=value, as in --set select.ranks=[0,1].")
    return key.strip(), _parse_yaml(value, f"--set {key}")


def _assign(data: dict[str, Any], key: str, value: object, origin: str) -> None:
    path = key.split(".")
    if path[0] in registered():
        path.insert(0, "stages")
    if path == ["stages"]:
        value = _stages_by_name(value, origin)
    for name in path[:-1]:
        if data.get(name) is None:
            data[name] = {}
        data = data[name]
        if not isinstance(data, dict):
            raise ConfigError(f"{origin}: {key}: '{name}' is a value, and has no keys under it.")
    data[path[-1]] = value


def _resolve(value: object, folder: Path, place: str | None) -> object:
    """Make paths absolute. `place` is where they were written; a shell's paths are taken as is."""
    if isinstance(value, Mapping):
        return {key: _resolve(one, folder, place) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [_resolve(one, folder, place) for one in value]
    if not isinstance(value, str | os.PathLike):
        raise ConfigError(f"{place}: {value!r} is not a path. Put it in quotes.")

    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"{place}: the environment variable {match[1]} is not set.")
        return os.environ[match[1]]

    text = os.fspath(value)
    if place is not None:
        text = os.path.expanduser(re.sub(r"\$\{(\w+)\}", variable, text))  # noqa: PTH111
    return Path(os.path.normpath(folder.absolute() / text))
