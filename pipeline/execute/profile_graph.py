"""The Dask graph of one profile: a task per stage, which fans out over chunks or devices."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from pipeline.chosen import Chosen, Window
from pipeline.config.model import Selection
from pipeline.context import Context
from pipeline.execute.memory_peak import PeakWatch
from pipeline.plan.profile_plan import Node, ProfilePlan
from pipeline.table import Table, Tables
from pipeline.timings import Timings

# Where polars was imported before numpy, it reaches numpy through a proxy that fails if two threads
# are the first to use it. This uses it once, before any thread of a run starts.
pl.Series(np.zeros(1))


@dataclass
class ProfileGraph:
    """Runs a plan on one profile. Dask frees each table after its last use."""

    plan: ProfilePlan
    context: Context
    select: Selection
    threads: int
    fed: Tables = field(default_factory=dict)
    """This profile's rows of the `fed_back` tables."""
    memory: PeakWatch = field(default_factory=PeakWatch)
    timings: Timings = field(default_factory=Timings)
    rows: dict[str, int] = field(default_factory=dict)
    present: dict[str, set[int]] = field(default_factory=lambda: {"device": set(), "step": set()})

    def __post_init__(self) -> None:
        steps, window = self.select.steps, self.select.time_ns
        may_skip = bool(steps or window) and not self.plan.needs_all_in_full
        self.context = replace(self.context, chosen=Chosen(steps, window, may_skip))

    def compute(self, keep: Callable[[Table, pl.DataFrame], Any]) -> dict[Table, Any]:
        """Run every stage. Return `keep(table, frame)` for each table in `plan.kept`."""
        # A stage's task waits for its fan-out, so the two cannot share threads. Leaving the
        # block waits for tasks that are still running when another has failed.
        with self._pool() as fan_out_pool, self._pool() as pool:
            graph, ends = self._build(fan_out_pool, frees_early=True)
            results, _ = _get(graph, [self._add_kept(graph, keep), ends], pool)
        return dict(zip(self.plan.kept, results, strict=True))

    def compute_in_turn(self, keep: Callable[[Table, pl.DataFrame], Any]) -> None:
        """The same on this thread, holding every table to the end. It is for a small profile,
        on which scheduling would cost as much as a stage."""
        graph, _ = self._build(None, frees_early=False)
        self._add_kept(graph, keep)
        results: dict[Any, Any] = {}
        for key, (function, *inputs) in graph.items():  # a task is added after its inputs
            results[key] = function(*(results[one] for one in inputs))

    def _add_kept(self, graph: dict[Any, Any], keep: Callable[[Table, pl.DataFrame], Any]) -> Any:
        """Add the tasks that keep tables, and return their keys."""
        keys = [("keep", table.name) for table in self.plan.kept]
        for key, table in zip(keys, self.plan.kept, strict=True):
            graph[key] = (partial(keep, table), self._input(graph, None, table))
        return keys

    def _pool(self) -> AbstractContextManager[Executor | None]:
        return ThreadPoolExecutor(self.threads) if self.threads > 1 else nullcontext()

    def _build(
        self, fan_out_pool: Executor | None, frees_early: bool
    ) -> tuple[dict[Any, Any], Any]:
        """Return the Dask graph, and the keys of the tasks whose results no other task uses.

        With `frees_early`, a sink that can take its tables one by one gets a task for each.
        """
        graph: dict[Any, Any] = {}
        ends = []
        used = {source for own in self.plan.sources.values() for source in own.values()}
        for index, node in enumerate(self.plan.nodes):
            is_parted = frees_early and node.stage.each_table
            calls = [(table,) for table in node.needs] if is_parted else [node.needs]
            for number, needs in enumerate(calls):
                key = (node.name, index, number)
                inputs = [self._input(graph, node, table) for table in needs]
                graph[key] = (partial(self._run, node, needs, fan_out_pool), *inputs)
                if node not in used:
                    ends.append(end := ("end", index, number))
                    graph[end] = (len, key)
        return graph, ends

    def _input(self, graph: dict[Any, Any], taker: Node | None, table: Table) -> Any:
        """Add the task that picks a table out of its source's results, and return its key."""
        source = self.plan.sources[taker][table]
        if source is None:
            graph[key := ("empty", table.name, 0)] = (
                self.fed[table].clone if table in self.fed else table.empty,
            )
            return key
        is_narrowed = self.select.steps or self.select.time_ns
        form = "all steps" if is_narrowed and taker and taker.stage.all_steps else "table"
        index = self._indexes[source]
        graph[key := (form, table.name, index)] = (
            itemgetter((form, table)),
            (source.name, index, 0),
        )
        return key

    @cached_property
    def _indexes(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.plan.nodes)}

    def _run(
        self,
        node: Node,
        needs: Sequence[Table],
        fan_out_pool: Executor | None,
        *frames: pl.DataFrame,
    ) -> dict[tuple[str, Table], pl.DataFrame]:
        tables = dict(zip(needs, frames, strict=True))
        calls: list[tuple[object, Context]]
        if node.stage.split is not None:
            calls = [(one, self.context) for one in node.stage.split(node.options, self.context)]
        elif node.stage.scope == "device":
            calls = [(rows, replace(self.context, device=d)) for d, rows in by_device(tables)]
        else:
            calls = [(tables, self.context)]
        tasks = {(node.name, n): (partial(self.call, node, *one),) for n, one in enumerate(calls)}
        if len(tasks) > 1 and fan_out_pool is not None:
            parts = list(_get(tasks, list(tasks), fan_out_pool))
        else:
            parts = [task() for (task,) in tasks.values()]
        given = {}
        for table in self.plan.gives[node]:
            frame = _joined(table, [part.pop(table) for part in parts])
            frame = self._apply_selection(table, frame, "device", self.select.devices)
            given["all steps", table] = frame
            frame = self._apply_selection(table, frame, "step", self.select.steps)
            given["table", table] = frame = self._in_window(table, frame)
            if table.public:
                self.rows[table.name] = frame.height
        self.memory.measure(node.name)
        return given

    def call(self, node: Node, argument: Any, context: Context) -> dict[Table, pl.DataFrame]:
        """Call a stage's function on a chunk or on frames, and check what it gives."""
        if (named := node.stage.columns) and node.stage.split is None:
            argument = {
                t: rows[list(named[t])] if t in named else rows for t, rows in argument.items()
            }
        if (picked := node.stage.rows) and node.stage.split is None:
            argument = {
                t: rows.filter(picked[t]) if t in picked else rows for t, rows in argument.items()
            }
        with self.timings.span(node.name):
            given = node.call(argument, context)
        return node.checked(given, self.plan.gives[node])

    def _apply_selection(
        self, table: Table, frame: pl.DataFrame, column: str, chosen: Sequence[int] | None
    ) -> pl.DataFrame:
        if (condition := is_selected(table, column, chosen)) is None:
            return frame
        self.present[column].update(frame[column].drop_nulls().unique())
        return frame.filter(condition)

    def _in_window(self, table: Table, frame: pl.DataFrame) -> pl.DataFrame:
        window = self.select.time_ns
        if window is None or (condition := table.rows_in(window)) is None:
            return frame
        if table.has_events:
            self.note_starts(frame["start_ns"], window)
        return frame.filter(condition)

    def note_starts(self, starts: pl.Series, window: Window) -> None:
        """Keep the first and the last start, and the first in the window, for the run's check."""
        times = starts.drop_nulls().to_numpy()
        inside = times[(times >= window[0]) & (times < window[1])]
        found = [times.min(), times.max(), *inside[:1]] if len(times) else []
        self.present.setdefault("start_ns", set()).update(map(int, found))


def is_selected(table: Table, column: str, chosen: Sequence[int] | None) -> pl.Expr | None:
    """Picks the chosen devices or steps, and the host's rows. None if all rows stay."""
    if chosen is None or column not in table.schema or not (table.public or table.narrowed):
        return None
    return pl.col(column).is_in(chosen).fill_null(column == "device")


def _get(graph: Any, keys: Any, pool: Executor | None) -> Any:
    """Compute the keys of a Dask graph on the pool, or on this thread if there is none."""
    # Imported here, so that a rerun with nothing to do never imports Dask.
    import dask.local
    import dask.threaded

    # Dask's global callbacks are not safe to use from several threads.
    if pool is None:
        return dask.local.get_sync(graph, keys, callbacks=())
    return dask.threaded.get(graph, keys, pool=pool, callbacks=())


def _joined(table: Table, parts: list[pl.DataFrame]) -> pl.DataFrame:
    if len(parts) == 1:
        return parts[0].rechunk()
    return pl.concat(parts, rechunk=True) if parts else table.empty()


def _distinct(devices: pl.Series) -> set[Any]:
    # Mostly there is one, and seeing that needs no query.
    if not devices.has_nulls() and (lowest := devices.min()) == devices.max():
        return set() if lowest is None else {lowest}
    return set(devices.unique())


def by_device(tables: Tables) -> list[tuple[int, Tables]]:
    """Split the tables by device. A table with no `device` column goes whole to each."""
    held = {t: _distinct(frame["device"]) for t, frame in tables.items() if "device" in frame}

    def rows(table: Table, device: int) -> pl.DataFrame:
        if table not in held or held[table] <= {device}:
            return tables[table]
        return tables[table].filter(pl.col("device") == device)

    devices = sorted(set().union(*held.values()) - {None})
    return [(device, {table: rows(table, device) for table in tables}) for device in devices]
