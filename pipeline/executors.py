"""Runs the outer graph: a task for each profile."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.threaded

from pipeline.planner import Plan
from pipeline.profile import Profile
from pipeline.profile_task import Outcome, process
from pipeline.store import Store


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def execute(
    plan: Plan, store: Store, profiles: Sequence[Profile], on_done: Callable[[Outcome], None]
) -> list[Outcome]:
    executor = plan.config.executor
    threads = executor.threads or min(usable_cores(), 16)

    def task(profile: Profile) -> Outcome:
        outcome = process(plan, store, profile, threads)
        on_done(outcome)
        return outcome

    graph = {("profile", profile.id): (partial(task, profile),) for profile in profiles}
    with ThreadPoolExecutor(executor.profiles_in_flight or min(threads, 4)) as pool:
        return list(dask.threaded.get(graph, list(graph), pool=pool))
