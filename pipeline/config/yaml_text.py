"""Reads the YAML of a config into dicts, lists and scalars, with ruamel.yaml."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tag import Tag

from pipeline.encodings import encoding_of
from pipeline.errors import ConfigError

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
"""Counted with aliases written out, since ten lines of aliases can stand for a billion values."""

_HINTS = {
    r"\t": "YAML takes spaces where this line has a tab.",
    r"[\xa0\u3000]": "This line has a no-break or full-width space: type a plain one.",
    r"^[ -]*\w+：": "The colon on this line is a full-width one: write ': '.",
    r"^ *\w+:[^\s:]+$": "Put a space after the colon.",
    r'"[^"]*\\': "Put a path with backslashes in single quotes.",
    r"[:-] +\*": "Put a glob that starts with * in quotes.",
    r"[\[{].*\$\{": "Inside brackets, put a path with ${...} in quotes.",
}
"""Advice to add to a syntax error, by a pattern that the faulty line matches."""

_SCALAR_TYPES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"([-+]?[0-9][0-9_]*\.|\.[0-9])[0-9_]*([eE][-+][0-9]+)?"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}
"""How an unquoted value is read. All else is text, such as 1:30, 0x1f, 1e3 and 2026-01-02."""


class _Resolver(VersionedResolver):
    """Gives the syntax of YAML 1.1, with the types of `_SCALAR_TYPES`."""

    processing_version = (1, 1)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and implicit[0]:
            for name, pattern in _SCALAR_TYPES.items():
                if re.fullmatch(pattern, value):
                    return Tag(suffix=f"tag:yaml.org,2002:{name}")
        return super().resolve(kind, value, (False, False))


class _Scanner(Scanner):
    """Ends a key at its colon in `{ranks:[0, 1]}`, `[csv:]` and `*alias: 1`."""

    def scan_plain(self) -> Any:
        token = super().scan_plain()
        if self.flow_level and self.reader.peek(-1) == ":" and self.reader.peek() in ",[]{}":
            self._unread_colon(token)
        return token

    def scan_anchor(self, token_class: Any) -> Any:
        token = super().scan_anchor(token_class)
        if token.value.endswith(":"):
            self._unread_colon(token)
        return token

    def _unread_colon(self, token: Any) -> None:
        token.value = token.value[:-1].rstrip(" \n")
        self.reader.pointer -= 1
        self.reader.index -= 1
        self.reader.column -= 1


class _Composer(Composer):
    """Stops at `MAX_VALUES`, since reading a larger file to its end would take seconds."""

    count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.count += 1
        if self.count > MAX_VALUES:
            raise MarkedYAMLError(problem=f"it holds over {MAX_VALUES:,} values")
        return super().compose_node(parent, index)


class _Constructor(SafeConstructor):
    """Reads integers as decimal, so that the rank 010 is 10, and refuses those over 64 bits."""

    def construct_yaml_int(self, node: Any) -> int:
        if len(node.value) > 30 or abs(number := int(node.value)) >= 1 << 63:
            problem = f"the number {node.value:.30} is too large. If it is a name, put it in quotes"
            raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return number


_Constructor.add_default_constructor("int")


def read_yaml(path: Path) -> Any:
    """Return the value of a YAML file. Raises ConfigError, which names the file."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except IsADirectoryError:
        raise ConfigError(
            f"{path}: is a folder, not a YAML config. Give a profile with -i."
        ) from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}. Give a YAML file.") from error
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{path}: is over 1 MiB, so it is no config. Give a profile with -i.")
    return parse_yaml(_decoded(raw, path), str(path))


def parse_yaml(text: str, origin: str) -> Any:
    """Return the value of a YAML text. `origin` names the text in a ConfigError."""
    # The parser in C overflows the stack on deep nesting, where the pure one raises.
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Scanner = _Resolver, _Scanner
    yaml.Composer, yaml.Constructor = _Composer, _Constructor
    yaml.composer.warn_double_anchors = False
    try:
        node = yaml.compose(text)
        if node is None:
            return None
        _check_size_and_keys(node, {})
        return unshared(yaml.constructor.construct_document(node))
    except MarkedYAMLError as error:
        raise ConfigError(f"{origin}: is not valid YAML: {_explain(error, text)}") from error
    except RecursionError:
        raise ConfigError(f"{origin}: is nested too deeply, or an alias holds itself.") from None
    except (YAMLError, ValueError, LookupError, AttributeError, TypeError, AssertionError) as error:
        # The library lets Python's own errors through for a value that does not suit its tag.
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"{origin}: is not valid YAML: {reason}.") from error


def unshared(value: Any) -> Any:
    """Return a deep copy in which each alias is a separate object, which can be changed alone."""
    if isinstance(value, dict):
        return {key: unshared(one) for key, one in value.items()}
    return [unshared(one) for one in value] if isinstance(value, list) else value


def _decoded(raw: bytes, path: Path) -> str:
    refusal = ConfigError(f"{path}: is not text in UTF-8, UTF-16 or GBK. Save it as UTF-8.")
    try:
        text = raw.decode(encoding_of(raw))
    except UnicodeDecodeError as error:
        raise refusal from error
    if "\0" in text:
        raise refusal
    return text


def _check_size_and_keys(node: Node, counted: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """Return how many values and characters a node holds, with its aliases written out.

    Raises if that is too many, or if a key is repeated, which the library misses beside `<<`.
    """
    if isinstance(node, ScalarNode):
        return 1, len(node.value)
    if id(node) in counted:
        return counted[id(node)]
    children = node.value if isinstance(node, SequenceNode) else []
    if isinstance(node, MappingNode):
        children = [one for pair in node.value for one in pair]
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, ScalarNode)):
            if key.value in seen:
                problem = f"the key '{key.value}' is given twice"
                raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
    sizes = [_check_size_and_keys(child, counted) for child in children]
    values, characters = 1 + sum(size[0] for size in sizes), sum(size[1] for size in sizes)
    if values > MAX_VALUES or characters > MAX_BYTES:
        problem = f"with its aliases written out, this holds over {MAX_VALUES:,} values or 1 MiB"
        raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    counted[id(node)] = values, characters
    return values, characters


def _explain(error: MarkedYAMLError, text: str) -> str:
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    what = ", ".join(filter(None, [error.context, error.problem]))
    if not marks:
        return f"{what}."
    lines = text.splitlines()
    for number in (n for mark in marks for n in (mark.line, mark.line - 1) if 0 <= n < len(lines)):
        for pattern, hint in _HINTS.items():
            if re.search(pattern, lines[number][:500]):
                return f"line {number + 1}: {what}. {hint}"
    return f"line {min(marks[0].line + 1, len(lines))}: {what}."
