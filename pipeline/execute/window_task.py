"""A call that a spread profile has another worker make: on a chunk, a device or a window."""

import io
import pickle
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import polars as pl

from pipeline.context import Context, Tally
from pipeline.errors import NpuflowError, ProfileError, debugging
from pipeline.execute.memory_peak import Peak
from pipeline.execute.profile_task import ProfileJob, explain, writing_graph
from pipeline.execute.spilled_graph import SpilledGraph
from pipeline.execute.window_size import WindowSize
from pipeline.plan.planner import Plan
from pipeline.plan.profile_plan import Node
from pipeline.problems import Problem
from pipeline.table import Table
from pipeline.timings import Timings
from pipeline.windows import Windows

T = TypeVar("T")


@dataclass(frozen=True)
class WindowCall:
    job: ProfileJob
    stage: str
    size: WindowSize
    memory_bytes: int
    function: Path
    """A file in the profile's scratch folder, so that tables which all calls share go only once."""
    item: bytes
    device: int | None
    rank: int | None
    mixes_ranks: bool


@dataclass(frozen=True)
class WindowAnswer:
    """What a call returned or raised, and all that it did to its context."""

    value: Any
    error: NpuflowError | None
    problems: list[Problem]
    counts: dict[str, int]
    stated_rank: int | None
    mixes_ranks: bool
    read_once: dict[Callable[[Context], object], bool]
    """What it read with `once`, and whether that succeeded."""
    staged: dict[PurePosixPath, Path]
    checksums: dict[str, int]
    timings: Timings
    peak: Peak

    def merge_into(self, spilled: SpilledGraph, context: Context) -> Any:
        """Do to the profile's own context what the call did, and return or raise as it did."""
        for read, succeeded in self.read_once.items():
            # If the read failed in the call too, the call has dealt with the error.
            with nullcontext() if succeeded else suppress(Exception):
                context.once(read)
        for problem in self.problems:
            context.problems.add(problem)
        for name, number in self.counts.items():
            context.count(name, number)
        if self.stated_rank is not None:
            context.state_rank(self.stated_rank)
        if self.mixes_ranks:
            context.withdraw_rank()
        context.files.staged.update(self.staged)
        context.files.checksums.update(self.checksums)
        spilled.graph.timings.merge(self.timings)
        spilled.graph.memory.add([self.peak])
        if self.error is not None:
            raise self.error
        return self.value


class Messages:
    """Pickles calls and answers. Tables and stages are compared by identity, so they go by name."""

    def __init__(self, spilled: SpilledGraph) -> None:
        self._spilled = spilled
        self._nodes = spilled.graph.plan.nodes
        tables = (table for node in self._nodes for table in (*node.needs, *node.stage.gives))
        self._tables = {(table.name, table.doc): table for table in tables}

    def dumps(self, value: object) -> bytes:
        import cloudpickle  # here, so that a run with no cluster does not wait for it

        file, name_of = io.BytesIO(), self._name_of

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, value: object) -> object:
                return name_of(value)

        Pickler(file).dump(value)
        return file.getvalue()

    def loads(self, raw: bytes) -> Any:
        named = self._named

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: Any) -> object:
                return named(*name)

        return Unpickler(io.BytesIO(raw)).load()

    def _name_of(self, value: object) -> tuple[object, ...] | None:
        if isinstance(value, Table) and self._tables.get((value.name, value.doc)) is value:
            return ("table", value.name, value.doc)
        if isinstance(value, Node):
            return ("node", value.name, value.part)
        return ("graph", "", None) if value is self._spilled else None

    def _named(self, kind: str, name: str, detail: Any) -> object:
        if kind == "table":
            return self._tables[name, detail]
        if kind == "node":
            return next(node for node in self._nodes if (node.name, node.part) == (name, detail))
        return self._spilled


@dataclass(frozen=True)
class _CallContext(Context):
    """What `once` reads here is not reported here, or each call would count its problems again."""

    shared: Tally = field(default_factory=Tally)
    read_once: dict[Callable[[Context], object], bool] = field(default_factory=dict)

    def once(self, read: Callable[[Context], T]) -> T:
        self.read_once.setdefault(read, False)
        unreported = Context(
            self.profile, self.device, self.language, self.wanted, tally=self.shared
        )
        value = unreported.once(read)
        self.read_once[read] = True
        return value


@lru_cache(maxsize=2)
def _shared_by_calls(folder: Path) -> Tally:
    """Keeps what `once` has read for the profile with this scratch folder."""
    return Tally()


def forget_profiles() -> None:
    _shared_by_calls.cache_clear()


def answer_call(plan: Plan, scratch: Path, call: WindowCall) -> bytes:
    graph, folder = writing_graph(plan, scratch, call.job, 1), call.function.parent
    own = graph.context
    own.tally.rank, own.tally.mixes_ranks = call.rank, call.mixes_ranks
    context = _CallContext(**{**vars(own), "device": call.device}, shared=_shared_by_calls(folder))
    spilled = SpilledGraph(graph, call.size)
    messages, value, error = Messages(spilled), None, None
    try:
        function = messages.loads(call.function.read_bytes())
        value = function(messages.loads(call.item), Windows(context, call.size.rows, folder))
    except NpuflowError as failure:
        error = failure
    except (Exception, pl.exceptions.PanicException) as failure:
        if debugging():
            raise
        error = ProfileError(explain(own.profile, failure))
    graph.memory.measure(call.stage)
    answer = WindowAnswer(
        value,
        error,
        own.problems.listed(),
        own.tally.counts,
        None if own.tally.rank == call.rank else own.tally.rank,
        own.tally.mixes_ranks,
        context.read_once,
        own.files.staged,
        own.files.checksums,
        graph.timings,
        graph.memory.peak,
    )
    return messages.dumps(answer)
