"""The graph of a profile that is spread over a cluster: chunks, devices and windows are Dask tasks.

The profile's own task gives up its worker's slot, submits them, and writes the files that are
made of many windows.
"""

import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl
from distributed import Client, Future, KilledWorker, worker_client

from pipeline.errors import ProfileError, no_scratch
from pipeline.execute.profile_graph import ProfileGraph
from pipeline.execute.profile_task import Outcome, ProfileJob, process
from pipeline.execute.spilled_graph import SpilledGraph, devices_apart
from pipeline.execute.window_size import WindowSize, window_size
from pipeline.execute.window_task import Messages, WindowAnswer, WindowCall
from pipeline.plan.planner import Plan
from pipeline.plan.profile_plan import Node
from pipeline.spilled import Spilled
from pipeline.table import Table
from pipeline.windows import Item, Large, Name, Result, Windows, joined

_WINDOWS_ON_A_WORKER = 3
"""A worker has room for about this many: being made, waiting to be fetched and being written."""
_BYTES_PER_CELL = 24
"""What a stage that loads whole tables is taken to need for each value in them."""
_AHEAD_OF_SPILLED = 4096
"""How many calls are submitted ahead when they answer with handles. An adaptive cluster grows
with this backlog."""

Task = Callable[[bytes], bytes | str]
"""What a worker calls with a pickled request."""


def process_spread(
    plan: Plan, scratch: Path, job: ProfileJob, limit_bytes: int, task: Task
) -> Outcome:
    size = window_size(plan.config.executor, limit_bytes, sys.maxsize, _WINDOWS_ON_A_WORKER)
    assert size is not None
    with worker_client() as client:
        spread = partial(_SpreadGraph, size=size, job=job, client=client, task=task)
        return process(plan, scratch, job, 1, limit_bytes, spread)


class _SpreadGraph(SpilledGraph):
    def __init__(
        self, graph: ProfileGraph, size: WindowSize, job: ProfileJob, client: Client, task: Task
    ) -> None:
        super().__init__(graph, size)
        self.job = replace(job, profile=graph.context.profile)  # with the paths of its copy
        self.client, self.task = client, task
        self.messages = Messages(self)

    def run_stage(self, node: Node, tables: Large, windows: Windows) -> Large:
        stage = node.stage
        spread = _SpreadWindows(
            windows.context,
            windows.rows,
            windows.folder,
            at_once=sum(self.client.nthreads().values()),
            graph=self,
            stage=node.name,
            memory_bytes=self.size.room_bytes // (self.size.at_once + 1),
        )
        if stage.split is not None or stage.windowed is not None:
            return super().run_stage(node, tables, spread)
        # A stage that takes whole tables is one task, or one for each device or table.
        calls: list[tuple[Large, int | None]] = [(tables, None)]
        if stage.scope == "device":
            calls = [(own, one.context.device) for own, one in devices_apart(tables, spread)]
        elif stage.each_table:
            calls = [({table: rows}, None) for table, rows in tables.items()]
        cells = [sum(r.height * len(r.columns) for r in own.values()) for own, _ in calls]
        spread = replace(spread, memory_bytes=max(cells, default=0) * _BYTES_PER_CELL)
        results = spread.each(partial(_call_whole, self, node), calls)
        return joined([{t: Spilled.held(t.empty()) for t in self.graph.plan.gives[node]}, *results])


def _call_whole(
    graph: SpilledGraph, node: Node, call: tuple[Large, int | None], windows: Windows
) -> dict[Table, Spilled]:
    tables, device = call
    return graph.call(
        node, tables, replace(windows, context=replace(windows.context, device=device))
    )


@dataclass(frozen=True, kw_only=True)
class _SpreadWindows(Windows):
    graph: _SpreadGraph
    stage: str
    """The dashboard shows the tasks under this name."""
    memory_bytes: int
    """What each call needs."""

    def map(
        self, function: Callable[[Item, Windows], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        path = self.folder / f"{uuid4().hex}.call"
        if is_sent := (pickled := self._pickled(function)) is not None:
            try:
                path.write_bytes(pickled)
            except OSError as error:
                raise no_scratch(self.folder.parent, error) from error
        here = Windows(self.context, self.rows, self.folder)
        results: deque[Callable[[], Result]] = deque()
        for item in items:
            if is_sent and (sent := self._pickled(item)) is not None:
                results.append(partial(self._result, self._submit(path, sent)))
            else:
                results.append(partial(function, item, here))
            if len(results) > self.at_once:
                yield results.popleft()()
        while results:
            yield results.popleft()()
        path.unlink(missing_ok=True)

    def each(
        self,
        function: Callable[[Item, Windows], Mapping[Name, Spilled | pl.DataFrame]],
        items: Iterable[Item],
    ) -> list[dict[Name, Spilled]]:
        return Windows.each(replace(self, at_once=_AHEAD_OF_SPILLED), function, items)

    def concat(
        self, function: Callable[[Item, Windows], Spilled | pl.DataFrame], items: Iterable[Item]
    ) -> Spilled:
        return Windows.concat(replace(self, at_once=_AHEAD_OF_SPILLED), function, items)

    def _pickled(self, value: object) -> bytes | None:
        """None for what cannot leave this process, such as a chunk that holds an open file."""
        try:
            return self.graph.messages.dumps(value)
        except (pickle.PicklingError, TypeError):
            return None

    def _submit(self, function: Path, item: bytes) -> "Future[bytes | str]":
        graph, tally = self.graph, self.context.tally
        call = WindowCall(
            graph.job,
            self.stage,
            graph.size,
            self.memory_bytes,
            function,
            item,
            self.context.device,
            tally.rank,
            tally.mixes_ranks,
        )
        # Above every profile's priority, so that what has begun ends first.
        future: Future[bytes | str] = graph.client.submit(
            partial(graph.task, pickle.dumps(call)), key=f"{self.stage}-{uuid4().hex}", priority=1
        )
        return future

    def _result(self, future: "Future[bytes | str]") -> Any:
        path = self.context.profile.path
        try:
            raw = future.result()
        except KilledWorker as error:
            raise ProfileError(
                f"{path}: {error.allowed_failures + 1} workers died in the stage '{self.stage}', "
                "most likely for lack of memory. Give the workers more."
            ) from error
        if isinstance(raw, str):
            raise ProfileError(f"{path}: a Dask worker cannot take part: {raw}")
        answer: WindowAnswer = self.graph.messages.loads(raw)
        return answer.merge_into(self.graph, self.context)
