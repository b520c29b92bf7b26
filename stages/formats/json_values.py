"""Parses a JSON object, and picks values of a known type out of it."""

import json
from typing import Any

Json = dict[str, Any]


def parse_object(text: str | bytes) -> Json:
    """The JSON object in a text or in UTF-8 bytes. Raises ValueError if there is none."""
    try:
        value = json.loads(text, parse_float=_number)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(value, dict):
        raise ValueError("it holds no JSON object")
    return value


def _number(text: str) -> float:
    """A JSON float. 8.0 becomes the integer 8, since some tools save integers that way."""
    return int(text[:-2]) if text.endswith(".0") else float(text)


def section(value: Any, *keys: str) -> Json:
    """The object under a path of keys; empty where there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def whole_number(value: Any, max_digits: int = 9) -> int | None:
    """A non-negative integer that is written as a number or as text. None for -1 and all else."""
    text = str(value).strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= max_digits else None


def epoch_time(value: Any) -> int:
    """A time of up to 19 digits, in the unit that it is written in. 0 if there is none."""
    return whole_number(value, max_digits=19) or 0


def text_of(value: Any) -> str | None:
    """A value as text, with `?` for half a surrogate pair, which JSON allows and UTF-8 does not."""
    return None if value is None else str(value).encode(errors="replace").decode()
