"""Runs one task for each profile, the largest first, on this machine or on a Dask cluster."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline.execute.profile_task import Outcome, ProfileJob
from pipeline.execute.this_machine import on_this_machine
from pipeline.plan.planner import Plan
from pipeline.storage.scratch_space import remove_abandoned


def execute(
    plan: Plan,
    scratch: Path,
    jobs: Sequence[ProfileJob],
    on_done: Callable[[Outcome], None],
    tell: Callable[[str], None],
    warn: Callable[[str], None],
    after_kill: bool = False,
) -> None:
    """Run the jobs, and pass each outcome to `on_done` on the caller's thread.

    After a run that was killed, the largest go last: one of them may have been the cause.
    """
    jobs = sorted(jobs, key=lambda job: job.files.size_bytes, reverse=not after_kill)
    executor = plan.config.executor
    if executor.scratch is not None:
        remove_abandoned(executor.scratch)
    if not jobs:
        return
    try:
        if executor.kind in ("auto", "threads"):
            on_this_machine(plan, scratch, jobs, on_done, warn, after_kill)
        else:
            from pipeline.execute.dask_client import on_workers  # it imports `distributed`

            on_workers(plan, scratch, jobs, on_done, tell)
    finally:
        if executor.scratch is not None:
            remove_abandoned(executor.scratch)  # of workers that died or were stopped
