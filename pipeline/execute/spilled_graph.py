"""The graph of a profile that is too large for memory. Its edges are tables in scratch files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.execute.freed_memory import release_freed_memory
from pipeline.execute.profile_graph import ProfileGraph, is_selected
from pipeline.execute.window_size import WindowSize
from pipeline.plan.profile_plan import Node
from pipeline.spilled import Spilled
from pipeline.table import Table, Tables
from pipeline.windows import Large, Windows, joined

Edge = tuple[Node | None, Table, bool]
"""A table, its source, and whether it has all steps."""


@dataclass
class SpilledGraph:
    """Runs the stages of `graph` one after another, each on several windows at once.

    One stage at a time has the memory, so the peak is that of the costliest, not a sum.
    """

    graph: ProfileGraph
    size: WindowSize

    def compute(self, folder: Path, keep: Callable[[Table, Spilled], None]) -> None:
        """Run every stage, and call `keep(table, rows)` for each table in `plan.kept`."""
        plan, at_once = self.graph.plan, self.size.at_once
        takers = [*plan.nodes, None]
        uses = Counter(edge for taker in takers for edge in self._edges(taker).values())
        held: dict[Edge, Spilled] = {
            (source, table, all_steps): Spilled.held(self.graph.fed.get(table, table.empty()))
            for source, table, all_steps in uses
            if source is None
        }
        with ThreadPoolExecutor(at_once) as pool:
            windows = Windows(
                self.graph.context, self.size.rows, folder, pool if at_once > 1 else None, at_once
            )
            for node in plan.nodes:
                edges = self._edges(node)
                given = self.run_stage(node, {t: held[edge] for t, edge in edges.items()}, windows)
                held |= self._selected(node, given, windows)
                self.graph.memory.measure(node.name)
                uses.subtract(edges.values())
                held = {edge: rows for edge, rows in held.items() if uses[edge]}
                in_use = {path for rows in held.values() for path in rows.files()}
                for path in set(folder.glob("*.arrow")) - in_use:
                    path.unlink()
                release_freed_memory()
        for table, edge in self._edges(None).items():
            keep(table, held[edge])

    def _edges(self, taker: Node | None) -> dict[Table, Edge]:
        all_steps = taker is not None and taker.stage.all_steps
        sources = self.graph.plan.sources[taker]
        return {table: (source, table, all_steps) for table, source in sources.items()}

    def run_stage(self, node: Node, tables: Large, windows: Windows) -> Large:
        stage = node.stage
        if stage.split is not None:
            chunks = stage.split(node.options, windows.context)
            results = windows.each(partial(self._call_on_chunk, node), chunks)
        elif stage.scope == "device":
            results = [self.call(node, *own) for own in devices_apart(tables, windows)]
        elif stage.each_table:
            results = [self.call(node, {table: rows}, windows) for table, rows in tables.items()]
        else:
            results = [self.call(node, tables, windows)]
        return joined([{t: Spilled.held(t.empty()) for t in self.graph.plan.gives[node]}, *results])

    def _call_on_chunk(self, node: Node, chunk: object, windows: Windows) -> Tables:
        return self.graph.call(node, chunk, windows.context)

    def call(self, node: Node, tables: Large, windows: Windows) -> dict[Table, Spilled]:
        windowed = node.stage.windowed
        tables = {t: rows.select(*node.stage.columns.get(t, ())) for t, rows in tables.items()}
        picked = node.stage.rows
        tables |= {t: windows.filter(rows, picked[t]) for t, rows in tables.items() if t in picked}
        if windowed is None:
            frames = {table: rows.read() for table, rows in tables.items()}
            made = self.graph.call(node, frames, windows.context)
            del frames
            return {table: windows.spill(frame) for table, frame in made.items()}
        names = tables if windowed.large is None else windowed.large
        large = {table: rows for table, rows in tables.items() if table in names}
        with self.graph.timings.span(node.name):
            small = {table: rows.read() for table, rows in tables.items() if table not in large}
            given = windowed.run(large, small, node.options, windows) or {}
            spilled = {table: windows.spill(given[table]) for table in self.graph.plan.gives[node]}
        for table, rows in spilled.items():
            table.check(pl.DataFrame(schema=rows.schema), node.name)
        return spilled

    def _selected(self, node: Node, given: Large, windows: Windows) -> dict[Edge, Spilled]:
        select, edges = self.graph.select, dict[Edge, Spilled]()
        for table, rows in given.items():
            rows = self._narrowed(table, rows, "device", select.devices, windows)
            edges[node, table, True] = rows
            rows = self._narrowed(table, rows, "step", select.steps, windows)
            rows = self._in_window(table, rows, windows)
            edges[node, table, False] = rows
            if table.public:
                self.graph.rows[table.name] = rows.height
        return edges

    def _in_window(self, table: Table, rows: Spilled, windows: Windows) -> Spilled:
        window = self.graph.select.time_ns
        if window is None or (condition := table.rows_in(window)) is None:
            return rows
        for frame in rows.frames("start_ns") if table.has_events else ():
            self.graph.note_starts(frame["start_ns"], window)
        return windows.filter(rows, condition)

    def _narrowed(
        self,
        table: Table,
        rows: Spilled,
        column: str,
        chosen: Sequence[int] | None,
        windows: Windows,
    ) -> Spilled:
        if (condition := is_selected(table, column, chosen)) is None:
            return rows
        self.graph.present[column].update(rows.distinct(column).drop_nulls())
        return windows.filter(rows, condition)


def devices_apart(tables: Large, windows: Windows) -> Iterator[tuple[Large, Windows]]:
    """Each device's rows. A table with no `device` column goes whole to each."""
    held = {t: set(rows.distinct("device")) for t, rows in tables.items() if "device" in rows}
    every = set().union(*held.values())
    devices = sorted(every - {None})
    cuts = np.array(devices, np.int64)
    split = {
        table: windows.split(tables[table], pl.col("device"), cuts)[1:]
        for table in (held if len(every) > 1 else ())
    }
    for place, device in enumerate(devices):
        own = {table: parts[place] for table, parts in split.items()}
        yield {**tables, **own}, replace(windows, context=replace(windows.context, device=device))
