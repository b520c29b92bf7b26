"""How a config names a user's stage or rule: `file.py:NAME` or `module:NAME`."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

_WORD = r"[^\W\d]\w*"
PATTERN = rf"(.+?\.py|{_WORD}(?:\.{_WORD})*):({_WORD})"

RULES_PATH = ("stages", "advisor", "rules")
HOLDERS = (RULES_PATH, ("stages",))
"""The mappings of a config whose keys may be references."""


class Reference(NamedTuple):
    place: str
    """A file's path, or a module's name."""
    name: str

    @property
    def is_file(self) -> bool:
        return self.place.endswith(".py")

    def __str__(self) -> str:
        return f"{self.place}:{self.name}"


def parse_reference(text: object) -> Reference | None:
    match = re.fullmatch(PATTERN, text) if isinstance(text, str) else None
    return Reference(match[1], match[2]) if match else None


def references_by_stage(stages: Mapping[str, Mapping[str, Any]]) -> dict[str, list[str]]:
    """The references that each stage's results depend on: its own name, or its rules."""
    found = {name: [name] for name in stages if parse_reference(name)}
    _, stage, option = RULES_PATH
    if isinstance(rules := stages.get(stage, {}).get(option), Mapping):
        found[stage] = [key for key in rules if parse_reference(key)]
    return found


def split_key(key: str, known: Collection[str]) -> list[str]:
    """Split a dotted key, as `--set` takes it, and keep a reference in it whole.

    Under one of the `known` keys and stages, a colon is just part of a name, such as an op's.
    """
    for holder in HOLDERS:
        for start in (holder, holder[1:]):  # `stages.` may be left out
            prefix = "".join(f"{part}." for part in start)
            match = re.fullmatch(rf"{re.escape(prefix)}(?!py:)({PATTERN})((?:\..*)?)", key)
            if not match:
                continue
            first, _, rest = match[1].partition(".")
            if holder == RULES_PATH or first not in known or rest.startswith("py:"):
                return [*holder, match[1], *match[4].split(".")[1:]]
    return key.split(".")
