"""What runs on a worker. Only bytes cross the wire, so a Dask scheduler needs no npuflow."""

import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pipeline.config.model import Config
from pipeline.config.registry import load_stage
from pipeline.errors import ExecutorError, NpuflowError
from pipeline.execute.profile_task import Outcome, ProfileJob, process
from pipeline.execute.resources import MemoryGate, memory_limit_bytes
from pipeline.plan.code_version import code_version
from pipeline.plan.planner import Plan


@dataclass(frozen=True)
class RunSetup:
    """The config, scratch folder and code versions that are sent with every task of a run."""

    config: Config
    scratch: Path
    stages: tuple[str, ...]
    code: dict[str, str]


def run_setup(plan: Plan, scratch: Path, jobs: Sequence[ProfileJob]) -> bytes:
    kinds = {job.profile.kind for job in jobs}
    stages = tuple({node.name for kind in kinds for node in plan.for_kind(kind).nodes})
    stages = (*stages, *plan.options())
    return pickle.dumps(RunSetup(plan.config, scratch, stages, code_version(stages)))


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
        serve = import_module("pipeline.execute.dask_worker").serve
        answer: bytes | str = serve(setup, request, threads, worker.memory_manager.memory_limit)
        return answer

    return npuflow_task


def serve(setup: bytes, request: bytes, threads: int, memory_bytes: int | None) -> bytes | str:
    """Process a pickled job, or check that a pickled list of paths is visible from this worker."""
    try:
        plan, scratch, gate = _prepare(setup, memory_bytes)
    except NpuflowError as error:
        return str(error)
    asked: ProfileJob | list[Path] = pickle.loads(request)
    # A worker that joins later has missed the check at the start.
    for path in [asked.profile.source.parent] if isinstance(asked, ProfileJob) else asked:
        if not os.access(path, os.F_OK):
            return f"it cannot see {path}. The input must be on shared storage, at the same path."
    answer: Outcome | NpuflowError | None = None
    if isinstance(asked, ProfileJob):
        try:
            with gate.holding(asked.memory_bytes):
                answer = process(plan, scratch, asked, threads, int(gate.budget_bytes))
        except NpuflowError as error:
            answer = error
    return pickle.dumps(answer)


@lru_cache(maxsize=4)
def _prepare(raw: bytes, memory_bytes: int | None) -> tuple[Plan, Path, MemoryGate]:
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
    gate = MemoryGate(limit_bytes)
    plan = Plan(setup.config)
    for name in setup.stages:
        load_stage(name)  # also those that the plan adds only for a kind of profile
    return plan, setup.scratch, gate
