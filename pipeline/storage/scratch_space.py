"""A folder for a spilled profile's parts, or for copies of the input. It is locked while in use."""

import atexit
import fcntl
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from pipeline.errors import ProfileError, no_scratch

_PREFIX = "npuflow-spill-"
_LOCK = "lock"


@contextmanager
def spill_folder(parent: Path, needed_bytes: int) -> Iterator[Path]:
    """A new folder under `parent`, removed when the block ends. Raises if there is no room."""
    remove_abandoned(parent)
    folder = parent / f"{_PREFIX}{uuid4().hex}"
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True)
            # After Ctrl-C or SIGTERM, the command exits without waiting for this thread.
            stack.callback(remove := atexit.register(partial(_remove, folder)))
            stack.callback(atexit.unregister, remove)
            # It gets its name once it is held, so that no other run finds it free.
            lock = stack.enter_context((folder / "new").open("w"))
            with suppress(OSError):  # where there are no locks, no other run can take it either
                fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "new").rename(folder / _LOCK)
            free_bytes = shutil.disk_usage(folder).free
        except OSError as error:
            raise no_scratch(parent, error) from error
        if free_bytes < needed_bytes:
            raise ProfileError(
                f"{parent}: has {free_bytes / 1e9:,.1f} GB free, and a profile that does not fit "
                f"in memory needs about {needed_bytes / 1e9:,.1f} GB of scratch space. Free some, "
                "set executor.scratch to another folder, or raise executor.memory_limit."
            )
        yield folder


def remove_abandoned(parent: Path) -> None:
    """Remove the folders of runs that were killed. A live run's is locked, and stays."""
    for path in parent.glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError), path.open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(path.parent)


def _remove(folder: Path) -> None:
    with suppress(OSError):
        # Under a new name, it gets no more files from threads that are still at work.
        folder = folder.rename(folder.with_name(f"{_PREFIX}{uuid4().hex}"))
        # The lock goes last, so that a kill here leaves the folder to the next run.
        for part in folder.iterdir():
            if part.is_dir():
                shutil.rmtree(part)
            elif part.name != _LOCK:
                part.unlink()
    shutil.rmtree(folder, ignore_errors=True)
