"""The Dask graph of one profile: a task per stage, which fans out over chunks or devices."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import polars as pl

from pipeline.config import Selection
from pipeline.context import Context
from pipeline.planner import ProfilePlan, Step
from pipeline.table import Table, Tables
from pipeline.timings import Timings


@dataclass
class ProfileGraph:
    """Runs a plan on one profile. Dask frees each table after its last use."""

    plan: ProfilePlan
    context: Context
    select: Selection
    threads: int
    timings: Timings = field(default_factory=Timings)
    rows: dict[str, int] = field(default_factory=dict)
    present: dict[str, set[int]] = field(default_factory=lambda: {"device": set(), "step": set()})

    def compute(self, keep: Callable[[Table, pl.DataFrame], Any]) -> dict[Table, Any]:
        """Run every step, and return what `keep` makes of each kept table."""
        # A stage's task waits for its fan-out, so the two cannot share threads. Leaving the
        # block waits for tasks that are still running when another has failed.
        with self._pool() as leaves, self._pool() as pool:
            graph, ends = self._build(leaves)
            kept: Any = [("keep", table.name) for table in self.plan.kept]
            for key, table in zip(kept, self.plan.kept, strict=True):
                graph[key] = (partial(keep, table), ("table", table.name))
            results, _ = _get(graph, [kept, ends], pool)
        return dict(zip(self.plan.kept, results, strict=True))

    def _pool(self) -> AbstractContextManager[Executor | None]:
        return ThreadPoolExecutor(self.threads) if self.threads > 1 else nullcontext()

    def _build(self, leaves: Executor | None) -> tuple[dict[Any, Any], Any]:
        """The graph, and the keys of its ends."""
        graph: dict[Any, Any] = {}
        ends = []
        used = {*self.plan.kept, *(table for step in self.plan.steps for table in step.needs)}
        for index, step in enumerate(self.plan.steps):
            calls = [(table,) for table in step.needs] if step.stage.each_table else [step.needs]
            for number, needs in enumerate(calls):
                key = (step.name, index, number)
                inputs = [(self._form(step, table), table.name) for table in needs]
                graph[key] = (partial(self._run, step, needs, leaves), *inputs)
                for table in self.plan.gives[step]:
                    for form in ("table", "all steps") if table in self._whole else ("table",):
                        graph[form, table.name] = (itemgetter((form, table)), key)
                if used.isdisjoint(self.plan.gives[step]):
                    ends.append(end := ("end", index, number))
                    graph[end] = (len, key)
        for table in self.plan.wanted:
            for form in ("table", "all steps") if table in self._whole else ("table",):
                graph.setdefault((form, table.name), (table.empty,))
        return graph, ends

    @cached_property
    def _whole(self) -> set[Table]:
        """The tables that are also passed on with all their steps."""
        steps = self.plan.steps if self.select.steps else ()
        return {table for step in steps if step.stage.all_steps for table in step.needs}

    def _form(self, step: Step, table: Table) -> str:
        return "all steps" if step.stage.all_steps and table in self._whole else "table"

    def _run(
        self, step: Step, needs: Sequence[Table], leaves: Executor | None, *frames: pl.DataFrame
    ) -> dict[tuple[str, Table], pl.DataFrame]:
        tables = dict(zip(needs, frames, strict=True))
        calls: list[tuple[object, Context]]
        if step.stage.split is not None:
            calls = [(one, self.context) for one in step.stage.split(step.options, self.context)]
        elif step.stage.scope == "device":
            calls = [(rows, replace(self.context, device=d)) for d, rows in _by_device(tables)]
        else:
            calls = [(tables, self.context)]
        tasks = {(step.name, n): (partial(self._call, step, *one),) for n, one in enumerate(calls)}
        if len(tasks) > 1 and leaves is not None:
            parts = list(_get(tasks, list(tasks), leaves))
        else:
            parts = [task() for (task,) in tasks.values()]
        given = {}
        for table in self.plan.gives[step]:
            frame = _joined(table, [part.pop(table) for part in parts])
            frame = self._narrowed(table, frame, "device", self.select.devices)
            if table in self._whole:
                given["all steps", table] = frame
            given["table", table] = frame = self._narrowed(table, frame, "step", self.select.steps)
            if table.public:
                self.rows[table.name] = frame.height
        return given

    def _call(self, step: Step, argument: object, context: Context) -> dict[Table, pl.DataFrame]:
        with self.timings.span(step.name):
            given = step.stage.function(argument, step.options, context)
        given = {} if given is None else given
        if not isinstance(given, Mapping):
            raise TypeError(f"Stage '{step.name}' must return a dict from its tables to frames.")
        wanted = self.plan.gives[step]
        if missing := [table.name for table in wanted if table not in given]:
            raise TypeError(f"Stage '{step.name}' did not give {', '.join(missing)}.")
        return {table: table.check(given[table], step.name) for table in wanted}

    def _narrowed(
        self, table: Table, frame: pl.DataFrame, column: str, chosen: Sequence[int] | None
    ) -> pl.DataFrame:
        """Keep the chosen devices or steps. A row of no device is the host's, and stays."""
        if chosen is None or column not in frame or not (table.public or table.narrowed):
            return frame
        self.present[column].update(frame[column].drop_nulls().unique())
        return frame.filter(pl.col(column).is_in(chosen).fill_null(column == "device"))


def _get(graph: Any, keys: Any, pool: Executor | None) -> Any:
    """With no pool, on this thread."""
    # Here, so that a rerun with nothing to do never imports Dask.
    import dask.local
    import dask.threaded

    # Dask's global callbacks are not safe to use from several threads.
    if pool is None:
        return dask.local.get_sync(graph, keys, callbacks=())
    return dask.threaded.get(graph, keys, pool=pool, callbacks=())


def _joined(table: Table, parts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts, rechunk=True) if parts else table.empty()


def _by_device(tables: Tables) -> list[tuple[int, Tables]]:
    """A table with no `device` column goes whole to every device."""
    held = {t: set(frame["device"].unique()) for t, frame in tables.items() if "device" in frame}

    def rows(table: Table, device: int) -> pl.DataFrame:
        if table not in held or held[table] <= {device}:
            return tables[table]
        return tables[table].filter(pl.col("device") == device)

    devices = sorted(set().union(*held.values()) - {None})
    return [(device, {table: rows(table, device) for table in tables}) for device in devices]
