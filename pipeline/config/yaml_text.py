"""YAML as people save it, to plain values that share nothing."""

import re
from pathlib import Path
from typing import Any

import yaml

from pipeline.encodings import encoding_of
from pipeline.errors import ConfigError

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
"""With aliases written out: ten lines of them can stand for a billion values."""

_HINTS = {
    r"\t": "YAML takes spaces where this line has a tab.",
    r"[\xa0\u3000]": "This line has a no-break or full-width space: type a plain one.",
    r"^[ -]*\w+：": "The colon on this line is a full-width one: write ': '.",
    r"^ *\w+:[^\s:]+$": "Put a space after the colon.",
    r'"[^"]*\\': "Put a path with backslashes in single quotes.",
    r"[:-] +\*": "Put a glob that starts with * in quotes.",
    r"[\[{].*\$\{": "Inside brackets, put a path with ${...} in quotes.",
}


_INT, _FLOAT, _DATE = (f"tag:yaml.org,2002:{name}" for name in ("int", "float", "timestamp"))


class _Loader(yaml.SafeLoader):
    """Numbers are decimal. By YAML 1.1, the rank 010 would be 8 and the steps 1:30 would be 90."""

    composed = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is yaml.ScalarNode and implicit[0] and re.fullmatch(r"[-+]?[0-9][0-9_]*", value):
            return _INT
        is_text = tag in (_INT, _DATE) or (tag == _FLOAT and ":" in value)
        return self.DEFAULT_SCALAR_TAG if is_text else tag

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.composed += 1
        if self.composed > MAX_VALUES:  # reading on to the end would take seconds
            raise yaml.MarkedYAMLError(problem=f"it holds over {MAX_VALUES:,} values")
        return super().compose_node(parent, index)


def _whole_number(_: _Loader, node: Any) -> int:
    if len(node.value) > 30 or abs(number := int(node.value)) >= 1 << 63:
        problem = f"the number {node.value:.30} is too large. If it is a name, put it in quotes"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    return number


_Loader.add_constructor(_INT, _whole_number)


def read_yaml(path: Path) -> Any:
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
    try:
        # The loader in C overflows the stack on deep nesting, where this one raises.
        loader = _Loader(text)
        node = loader.get_single_node()
        if node is None:
            return None
        _measure(node, {})
        return unshared(loader.construct_document(node))
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"{origin}: is not valid YAML: {_explain(error, text)}") from error
    except RecursionError:
        raise ConfigError(f"{origin}: is nested too deeply, or an alias holds itself.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        # PyYAML lets Python's own errors through for a value that does not suit its tag.
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"{origin}: is not valid YAML: {reason}.") from error


def unshared(value: Any) -> Any:
    """A copy in which setting a key under one alias leaves the others alone."""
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


def _measure(node: yaml.Node, counted: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """Its values and characters, with aliases written out.

    Also refuses a repeated key, of which PyYAML would keep the last in silence.
    """
    if isinstance(node, yaml.ScalarNode):
        return 1, len(node.value)
    if id(node) in counted:
        return counted[id(node)]
    children = node.value if isinstance(node, yaml.SequenceNode) else []
    if isinstance(node, yaml.MappingNode):
        children = [one for pair in node.value for one in pair]
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"the key '{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
    sizes = [_measure(child, counted) for child in children]
    values, characters = 1 + sum(size[0] for size in sizes), sum(size[1] for size in sizes)
    if values > MAX_VALUES or characters > MAX_BYTES:
        problem = f"with its aliases written out, this holds over {MAX_VALUES:,} values or 1 MiB"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    counted[id(node)] = values, characters
    return values, characters


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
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
