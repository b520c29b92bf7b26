"""Submits profiles to Dask workers. The run goes on if a worker dies."""

import math
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from uuid import uuid4

from distributed import Client, Future, KilledWorker

from pipeline.config.model import Executor
from pipeline.errors import ExecutorError, NpuflowError
from pipeline.execute.dask_cluster import PROCESS_BYTES, connected, local_shape, started
from pipeline.execute.dask_worker import RunSetup, worker_function
from pipeline.execute.profile_task import Outcome, ProfileJob, lost
from pipeline.execute.resources import MemoryGate, memory_limit_bytes
from pipeline.plan.code_version import code_version
from pipeline.plan.planner import Plan
from pipeline.version import __version__

MAX_CHECKED_PATHS = 200
"""How many input paths each worker checks at the start. Each task also checks its own."""


def on_workers(
    plan: Plan,
    scratch: Path,
    jobs: Sequence[ProfileJob],
    on_done: Callable[[Outcome], None],
    tell: Callable[[str], None],
) -> None:
    executor = plan.config.executor
    threads, budget_bytes = executor.threads, math.inf
    if executor.kind == "local":
        limit_bytes = executor.memory_limit or memory_limit_bytes()
        workers, threads = local_shape(executor, len(jobs), limit_bytes)
        budget_bytes = limit_bytes - workers * PROCESS_BYTES
        cluster = started(workers, threads)
    else:
        cluster = connected(executor)  # each of its workers limits its own memory
    kinds = {job.profile.kind for job in jobs}
    stages = tuple({node.name for kind in kinds for node in plan.for_kind(kind).nodes})
    stages = (*stages, *plan.options())
    setup = pickle.dumps(RunSetup(plan.config, scratch, stages, code_version(stages)))
    with cluster as client:
        run = _Dispatcher(client, executor, (__version__, threads, setup), tell)
        try:
            run.check([job.profile.source for job in jobs])
            run.process(jobs, MemoryGate(budget_bytes), on_done)
        except (OSError, CancelledError) as error:
            raise ExecutorError(
                f"The connection to the Dask scheduler was lost: {error}"
            ) from error


class _Dispatcher:
    def __init__(
        self,
        client: Client,
        executor: Executor,
        arguments: tuple[object, ...],
        tell: Callable[[str], None],
    ) -> None:
        self._client = client
        self._executor = executor
        self._arguments = arguments
        self._tell = tell
        self._demand: Future[int] | None = None

    def check(self, paths: Sequence[Path]) -> None:
        """Raise unless every worker has the same code and can reach the input and the output."""
        self._slots()
        some = paths[:: math.ceil(len(paths) / MAX_CHECKED_PATHS)]
        # A path that is missing here too is a broken profile, so no worker is blamed for it.
        sample = pickle.dumps([path for path in some if os.access(path, os.F_OK)])
        answers = self._client.run(worker_function(), *self._arguments, sample, on_error="return")
        for address, answer in sorted(answers.items()):
            # An OSError means that the worker is unreachable. The scheduler will drop it.
            if not isinstance(answer, bytes | OSError):
                raise ExecutorError(f"The Dask worker {address} cannot take part: {answer}")

    def process(
        self, jobs: Sequence[ProfileJob], gate: MemoryGate, on_done: Callable[[Outcome], None]
    ) -> None:
        """Run the jobs. Only as many are submitted as can start, so that they start in order."""
        waiting, task = deque(jobs), worker_function()
        running: dict[Future[bytes | str], ProfileJob] = {}
        ended: SimpleQueue[Future[bytes | str]] = SimpleQueue()
        while waiting or running:
            slots = min(self._slots(), self._executor.profiles_in_flight or len(jobs))
            while waiting and len(running) < slots and gate.fits(waiting[0].memory_bytes):
                job = waiting.popleft()
                gate.take(job.memory_bytes)
                call = partial(task, *self._arguments, pickle.dumps(job))
                future = self._client.submit(call, key=f"profile-{uuid4().hex}")
                running[future] = job
                future.add_done_callback(ended.put)
            try:
                future = ended.get(timeout=1)
            except Empty:
                continue
            if (outcome := _outcome(future, running[future])) is None:
                ended.put(future)
                continue
            gate.give_back(running.pop(future).memory_bytes)
            future.release()
            on_done(outcome)

    def _slots(self) -> int:
        """How many tasks the workers can run. With no worker, waits for one."""
        start, told = time.monotonic(), False
        while self._client.status == "running":
            if slots := sum(self._client.nthreads().values()):
                return int(slots)
            if time.monotonic() - start > self._executor.wait_s:
                raise ExecutorError(
                    f"The Dask scheduler has had no worker for {self._executor.wait_s:g} s. "
                    "Start some, or raise executor.wait_s."
                )
            if not told:
                self._tell("waiting for a Dask worker")
                # An adaptive cluster starts no worker until it has a task.
                self._demand = self._client.submit(int, key=f"start-{uuid4().hex}")
                told = True
            time.sleep(0.2)
        raise ConnectionError("it has closed")


def _outcome(future: "Future[bytes | str]", job: ProfileJob) -> Outcome | None:
    """Return a finished task's outcome, or None if its worker died and Dask is redoing it."""
    try:
        answer = future.result(timeout=5)
    except TimeoutError:
        return None
    except KilledWorker as error:
        return lost(
            job,
            f"{error.allowed_failures + 1} workers died while processing it, most likely for "
            "lack of memory. Give the workers more.",
        )
    if isinstance(answer, str):
        raise ExecutorError(f"A Dask worker cannot take part: {answer}")
    outcome: Outcome | NpuflowError = pickle.loads(answer)
    if isinstance(outcome, NpuflowError):
        raise outcome
    return outcome
