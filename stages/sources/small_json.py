"""The small JSON files that describe a capture."""

import json
from pathlib import Path
from typing import Any

from pipeline.context import Context
from pipeline.encodings import encoding_of
from pipeline.problems import Problems
from stages.sources.names import WORKER_INFO, part_named
from stages.sources.regular_files import is_regular

MAX_BYTES = 64 << 20
"""Real ones have a few kB, or a few MB with the groups of a very large job."""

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


def read_object(path: Path | None, problems: Problems) -> Json:
    """Empty if there is no file, or if it cannot be read, which is counted as damage."""
    if path is None or (path.exists() and not is_regular(path, problems)):
        return {}
    try:
        with path.open("rb") as file:
            if (size := path.stat().st_size) > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
            raw = file.read(size)
        return parse_object(raw.decode(encoding_of(raw)))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        detail = f"What it says of the capture is left out ({cause}). Copy the file again."
        problems.damage(path, "unreadable_metadata", 1, detail)
        return {}


def worker_info(context: Context) -> Json:
    """A profile's `profiler_info*.json`. Call it through `context.once`."""
    return read_object(part_named(context.profile, WORKER_INFO), context.problems)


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
