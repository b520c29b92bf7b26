"""Copes with standard streams that are closed, full or no longer read, as in a batch job."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from pipeline.errors import OutputError


def open_closed_streams() -> None:
    """Open closed standard streams on /dev/null, so that no result file gets their descriptor."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    sys.stderr = sys.stderr or os.fdopen(2, "w")


def log(line: str) -> None:
    """Write a line to stderr. If that fails, the run goes on without a log."""
    try:
        sys.stderr.write(f"{line}\n")
        sys.stderr.flush()
    except OSError:
        _abandon(sys.stderr)


@contextmanager
def printing() -> Iterator[None]:
    """Turn a full disk under stdout into OutputError, and ignore a pipe that was closed."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError as error:  # as after `| head`
        _abandon(sys.stdout)
        if error.__context__ is not None:
            raise error.__context__ from None  # the command's own exit, or its error
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if error.filename is not None or not is_full:
            raise
        _abandon(sys.stdout)
        raise OutputError(f"the standard output cannot be written: {error.strerror}.") from error


def _abandon(stream: TextIO) -> None:
    """Point a broken stream at /dev/null, so that Python's flush at exit does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def plain(text: str) -> str:
    """Return the text with its control characters escaped, so that it is safe on a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda one: f"\\x{ord(one[0]):02x}", text)
