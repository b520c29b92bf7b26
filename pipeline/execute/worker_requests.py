"""What runs in a worker, ours or Dask's. Only bytes are sent, so a scheduler needs no npuflow."""

import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from threading import Lock
from typing import Any

from pipeline.config.model import Config
from pipeline.config.registry import load_stage, registered
from pipeline.errors import ConfigError, ExecutorError, NpuflowError
from pipeline.execute.profile_task import Outcome, ProfileJob, process
from pipeline.execute.resources import MemoryGate, memory_limit_bytes
from pipeline.execute.window_task import WindowCall, answer_call, forget_profiles
from pipeline.plan.code_version import code_version
from pipeline.plan.planner import Plan
from pipeline.run_cache import clear_run_caches
from pipeline.version import __version__

_preparing = Lock()
"""So that a worker's threads share one plan, and a user's file is run once."""


@dataclass(frozen=True)
class RunSetup:
    """The config, scratch folder and code versions that are sent with every task of a run."""

    config: Config
    scratch: Path
    stages: tuple[str, ...]
    code: dict[str, str]
    user_code: dict[str, dict[str, str]]
    worker_bytes: int | None
    """Each worker's memory, where the workers divide `executor.memory_limit` among them."""


@dataclass(frozen=True)
class Spread:
    """A job whose chunks, devices and windows go to all workers."""

    job: ProfileJob


def run_setup(
    plan: Plan, scratch: Path, jobs: Sequence[ProfileJob], worker_bytes: int | None = None
) -> bytes:
    kinds = {job.profile.kind for job in jobs}
    stages = tuple({node.name for kind in kinds for node in plan.for_kind(kind).nodes})
    stages = tuple(name for name in (*stages, *plan.options()) if name in registered())
    code = code_version(stages)
    return pickle.dumps(RunSetup(plan.config, scratch, stages, code, plan.user_code, worker_bytes))


def outcome_in(answer: bytes) -> Outcome:
    """Unpack a worker's answer to a job. An error that ends the run is raised."""
    outcome: Outcome | NpuflowError = pickle.loads(answer)
    if isinstance(outcome, NpuflowError):
        raise outcome
    return outcome


def worker_function() -> Callable[..., bytes | str]:
    """The function that workers call. It returns a pickled answer, or why the worker is unfit.

    A nested function is pickled with its code, so it runs even where npuflow is missing or differs,
    or where a user's own `pipeline.py` comes first on the path.
    """

    def npuflow_task(
        version: str, threads: int | None, setup: bytes, request: bytes, dask_worker: Any = None
    ) -> bytes | str:
        import os
        import sys
        from importlib import import_module
        from importlib.util import find_spec

        worker = dask_worker or import_module("distributed").get_worker()
        threads = threads or min(worker.state.nthreads, 32)
        os.environ.setdefault("POLARS_MAX_THREADS", str(threads))  # read when polars is first used
        spec = find_spec("npuflow")
        if spec is None or spec.origin is None:
            return f"npuflow is not installed for {sys.executable}. Install {version} there."
        sys.path.insert(0, root := spec.origin.rsplit(os.sep, 2)[0])
        try:
            *_, front = map(import_module, ["pipeline", "stages", "npuflow"])
        except ImportError as error:
            return str(error)
        finally:
            sys.path.remove(root)
        if front.__version__ != version:
            return f"it has npuflow {front.__version__}, and this is {version}. Install the same."
        serve = import_module("pipeline.execute.worker_requests").serve
        answer: bytes | str = serve(setup, request, threads, worker.memory_manager.memory_limit)
        return answer

    return npuflow_task


def serve(setup: bytes, request: bytes, threads: int, memory_bytes: int | None) -> bytes | str:
    """Answer a pickled request. A list of paths only asks whether this worker sees them."""
    try:
        with _preparing:
            plan, scratch, gate = _prepare(setup, memory_bytes)
    except (NpuflowError, ImportError, AttributeError) as error:  # the last two from unpickling
        return str(error)
    asked: ProfileJob | Spread | WindowCall | list[Path] = pickle.loads(request)
    if isinstance(asked, list):
        return _unseen(asked) or b""
    job = asked if isinstance(asked, ProfileJob) else asked.job
    # A worker that joins later has missed the check at the start.
    if not job.profile.origin and (reason := _unseen([job.profile.source.parent])):
        return reason
    limit_bytes = int(gate.budget_bytes)
    try:
        if isinstance(asked, Spread):
            from pipeline.execute.spread_graph import process_spread  # it imports `distributed`

            # It holds no memory at the gate, where its own windows would wait for it.
            task = partial(worker_function(), __version__, plan.config.executor.threads, setup)
            return pickle.dumps(process_spread(plan, scratch, job, limit_bytes, task))
        with gate.holding(asked.memory_bytes):
            if isinstance(asked, WindowCall):
                return answer_call(plan, scratch, asked)
            return pickle.dumps(process(plan, scratch, job, threads, limit_bytes))
    except NpuflowError as error:
        return pickle.dumps(error)


def import_stages(names: Sequence[str]) -> None:
    """Import what a config with these stages needs, before any request has come."""
    import_module("dask.local")
    with suppress(ConfigError):  # the process that was started reports mistakes in the config
        Plan(Config(stages={name: {} for name in names if name in registered()}))


def _unseen(paths: Sequence[Path]) -> str | None:
    for path in paths:
        if not os.access(path, os.F_OK):
            return f"it cannot see {path}. The input must be on shared storage, at the same path."
    return None


@lru_cache(maxsize=4)
def _prepare(raw: bytes, memory_bytes: int | None) -> tuple[Plan, Path, MemoryGate]:
    # A worker may serve runs for days, and is not told when one ends. So the next one tidies up.
    clear_run_caches()
    forget_profiles()
    setup: RunSetup = pickle.loads(raw)
    code = code_version(setup.stages)
    for package in sorted(code.keys() | setup.code.keys()):
        if code.get(package) != setup.code.get(package):
            raise ExecutorError(
                f"its package '{package}' is {code.get(package, 'missing')}, and here it is "
                f"{setup.code.get(package, 'missing')}. Install the same and restart the worker."
            )
    if not os.access(setup.scratch, os.W_OK):
        raise ExecutorError(
            f"it cannot write to {setup.config.output}. "
            "The output folder must be on shared storage, at the same path."
        )
    executor = setup.config.executor
    limit_bytes = min(filter(None, [memory_bytes, memory_limit_bytes()]))
    if executor.kind != "auto":
        limit_bytes = executor.memory_limit or limit_bytes
    gate = MemoryGate(setup.worker_bytes or limit_bytes)
    plan = Plan(setup.config)
    for stage, digests in setup.user_code.items():
        for reference, digest in digests.items():
            if plan.user_code[stage][reference] != digest:
                raise ExecutorError(
                    f"its code for {reference} is not the code that the run started with. Run "
                    "again if you have just edited it. Otherwise, restart the worker."
                )
    for name in setup.stages:
        load_stage(name)  # also those that the plan adds only for a kind of profile
    return plan, setup.scratch, gate
