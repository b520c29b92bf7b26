"""Starts a comparison's second process while the command still imports its libraries.

Starting a worker takes as long as reading a trace of 100 MB. A comparison is known to have two
profiles or more before any is found, so its worker can start on a core that would be idle.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pipeline.config.model import Config
from pipeline.execute.resources import MAX_THREADS, usable_cores
from pipeline.execute.worker_process import WorkerProcess

_waiting: list[WorkerProcess] = []


@contextmanager
def early_worker(config: Config) -> Iterator[None]:
    """Within the block, the default executor may take a worker that has already started."""
    threads = min((config.executor.threads or usable_cores()) // 2, MAX_THREADS)
    if config.sided and config.executor.kind == "auto" and threads:
        with suppress(OSError):  # if the executor needs a process, it tries again and reports it
            _waiting.append(worker := WorkerProcess(threads))
            worker.import_stages(list(config.stages))
    try:
        yield
    finally:
        if unused := take_early_worker():
            unused.stop()


def take_early_worker() -> WorkerProcess | None:
    """The caller has to stop it."""
    return _waiting.pop() if _waiting else None
