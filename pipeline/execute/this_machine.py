"""Runs profiles with no cluster: on threads of this process, and in worker processes."""

import math
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Any

import polars as pl

from pipeline.config.model import Executor
from pipeline.errors import ExecutorError, debugging
from pipeline.execute.early_worker import take_early_worker
from pipeline.execute.profile_task import Outcome, ProfileJob, lost, process
from pipeline.execute.resources import (
    MAX_THREADS,
    PROCESS_BYTES,
    MemoryGate,
    default_threads,
    memory_limit_bytes,
    usable_cores,
)
from pipeline.execute.window_size import room_for_tables
from pipeline.execute.worker_process import WorkerDied, WorkerProcess
from pipeline.execute.worker_requests import outcome_in, run_setup
from pipeline.plan.planner import Plan

MAX_IN_FLIGHT = 8
"""The most profiles that one process works on by default. More would only wait for the GIL."""

_FIXED_COST_BYTES = 32 << 20
"""Any profile costs about as much time as this many more bytes of input."""
_WORK_PER_PROCESS_BYTES = 6 * _FIXED_COST_BYTES
"""Less work does not repay the start of a process."""
_MOST_PROCESSES_WITH_FIRST = 4
"""Among more, the first process has enough to do with storing their results."""
_LEAST_LARGE_BYTES = 512 << 20
"""A profile that needs less memory never gets a process of its own."""


@dataclass(frozen=True)
class Layout:
    """How the cores and the memory are divided among processes."""

    limit_bytes: int
    processes: int
    """How many share the profiles that get no process of their own."""
    threads: int
    """Of each of those processes."""
    first_works: bool
    """Whether the process that was started is one of them."""
    own_threads: dict[str, int]
    """By profile id, for those that get a process of their own."""

    @property
    def first_works_alone(self) -> bool:
        return self.first_works and self.processes == 1


def choose_layout(
    executor: Executor, jobs: Sequence[ProfileJob], after_kill: bool, started: int = 0
) -> Layout:
    """`started` workers are there already, so no work has to repay their start."""
    machine_bytes = memory_limit_bytes()
    limit_bytes = executor.memory_limit or machine_bytes
    if executor.kind == "threads" or debugging():
        return Layout(limit_bytes, 1, executor.threads or default_threads(), True, {})
    # A user who narrows the pool of polars means the whole run.
    narrowed = pl.thread_pool_size() < default_threads()
    cores = executor.threads or (pl.thread_pool_size() if narrowed else usable_cores())
    work = {job.profile.id: job.files.size_bytes + _FIXED_COST_BYTES for job in jobs}
    all_work = sum(work.values())
    bounds = [cores, MAX_THREADS, len(jobs), executor.profiles_in_flight or len(jobs)]
    bounds += [all_work // _WORK_PER_PROCESS_BYTES + started, limit_bytes // PROCESS_BYTES // 2]
    processes = max(min(bounds), 1)

    own_threads = {}
    for job in (job for job in jobs if job.memory_bytes >= _LEAST_LARGE_BYTES):
        of_work, of_memory = work[job.profile.id] / all_work, job.memory_bytes / limit_bytes
        if len(jobs) == 1:
            is_large = min(job.memory_bytes, limit_bytes) > machine_bytes / 2
        else:
            # It may be killed for memory, or would keep the others waiting with too few threads.
            is_large = of_memory * max(processes, 4) > 1 or of_work * processes > 1.5
        if is_large:
            share = min(max(of_work, of_memory, 1 / processes), 1)
            own_threads[job.profile.id] = min(math.ceil(cores * share), MAX_THREADS)
    first_works = processes <= _MOST_PROCESSES_WITH_FIRST and not after_kill
    threads = min(cores // processes, executor.threads or MAX_THREADS)
    return Layout(limit_bytes, processes, threads, first_works, own_threads)


def on_this_machine(
    plan: Plan,
    scratch: Path,
    jobs: Sequence[ProfileJob],
    on_done: Callable[[Outcome], None],
    tell: Callable[[str], None],
    after_kill: bool,
) -> None:
    """Run the jobs in their order. One whose process dies is tried once more, alone."""
    executor, early = plan.config.executor, take_early_worker()
    layout = choose_layout(executor, jobs, after_kill, started=int(early is not None))
    in_flight = layout.processes
    if layout.first_works_alone:
        in_flight = executor.profiles_in_flight or min(layout.threads, MAX_IN_FLIGHT)
    machine = _Machine(plan, scratch, jobs, layout, in_flight)
    if early:
        machine.adopt(early)
    again: list[ProfileJob] = []

    def ended(job: ProfileJob, result: Outcome | WorkerDied) -> None:
        if isinstance(result, WorkerDied):
            again.append(job)
        else:
            on_done(result)

    try:
        _compute(machine.run, jobs, in_flight, ended)
        for job in again:
            machine.stop_workers()  # which frees their memory
            if isinstance(result := machine.run_in_own_process(job), WorkerDied):
                advice = "Give the run more memory, or set a lower executor.memory_limit."
                result = lost(job, f"its process {result}, also when it ran alone. {advice}")
            on_done(result)
    finally:
        machine.close()
    if machine.unfit:
        tell(f"The run used one process, since a new one cannot take part: {machine.unfit}")


def _compute(
    run: Callable[[ProfileJob], Any],
    jobs: Sequence[ProfileJob],
    in_flight: int,
    ended: Callable[[ProfileJob, Any], None],
) -> None:
    """Compute a Dask task for each job, and call `ended(job, result)` on this thread."""
    import dask.local

    def task(job: ProfileJob) -> list[Any]:
        return [run(job)]

    def prioritise(_: object, state: dict[str, Any]) -> None:
        state["ready"].sort(reverse=True)  # Dask starts the last one first

    def after_task(key: tuple[str, int], result: list[Any], *_: object) -> None:
        ended(jobs[key[1]], result.pop())  # Dask keeps every result to the end

    graph: Any = {("profile", number): (partial(task, job),) for number, job in enumerate(jobs)}
    callbacks = [(None, prioritise, None, after_task, None)]
    pool = ThreadPoolExecutor(in_flight)
    try:
        # Twice as many are handed out as can run, so that none waits while a result is stored.
        dask.local.get_async(
            pool.submit, 2 * in_flight, graph, list(graph), callbacks=callbacks, chunksize=1
        )
    finally:
        # After Ctrl-C or an error, nobody wants to wait for the profiles in flight.
        pool.shutdown(wait=False, cancel_futures=True)


class _Machine:
    """The processes of a run. Each worker starts when it is first needed."""

    def __init__(
        self, plan: Plan, scratch: Path, jobs: Sequence[ProfileJob], layout: Layout, in_flight: int
    ) -> None:
        self._plan, self._scratch, self._jobs, self._layout = plan, scratch, jobs, layout
        workers = layout.processes - layout.first_works
        self._limit_bytes = layout.limit_bytes - workers * PROCESS_BYTES
        """What one process may use while the others are idle."""
        self._gate = MemoryGate(room_for_tables(self._limit_bytes))
        self._free: SimpleQueue[int | None] = SimpleQueue()
        """The numbers of the idle workers. None stands for a thread of this process."""
        for place in [*[None] * (in_flight - workers), *range(workers)]:
            self._free.put(place)
        self._workers: dict[int | str, WorkerProcess] = {}
        self._lock = Lock()
        self._closed = False
        self.unfit: str | None = None
        """Why workers cannot run the stages, such as one that only this interpreter knows."""

    def adopt(self, worker: WorkerProcess) -> None:
        """Make it the first worker, or stop it if the layout has no place for it."""
        if self._layout.first_works_alone or worker.threads != self._layout.threads:
            worker.stop()
        else:
            self._workers[0] = worker

    def run(self, job: ProfileJob) -> Outcome | WorkerDied:
        if job.profile.id in self._layout.own_threads:
            with self._gate.holding(job.memory_bytes + PROCESS_BYTES):
                return self.run_in_own_process(job)
        with self._gate.holding(job.memory_bytes):
            place = self._free.get()
            try:
                if place is None:
                    return self._run_here(job)
                return self._run_in_worker(job, place, self._layout.threads, self._limit_bytes)
            finally:
                self._free.put(place)

    def run_in_own_process(self, job: ProfileJob) -> Outcome | WorkerDied:
        name = job.profile.id
        threads = self._layout.own_threads.get(name, self._layout.threads)
        try:
            return self._run_in_worker(job, name, threads, self._limit_bytes - PROCESS_BYTES)
        finally:
            self._stop(name)

    def stop_workers(self) -> None:
        for name in list(self._workers):
            self._stop(name)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.stop_workers()

    @cached_property
    def _setup(self) -> bytes:
        return run_setup(self._plan, self._scratch, self._jobs)

    def _run_here(self, job: ProfileJob) -> Outcome:
        threads = self._layout.threads
        return process(self._plan, self._scratch, job, threads, self._limit_bytes)

    def _run_in_worker(
        self, job: ProfileJob, name: int | str, threads: int, limit_bytes: int
    ) -> Outcome | WorkerDied:
        if self.unfit:
            return self._run_here(job)
        try:
            request = (self._setup, pickle.dumps(job))
            answer = self._worker(name, threads).ask(*request, max(limit_bytes, 1))
        except WorkerDied as death:
            self._stop(name)
            return death
        except (OSError, pickle.PicklingError, AttributeError) as error:
            # No process can be started, or the config holds an object that cannot be sent.
            answer = str(error)
        if isinstance(answer, str):
            self.unfit = answer
            return self._run_here(job)
        return outcome_in(answer)

    def _worker(self, name: int | str, threads: int) -> WorkerProcess:
        with self._lock:
            if self._closed:
                raise ExecutorError("The run has ended.")
            if name not in self._workers:
                self._workers[name] = WorkerProcess(threads)
            return self._workers[name]

    def _stop(self, name: int | str) -> None:
        if worker := self._workers.pop(name, None):
            worker.stop()
