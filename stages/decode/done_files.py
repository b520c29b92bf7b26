"""The `.done` file that the collector writes beside each file that it has finished."""

import re
from pathlib import Path

from pipeline.problems import Problems
from stages.sources.regular_files import is_regular


def stated_size(path: Path, problems: Problems) -> int | None:
    """How many bytes the collector wrote to `path`, if it said."""
    done = Path(f"{path}.done")
    if not is_regular(done, problems):
        return None
    try:
        with done.open("rb") as file:
            stated = re.search(rb"filesize\s*:\s*(\d{1,18})", file.read(256))
    except OSError as error:
        detail = f"{error.strerror}, so the size of its file is not checked."
        problems.note(done, "unreadable_file", 1, detail)
        return None
    return int(stated[1]) if stated else None
