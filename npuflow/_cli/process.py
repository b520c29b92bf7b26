"""Sets up the command's own process: encodings, thread pools, allocators, signals and the exit."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from npuflow._cli.streams import log, plain
from pipeline.errors import ConfigError, ExitCode, NpuflowError, ProfileError, debugging
from pipeline.execute.shell_quoting import command_line

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(BaseException):
    """Raised on Ctrl-C or SIGTERM. Not a KeyboardInterrupt, since typer would catch that."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def as_command() -> Iterator[None]:
    """Turns errors and signals into a message and an exit code."""
    _use_utf8()
    _catch_signals()
    try:
        yield
    except Stopped as stop:
        _fail(f"stopped by {signal.Signals(stop.number).name}.", stop, 128 + stop.number)
    except NpuflowError as error:
        if debugging():
            raise
        _fail(str(error), error, error.exit_code)
    finally:
        gc.freeze()  # so that Python's exit does not scan every object for garbage


@contextmanager
def resumable(output: Path | None) -> Iterator[None]:
    """If the run in this block is cut short, add the command that continues it to the error."""
    # Importing polars replaced our Ctrl-C handler with one that wakes no waiting thread.
    _catch_signals()
    try:
        yield
    except (Stopped, NpuflowError) as error:
        has_begun = output is not None and os.access(output, os.W_OK) and output.is_dir()
        if has_begun and not isinstance(error, ConfigError | ProfileError):
            again = command_line(["npuflow", *sys.argv[1:]])
            error.add_note(f"Finished profiles are kept. To continue: {again}")
        raise


def _use_utf8() -> None:
    # A batch job often has the C locale, in which Python could not open a Chinese path.
    if sys.getfilesystemencoding() in ("ascii", "iso8859-1"):
        os.environ["PYTHONUTF8"] = "1"
        if not sys.flags.ignore_environment and "utf8" not in sys._xoptions:
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")


def _catch_signals() -> None:
    def stop(number: int, _: object) -> None:
        for one in _STOP_SIGNALS:  # a second one need not wait for the tidying up
            signal.signal(one, signal.SIG_DFL)
        raise Stopped(number)

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)


def _fail(message: str, error: BaseException, code: int = ExitCode.FAILED) -> NoReturn:
    """Exits at once. Python would wait for the threads of the profiles in flight."""
    with suppress(OSError):  # the output may be on the disk that is full
        sys.stdout.flush()
    log(plain("\n".join([f"npuflow: {message}", *getattr(error, "__notes__", ())])))
    atexit._run_exitfuncs()
    os._exit(code)
