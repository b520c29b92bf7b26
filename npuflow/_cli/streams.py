"""Standard streams that are closed, full or no longer read, as a batch job's may be."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from pipeline.errors import OutputError


def open_closed_streams() -> None:
    """Or the first file that a run opens would take the number, and get the log."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    sys.stderr = sys.stderr or os.fdopen(2, "w")


def log(line: str) -> None:
    """A run outlives its log: the results and the exit code say all that the log does."""
    try:
        sys.stderr.write(f"{line}\n")
        sys.stderr.flush()
    except OSError:
        _abandon(sys.stderr)


@contextmanager
def printing() -> Iterator[None]:
    """Around a command: output that cannot be written is a failure, unless its reader left."""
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
        if error.filename is not None or error.errno not in (
            errno.ENOSPC,
            errno.EDQUOT,
            errno.EFBIG,
        ):
            raise
        _abandon(sys.stdout)
        raise OutputError(f"the standard output cannot be written: {error.strerror}.") from error


def _abandon(stream: TextIO) -> None:
    """Python would try its buffer again at the exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def plain(text: str) -> str:
    """Text from a profile, with the characters that would steer a terminal spelled out."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda one: f"\\x{ord(one[0]):02x}", text)
