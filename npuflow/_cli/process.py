"""Sets up the command's own process: encodings, thread pools, allocators, signals and the exit."""

import atexit
import ctypes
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

_JEMALLOC = "dirty_decay_ms:10000,oversize_threshold:0,lg_extent_max_active_fit:20"
"""For polars: keep freed memory for ten seconds, large blocks too, and reuse it for any size."""
_GLIBC_MALLOC = {-8: 1, -4: 0, -1: 1 << 30}
"""For numpy, M_ARENA_MAX, M_MMAP_MAX and M_TRIM_THRESHOLD: one heap for all threads and sizes."""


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


def size_thread_pools(threads: int | None) -> None:
    """Call before importing polars and numpy, or each starts a thread per core of the host."""
    from pipeline.execute.resources import default_threads

    if threads is not None:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    os.environ.setdefault("POLARS_MAX_THREADS", str(default_threads()))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _reuse_memory(threads or default_threads())


def _reuse_memory(threads: int) -> None:
    """Make the allocators keep freed memory, so that the next column causes no page faults."""
    if sys.platform != "linux":
        return
    # With the 64 KiB pages of some Arm kernels, a huge page is 512 MiB.
    huge = ",thp:always" if os.sysconf("SC_PAGE_SIZE") == 4096 else ""
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"narenas:{threads // 4 + 1},{_JEMALLOC}{huge}")
    # All threads share the lock of a single heap, and its gain is measured only for two.
    if threads <= 2 and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in _GLIBC_MALLOC.items():
            mallopt(option, value)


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
