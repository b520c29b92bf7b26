"""The message catalogue: every sentence of the advice and the report, in each language.

Each area has a TOML file in this folder. The key `report.title` is the table `[title]` of
`report.toml`, which holds `en` and `zh`. A message is a `str.format` template with three more
formats: `{cost:time}` for nanoseconds, `{size:bytes}`, and `{share:percent}` for a gain's share.
"""

import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from string import Formatter
from typing import Any

from stages.model.messages.number_text import bytes_text, percent, time_text

LANGUAGES = ("en", "zh")


def say(key: str, language: str, /, **values: object) -> str:
    area, _, name = key.partition(".")
    return _FORMATTER.vformat(messages(area, language)[name], (), values)


@cache
def messages(area: str, language: str) -> Mapping[str, str]:
    """An area's templates, by their keys without the area."""
    text = files(__name__).joinpath(f"{area}.toml").read_text(encoding="utf-8")
    return dict(_flattened(tomllib.loads(text), language))


def _flattened(tree: Mapping[str, Any], language: str, path: str = "") -> Iterator[tuple[str, str]]:
    for name, branch in tree.items():
        if any(one in branch for one in LANGUAGES):
            yield path + name, branch[language]
        else:
            yield from _flattened(branch, language, f"{path}{name}.")


class _WithUnits(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        unit = {"time": time_text, "bytes": bytes_text, "percent": percent}.get(format_spec)
        return unit(value) if unit else format(value, format_spec)


_FORMATTER = _WithUnits()
