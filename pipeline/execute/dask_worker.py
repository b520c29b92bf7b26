"""What runs on a Dask worker. Only bytes cross the wire, so the scheduler needs no npuflow."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pipeline.config.model import Config
from pipeline.errors import ExecutorError, NpuflowError
from pipeline.execute.profile_task import Job, Outcome, process
from pipeline.execute.resources import MemoryGate, memory_limit_bytes
from pipeline.plan.code_version import code_version
from pipeline.plan.planner import Plan


@dataclass(frozen=True)
class Order:
    """What every task of a run is told."""

    config: Config
    scratch: Path
    stages: tuple[str, ...]
    code: dict[str, str]


def entry() -> Callable[..., bytes | str]:
    """The function that workers call. It returns a pickled answer, or why the worker is unfit.

    Being local, it is sent by value. So it runs where npuflow is missing or of another version,
    or where a user's own `pipeline.py` comes first on the path.
    """

    def npuflow_task(
        version: str, threads: int | None, order: bytes, request: bytes, dask_worker: Any = None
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
        answer: bytes | str = serve(order, request, threads, worker.memory_manager.memory_limit)
        return answer

    return npuflow_task


def serve(order: bytes, request: bytes, threads: int, memory_bytes: int | None) -> bytes | str:
    """A request is a job, or a list of paths that the worker must be able to see."""
    try:
        plan, scratch, gate = _prepare(order, memory_bytes)
    except NpuflowError as error:
        return str(error)
    asked: Job | list[Path] = pickle.loads(request)
    # A worker that joins later has missed the check at the start.
    for path in [asked.profile.source.parent] if isinstance(asked, Job) else asked:
        if not os.access(path, os.F_OK):
            return f"it cannot see {path}. The input must be on shared storage, at the same path."
    answer: Outcome | NpuflowError | None = None
    if isinstance(asked, Job):
        try:
            with gate.holding(asked.memory_bytes):
                answer = process(plan, scratch, asked, threads)
        except NpuflowError as error:
            answer = error
    return pickle.dumps(answer)


@lru_cache(maxsize=4)
def _prepare(raw: bytes, memory_bytes: int | None) -> tuple[Plan, Path, MemoryGate]:
    order: Order = pickle.loads(raw)
    code = code_version(order.stages)
    for package in sorted(code.keys() | order.code.keys()):
        if code.get(package) != order.code.get(package):
            raise ExecutorError(
                f"its package '{package}' is {code.get(package, 'missing')}, and here it is "
                f"{order.code.get(package, 'missing')}. Install the same and restart the worker."
            )
    if not os.access(order.scratch, os.W_OK):
        raise ExecutorError(
            f"it cannot write to {order.config.output}. "
            "The output folder must be on shared storage, at the same path."
        )
    own_bytes = min(filter(None, [memory_bytes, memory_limit_bytes()]))
    gate = MemoryGate(order.config.executor.memory_limit or own_bytes)
    return Plan(order.config), order.scratch, gate
