"""Submits profiles to Dask workers. The run goes on if a worker dies."""

import math
import os
import pickle
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from queue import Empty, SimpleQueue
from uuid import uuid4

from distributed import Client, Future, KilledWorker

from pipeline.config.model import Executor
from pipeline.errors import ExecutorError
from pipeline.execute.dask_cluster import connected, local_shape, started, worth_spreading
from pipeline.execute.profile_task import Outcome, ProfileJob, lost
from pipeline.execute.resources import memory_limit_bytes
from pipeline.execute.worker_requests import Spread, outcome_in, run_setup, worker_function
from pipeline.plan.planner import Plan
from pipeline.version import __version__

MAX_CHECKED_PATHS = 200
"""How many input paths each worker checks at the start. Each task also checks its own."""

_LEAST_EXPECTED_SLOTS = 4
"""A user's cluster may have no worker yet, or grow once it has work."""


def on_workers(
    plan: Plan,
    scratch: Path,
    jobs: Sequence[ProfileJob],
    on_done: Callable[[Outcome], None],
    tell: Callable[[str], None],
) -> None:
    executor = plan.config.executor
    threads, worker_bytes = executor.threads, None
    if executor.kind == "local":
        limit_bytes = executor.memory_limit or memory_limit_bytes()
        workers, threads, worker_bytes = local_shape(executor, jobs, limit_bytes)
        cluster = started(workers, threads)
    else:
        cluster = connected(executor)
    arguments = (__version__, threads, run_setup(plan, scratch, jobs, worker_bytes))
    with cluster as client:
        try:
            slots = sum(client.nthreads().values())
            if executor.kind == "address":
                # A scratch folder of the user's choice may be one that only its own node sees.
                slots = 1 if executor.scratch else max(slots, _LEAST_EXPECTED_SLOTS)
            spread = worth_spreading(executor, jobs, slots)
            _Run(client, executor, arguments, spread, tell).process(jobs, on_done)
        except (OSError, CancelledError) as error:
            raise ExecutorError(
                f"The connection to the Dask scheduler was lost: {error}"
            ) from error


@dataclass
class _Run:
    client: Client
    executor: Executor
    arguments: tuple[object, ...]
    """Those of `worker_function` that are the same for every task."""
    spread: Collection[str]
    """The ids of the profiles whose devices and windows are tasks of their own."""
    tell: Callable[[str], None]

    def process(self, jobs: Sequence[ProfileJob], on_done: Callable[[Outcome], None]) -> None:
        # Dask blames a worker's death on every task that it had, also on those that only waited.
        blamed = []
        for job, result in self._results(jobs, self.executor.profiles_in_flight):
            if isinstance(result, KilledWorker):
                blamed.append(job)
            else:
                on_done(result)
        for job, result in self._results(blamed, 1):
            if isinstance(result, KilledWorker):
                result = lost(
                    job,
                    f"{result.allowed_failures + 1} workers died while processing it alone, most "
                    "likely for lack of memory. Give the workers more.",
                )
            on_done(result)

    def _results(
        self, jobs: Sequence[ProfileJob], at_once: int | None
    ) -> Iterator[tuple[ProfileJob, Outcome | KilledWorker]]:
        """Submit the jobs with falling priority, and yield each when it has ended."""
        if not jobs:
            return
        task, declared_bytes = worker_function(), self._declared_memory()
        running: dict[Future[bytes | str], ProfileJob] = {}
        ended: SimpleQueue[Future[bytes | str]] = SimpleQueue()

        def submit(place: int, job: ProfileJob) -> None:
            is_spread = job.profile.id in self.spread
            needs_bytes = 0 if is_spread else min(job.memory_bytes, declared_bytes)
            future = self.client.submit(
                partial(task, *self.arguments, pickle.dumps(Spread(job) if is_spread else job)),
                key=f"profile-{uuid4().hex}",
                priority=-place,
                resources={"memory": needs_bytes} if needs_bytes else None,
            )
            running[future] = job
            future.add_done_callback(ended.put)

        held_back = enumerate(jobs)
        for numbered in islice(held_back, at_once):
            submit(*numbered)
        self._wait_for_a_worker()  # after submitting, since an adaptive cluster starts none before
        self._check_workers(jobs)
        while running:
            try:
                future = ended.get(timeout=1)
            except Empty:
                self._wait_for_a_worker()
                continue
            if (result := _result(future)) is None:
                self._wait_for_a_worker()
                ended.put(future)
                continue
            future.release()
            for numbered in islice(held_back, 1):
                submit(*numbered)
            yield running.pop(future), result

    def _declared_memory(self) -> float:
        """The most `memory` that a worker has declared as a Dask resource. 0 unless all have."""
        workers = self.client.scheduler_info(n_workers=-1).get("workers", {}).values()
        declared: list[float] = [worker["resources"].get("memory", 0) for worker in workers]
        return max(declared) if declared and all(declared) else 0

    def _check_workers(self, jobs: Sequence[ProfileJob]) -> None:
        """Raise unless every worker has the same code and can reach the input and the output."""
        some = [job.profile.source for job in jobs[:: math.ceil(len(jobs) / MAX_CHECKED_PATHS)]]
        # A path that is missing here too is a broken profile, so no worker is blamed for it.
        sample = pickle.dumps([path for path in some if os.access(path, os.F_OK)])
        answers = self.client.run(worker_function(), *self.arguments, sample, on_error="return")
        for address, answer in sorted(answers.items()):
            # An OSError means that the worker is unreachable. The scheduler will drop it.
            if not isinstance(answer, bytes | OSError):
                raise ExecutorError(f"The Dask worker {address} cannot take part: {answer}")

    def _wait_for_a_worker(self) -> None:
        start, told = time.monotonic(), False
        while self.client.status == "running":
            if self.client.nthreads():
                return
            if time.monotonic() - start > self.executor.wait_s:
                raise ExecutorError(
                    f"The Dask scheduler has had no worker for {self.executor.wait_s:g} s. "
                    "Start some, or raise executor.wait_s."
                )
            if not told:
                self.tell("waiting for a Dask worker")
                told = True
            time.sleep(0.2)
        raise ConnectionError("it has closed")


def _result(future: "Future[bytes | str]") -> Outcome | KilledWorker | None:
    """What a finished task gave, or None if its worker has since died and Dask is redoing it."""
    try:
        answer = future.result(timeout=5)
    except TimeoutError:
        return None
    except KilledWorker as error:
        return error
    if isinstance(answer, str):
        raise ExecutorError(f"A Dask worker cannot take part: {answer}")
    return outcome_in(answer)
