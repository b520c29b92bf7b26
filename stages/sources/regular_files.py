"""Only regular files are opened: a pipe or a device would block its reader, or never end."""

import os
from pathlib import Path

from pipeline.problems import Problems


def is_regular(path: Path, problems: Problems) -> bool:
    """Whether there is a file to read. Anything else that has its name is counted as damage."""
    # Unlike the path's own tests, these do not raise for a name that may not be looked up.
    if os.path.isfile(path):  # noqa: PTH113
        return True
    if os.path.exists(path):  # noqa: PTH110
        report_irregular(path, problems)
    return False


def report_irregular(path: Path, problems: Problems) -> None:
    detail = "It is a pipe, a device or a folder, and is not read. Copy the file again."
    problems.damage(path, "not_a_file", 1, detail)
