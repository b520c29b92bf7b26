"""The message catalogue: every sentence of the advice and the report, in each language.

Each area has a TOML file in this folder. The key `report.title` is the table `[title]` of
`report.toml`, which holds `en` and `zh`. A message is a `str.format` template with two more
formats: `{cost:time}` for nanoseconds and `{size:bytes}`.
"""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from string import Formatter
from typing import Any

LANGUAGES = ("en", "zh")


def say(key: str, language: str, /, **values: object) -> str:
    area, _, name = key.partition(".")
    return _FORMATTER.vformat(messages(area, language)[name], (), values)


@cache
def messages(area: str, language: str) -> Mapping[str, str]:
    """An area's templates, by their keys without the area."""
    text = files(__name__).joinpath(f"{area}.toml").read_text(encoding="utf-8")
    return dict(_flattened(tomllib.loads(text), language))


def time_text(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6)):
        if abs(ns) >= size:
            return f"{ns / size:,.2f} {unit}"
    return f"{ns / 1e3:.1f} µs"


def bytes_text(size_bytes: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(size_bytes) >= size:
            return f"{size_bytes / size:,.2f} {unit}"
    return f"{size_bytes:.0f} B"


def ranges_text(numbers: Sequence[int], limit: int = 8) -> str:
    """Sorted numbers as `0-3, 7`. Past `limit` ranges, their count stands for the rest."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    parts = [str(first) if first == last else f"{first}-{last}" for first, last in runs[:limit]]
    return ", ".join(parts) + (f", … ({len(numbers)})" if len(runs) > limit else "")


def _flattened(tree: Mapping[str, Any], language: str, path: str = "") -> Iterator[tuple[str, str]]:
    for name, branch in tree.items():
        if any(one in branch for one in LANGUAGES):
            yield path + name, branch[language]
        else:
            yield from _flattened(branch, language, f"{path}{name}.")


class _WithUnits(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        unit = {"time": time_text, "bytes": bytes_text}.get(format_spec)
        return unit(value) if unit else format(value, format_spec)


_FORMATTER = _WithUnits()
