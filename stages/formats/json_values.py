"""Parses a JSON object, and picks values of a known type out of it."""

import json
from typing import Any

Json = dict[str, Any]


def parse_object(text: str | bytes) -> Json:
    """Raises ValueError. Bytes are UTF-8."""
    try:
        value = json.loads(text, parse_float=_number)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(value, dict):
        raise ValueError("it holds no JSON object")
    return value


def _number(text: str) -> float:
    """Some tools save 8 as 8.0."""
    return int(text[:-2]) if text.endswith(".0") else float(text)


def section(value: Any, *keys: str) -> Json:
    """The object under a path of keys; empty where there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def whole_number(value: Any) -> int | None:
    """A rank or a count, which profilers write as a number or as text. -1 stands for none."""
    text = str(value).strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 9 else None


def text_of(value: Any) -> str | None:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot hold."""
    return None if value is None else str(value).encode(errors="replace").decode()
