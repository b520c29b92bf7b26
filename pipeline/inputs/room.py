"""The errors of a scratch folder that has no room for a copy of the input."""

import shutil
from pathlib import Path

_ADVICE = "Free some space, or set executor.scratch to another folder."


class NoRoom(Exception):
    """The message follows the input's path."""


def require_room(folder: Path, needed_bytes: int) -> None:
    if (free_bytes := shutil.disk_usage(folder).free) < needed_bytes:
        raise NoRoom(
            f"needs another {needed_bytes / 1e6:,.0f} MB of scratch space, and "
            f"{free_bytes / 1e6:,.0f} MB are free. {_ADVICE}"
        )


def cannot_copy(error: OSError) -> NoRoom:
    return NoRoom(f"cannot be copied to scratch space: {error.strerror}. {_ADVICE}")
