"""The small JSON files that describe a capture."""

from pathlib import Path

from pipeline.context import Context
from pipeline.encodings import encoding_of
from pipeline.inputs.on_demand import need_bytes
from pipeline.problems import Problems
from stages.formats.json_values import Json, parse_object
from stages.sources.file_names import WORKER_INFO, part_named
from stages.sources.regular_files import is_regular

MAX_BYTES = 64 << 20
"""Real ones have a few kB, or a few MB with the groups of a very large job."""


def read_object(path: Path | None, problems: Problems) -> Json:
    """The JSON object in a file. Empty if there is none, or it is unreadable, which is damage."""
    if path is None or (path.exists() and not is_regular(path, problems)):
        return {}
    try:
        need_bytes(path, MAX_BYTES)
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


def peek_object(path: Path) -> Json:
    """As `read_object`, while finding profiles: the stage that reads the file reports damage."""
    return read_object(path, Problems())


def worker_info(context: Context) -> Json:
    """A profile's `profiler_info*.json`. Call it through `context.once`."""
    return read_object(part_named(context.profile, WORKER_INFO), context.problems)
