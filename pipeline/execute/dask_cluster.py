"""Starts a Dask cluster on this machine, or connects to the user's."""

import json
import logging
import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, NamedTuple

import dask.config
import polars as pl
from distributed import Client, LocalCluster, Security
from distributed.process import AsyncProcess

from pipeline.config.model import Executor
from pipeline.errors import ConfigError, ExecutorError, debugging
from pipeline.execute.profile_task import ProfileJob
from pipeline.execute.resources import MAX_THREADS, PROCESS_BYTES, usable_cores

CONNECT_S = 30
LOOPBACK = "127.0.0.1"

_LEAST_SPREAD_BYTES = 256 << 20
"""A smaller profile is done before the tasks of its windows have repaid their cost."""


class LocalShape(NamedTuple):
    workers: int
    threads: int
    worker_bytes: int
    """Each worker's share of the memory. A profile that needs more is spilled."""


def worth_spreading(executor: Executor, jobs: Sequence[ProfileJob], slots: int) -> set[str]:
    """The ids of the large profiles that would, as one task each, leave the other workers idle."""
    fair_bytes = sum(job.files.size_bytes for job in jobs) / max(slots, 1)
    least_bytes = max(1.5 * fair_bytes, 1 if executor.window_rows else _LEAST_SPREAD_BYTES)
    return {job.profile.id for job in jobs if job.files.size_bytes >= least_bytes}


def local_shape(executor: Executor, jobs: Sequence[ProfileJob], limit_bytes: int) -> LocalShape:
    cores, shared_bytes = usable_cores(), limit_bytes - PROCESS_BYTES
    workers = executor.workers or max(min(cores // (executor.threads or 1), MAX_THREADS), 1)
    if not (spread := worth_spreading(executor, jobs, workers)):
        workers = min(workers, executor.profiles_in_flight or len(jobs), len(jobs))
    # Not all stages work in windows, so there are only as many workers as the profiles fit in.
    whole = [job.memory_bytes for job in jobs if job.profile.id not in spread]
    needed_bytes = PROCESS_BYTES + max([PROCESS_BYTES, *whole])
    workers = max(min(workers, shared_bytes // needed_bytes), 1)
    threads = executor.threads or max(min(cores // workers, MAX_THREADS), 1)
    return LocalShape(workers, threads, max(shared_bytes // workers, 1))


@contextmanager
def started(workers: int, threads: int) -> Iterator[Client]:
    """Start a local cluster and yield its client. It listens on loopback, with no dashboard."""
    pl.thread_pool_size()  # this process sizes its own pool before the variable changes
    settings = {
        "distributed.worker.multiprocessing-method": "spawn",
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        # No profile waits at a busy worker while another is idle.
        "distributed.scheduler.worker-saturation": 1.0,
        "distributed.worker.profile.enabled": False,
        # Dask gives up on a worker that takes 15 s to restart, as one on a busy machine may.
        "distributed.deploy.lost-worker-timeout": "365 days",
    }
    with ExitStack() as stack:
        stack.enter_context(_environment(POLARS_MAX_THREADS=str(threads)))
        stack.enter_context(dask.config.set(settings))
        stack.enter_context(_silenced_dask_logs())
        try:
            cluster = _cluster_ignoring_ctrl_c(
                n_workers=workers,
                threads_per_worker=1,
                processes=True,
                host=LOOPBACK,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
                # Dask cannot spill a running query. Each worker keeps to its share itself.
                memory_limit=0,
                silence_logs=logging.CRITICAL,
                death_timeout=120,
            )
        except (OSError, RuntimeError) as error:
            raise ExecutorError(
                f"The worker processes did not start: {error} In a script, call npuflow.run() "
                "under 'if __name__ == \"__main__\":', since each worker imports the script."
            ) from error
        stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        try:
            yield client
        except BaseException:
            # Closing waits for running tasks, whose results nobody will take.
            for nanny in cluster.workers.values():
                if nanny.process is not None and nanny.process.process is not None:
                    cluster.sync(_kill, nanny.process.process)
            raise


def _cluster_ignoring_ctrl_c(**options: Any) -> LocalCluster:
    """Start workers with SIGINT blocked: a terminal sends it to all, but the parent ends them.

    Dask's threads inherit the signal mask, and so does every worker that they start.
    """
    resource_tracker.ensure_running()  # starting it would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return LocalCluster(**options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


async def _kill(process: AsyncProcess) -> None:
    await process.kill()


@contextmanager
def connected(executor: Executor) -> Iterator[Client]:
    """Yield a client of the user's scheduler. The scheduler and its workers are left running."""
    address = executor.address or _address_in(executor.scheduler_file or Path(), executor.wait_s)
    security = None
    if tls := executor.tls:
        for path in filter(None, [tls.ca_file, tls.cert, tls.key]):
            if not os.access(path, os.R_OK):
                raise ConfigError(f"executor.tls: {path} cannot be read.")
        security = Security(
            require_encryption=True,
            tls_ca_file=str(tls.ca_file),
            tls_client_cert=str(tls.cert),
            tls_client_key=str(tls.key) if tls.key else None,
        )
    with _silenced_dask_logs():
        try:
            timeout = min(CONNECT_S, executor.wait_s)
            client = Client(address, security=security, timeout=timeout, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ExecutorError(
                f"{address}: no Dask scheduler can be reached: {error}. Check the address, and "
                "that executor.tls is set if and only if it starts with tls://."
            ) from error
        with client:
            yield client


def _address_in(path: Path, wait_s: float) -> str:
    """Read the address from a scheduler file, with a time limit: Dask would wait for ever."""
    deadline = time.monotonic() + min(CONNECT_S, wait_s)
    while True:
        try:
            return str(json.loads(path.read_bytes())["address"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            if time.monotonic() > deadline:
                raise ExecutorError(
                    f"{path}: holds no scheduler's address: {error}. "
                    "Start `dask scheduler --scheduler-file` with this path."
                ) from error
        time.sleep(0.2)


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    """Set variables for the spawned workers. Afterwards, undo these and those that Dask set."""
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _silenced_dask_logs() -> Iterator[None]:
    """Hide the tracebacks that Dask logs for failures which npuflow reports itself."""
    names = () if debugging() else ("distributed", "distributed.client")
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
