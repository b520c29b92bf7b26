"""Runs one task for each profile, the largest first, on threads or on Dask workers."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pipeline.execute.profile_task import Outcome, ProfileJob, process
from pipeline.execute.resources import MemoryGate, default_threads, memory_limit_bytes
from pipeline.execute.scratch_space import remove_abandoned
from pipeline.execute.window_size import LEAST_LIMIT_BYTES, room_for_tables
from pipeline.plan.planner import Plan

MAX_IN_FLIGHT = 8
"""The most profiles that one process works on by default. More would only wait for the GIL."""


def execute(
    plan: Plan,
    scratch: Path,
    jobs: Sequence[ProfileJob],
    on_done: Callable[[Outcome], None],
    tell: Callable[[str], None],
) -> None:
    """Run the jobs, and pass each outcome to `on_done` on the caller's thread."""
    jobs = sorted(jobs, key=lambda job: -job.files.size_bytes)
    executor = plan.config.executor
    if executor.scratch is not None:
        remove_abandoned(executor.scratch)
    if not jobs:
        return
    if executor.memory_limit is not None and executor.memory_limit < LEAST_LIMIT_BYTES:
        tell(
            f"executor.memory_limit: is below the {LEAST_LIMIT_BYTES >> 20} MiB that a run needs. "
            "It goes on with as little as it can."
        )

    def done(outcome: Outcome) -> None:
        for warning in outcome.warnings:
            tell(warning)
        on_done(outcome)

    if executor.kind == "threads":
        _on_threads(plan, scratch, jobs, done)
    else:
        from pipeline.execute.dask_client import on_workers  # it imports `distributed`

        on_workers(plan, scratch, jobs, done, tell)


def _on_threads(
    plan: Plan, scratch: Path, jobs: Sequence[ProfileJob], on_done: Callable[[Outcome], None]
) -> None:
    import dask.threaded

    executor = plan.config.executor
    threads = executor.threads or default_threads()
    limit_bytes = executor.memory_limit or memory_limit_bytes()
    gate = MemoryGate(room_for_tables(limit_bytes))
    waiting = list(reversed(jobs))

    def task() -> list[Outcome]:
        # Dask promises no order among independent tasks, so each takes the largest job left.
        job = waiting.pop()
        with gate.holding(job.memory_bytes):
            return [process(plan, scratch, job, threads, limit_bytes)]

    def after_task(key: object, result: list[Outcome], *_: object) -> None:
        on_done(result.pop())  # Dask keeps every result to the end

    graph: Any = {("profile", number): (task,) for number in range(len(jobs))}
    pool = ThreadPoolExecutor(executor.profiles_in_flight or min(threads, MAX_IN_FLIGHT))
    try:
        callbacks = [(None, None, None, after_task, None)]
        dask.threaded.get(graph, list(graph), pool=pool, callbacks=callbacks)
    finally:
        # After Ctrl-C or an error, nobody wants to wait for the profiles in flight.
        pool.shutdown(wait=False, cancel_futures=True)
