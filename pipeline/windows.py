"""How a stage works on a profile that is too large for memory: a window of rows at a time."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.context import Context
from pipeline.errors import no_scratch
from pipeline.spilled import Spilled
from pipeline.table import Table, Tables

Item = TypeVar("Item")
Result = TypeVar("Result")
Name = TypeVar("Name")

Keys = NDArray[np.int64]
Large = Mapping[Table, Spilled]
"""The tables that a windowed stage takes without loading them."""
Given = Mapping[Table, Spilled | pl.DataFrame]
Keyed = tuple[Spilled, pl.Expr]
"""A table, and an expression that gives each of its rows an integer. Null is the lowest."""

_SAMPLES_PER_WINDOW = 61
_FILES_PER_WINDOW = 1024
"""A frame with less than one such share of a window's rows stays in memory."""
_LOWEST = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Windows:
    """What a windowed stage works with: the size of a window, scratch files and threads."""

    context: Context
    rows: int
    """About how many rows a window has, in all its tables together."""
    folder: Path
    pool: Executor | None = None
    at_once: int = 1

    def spill(self, frame: pl.DataFrame | Spilled) -> Spilled:
        """Write a frame to scratch. The engine removes files once no table refers to them."""
        if isinstance(frame, Spilled):
            return frame
        if frame.height <= self.rows // _FILES_PER_WINDOW:
            # A copy, since a slice would keep all of the frame that it was cut from.
            return Spilled.held(frame[np.arange(frame.height)])
        if frame.height > 2 * self.rows:
            return Spilled.concat(map(self.spill, frame.iter_slices(self.rows)))
        try:
            return Spilled.written(frame, self.folder / f"{uuid4().hex}.arrow")
        except OSError as error:
            raise no_scratch(self.folder.parent, error) from error

    def revise(self, rows: Spilled, before: pl.DataFrame, after: pl.DataFrame) -> Spilled:
        """Spill `after`, but for the columns that equal those of `before`, which `rows` holds."""
        if after.height != before.height:
            return self.spill(after)
        changed = [
            one
            for one in after
            if one.name not in before or not one.equals(before[one.name], check_dtypes=True)
        ]
        revised = rows.with_columns(self.spill(pl.DataFrame(changed))) if changed else rows
        return revised.select(*after.columns)

    def map(
        self, function: Callable[[Item, "Windows"], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """`function(item, windows)` for each item, several at once. Results come in order.

        So that a call can run in another process, `function` is a module's function or a `partial`
        of one, and it changes nothing but the problems and counts of `windows.context`.
        """
        alone = replace(self, pool=None, at_once=1)
        calls = (partial(function, item, alone) for item in items)
        return results_in_order(calls, self.pool, self.at_once)

    def each(
        self,
        function: Callable[[Item, "Windows"], Mapping[Name, Spilled | pl.DataFrame]],
        items: Iterable[Item],
    ) -> list[dict[Name, Spilled]]:
        """`map` for a function that gives tables. They are spilled where they are made."""
        return list(self.map(partial(_spilling, function), items))

    def concat(
        self, function: Callable[[Item, "Windows"], Spilled | pl.DataFrame], items: Iterable[Item]
    ) -> Spilled:
        """`map` for a function that gives one table: its results, spilled and end to end."""
        return Spilled.concat(self.map(partial(_spilling_one, function), items))

    def by_key(self, *tables: Keyed) -> list[tuple[Spilled, ...]]:
        """Windows of rising keys, each with every table's rows that have those keys."""
        cuts = self.cuts(*tables)
        return list(zip(*(self.split(rows, key, cuts) for rows, key in tables), strict=True))

    def cuts(self, *tables: Keyed) -> Keys:
        """Rising keys that divide the rows of these tables into windows of about the right size."""
        stride = max(self.rows // _SAMPLES_PER_WINDOW, 1)
        runs = [(run, key) for rows, key in tables for run in rows.in_runs_of(self.rows)]
        sample = np.sort(np.concatenate(list(self.map(partial(_sample, stride), runs))))
        return np.unique(sample[self.rows // stride :: self.rows // stride])

    def split(self, rows: Spilled, key: pl.Expr, cuts: Keys) -> list[Spilled]:
        """The rows below the first cut, and those from each cut to the next. They keep their order.

        Only stretches that are not already in order of window are written again.
        """
        if not len(cuts):
            return [rows]
        found: list[list[Spilled]] = [[rows.between(0, 0)] for _ in range(len(cuts) + 1)]
        for ordered, bounds in self.map(partial(_by_window, key, cuts), rows.in_runs_of(self.rows)):
            for window in np.flatnonzero(np.diff(bounds)):
                found[window].append(ordered.between(*bounds[window : window + 2].tolist()))
        return [Spilled.concat(parts) for parts in found]

    def filter(self, rows: Spilled, condition: pl.Expr) -> Spilled:
        return self.concat(partial(_filtered, condition), rows.in_runs_of(self.rows))

    def sort(self, rows: Spilled, key: pl.Expr) -> Spilled:
        """A stable sort. Rows that are in order already are not written again."""
        return self.concat(partial(_sorted, key), (one for (one,) in self.by_key((rows, key))))


@dataclass(frozen=True)
class Windowed:
    """How a stage runs on a spilled profile. It must give what the stage's own function gives.

    `run(large, small, options, windows)` takes the tables in `large` as `Spilled` handles, and the
    stage's other needs as whole frames. It returns frames or handles. None makes every need large.
    """

    run: Callable[[Large, Tables, Any, Windows], Given | None]
    large: Collection[Table] | None = None

    @classmethod
    def by_key(
        cls, function: Callable[[Tables, Any, Context], Tables], keys: Mapping[Table, pl.Expr]
    ) -> "Windowed":
        """For a function that relates only rows with equal keys, and gives rows in key order."""
        return cls(partial(_run_by_key, function, keys), tuple(keys))

    @classmethod
    def revising(
        cls, function: Callable[[Tables, Any, Context], Tables], table: Table, *columns: str
    ) -> "Windowed":
        """For a function that reads and changes only these columns of a table, and keeps its rows.

        It gets those columns whole. The others stay in their files.
        """
        return cls(partial(_run_revising, function, table, columns), (table,))


def results_in_order(
    calls: Iterable[Callable[[], Result]], pool: Executor | None, ahead: int
) -> Iterator[Result]:
    """Each call's result. While one is being used, the pool works on the next `ahead` calls."""
    if pool is None:
        yield from (call() for call in calls)
        return
    running: deque[Future[Result]] = deque()
    for call in calls:
        running.append(pool.submit(call))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def joined(results: Sequence[Mapping[Name, Spilled]]) -> dict[Name, Spilled]:
    """The tables of one or more windows, end to end."""
    return {name: Spilled.concat(one[name] for one in results) for name in results[0]}


def _run_by_key(
    function: Callable[[Tables, Any, Context], Tables],
    keys: Mapping[Table, pl.Expr],
    large: Large,
    small: Tables,
    options: Any,
    windows: Windows,
) -> Given:
    found = windows.by_key(*((large[table], key) for table, key in keys.items()))
    items = (dict(zip(keys, window, strict=True)) for window in found)
    return joined(windows.each(partial(_call_on, function, small, options), items))


def _run_revising(
    function: Callable[[Tables, Any, Context], Tables],
    table: Table,
    columns: Sequence[str],
    large: Large,
    small: Tables,
    options: Any,
    windows: Windows,
) -> Given:
    rows = large[table].select(*columns)
    before = rows.read()
    given = function({**small, table: before}, options, windows.context)
    return {**given, table: large[table].with_columns(windows.revise(rows, before, given[table]))}


def _call_on(
    function: Callable[[Tables, Any, Context], Tables],
    small: Tables,
    options: Any,
    window: Large,
    windows: Windows,
) -> Tables:
    loaded = {table: rows.read() for table, rows in window.items()}
    return function({**small, **loaded}, options, windows.context)


def _spilling(
    function: Callable[[Item, Windows], Mapping[Name, Spilled | pl.DataFrame]],
    item: Item,
    windows: Windows,
) -> dict[Name, Spilled]:
    return {name: windows.spill(rows) for name, rows in function(item, windows).items()}


def _spilling_one(
    function: Callable[[Item, Windows], Spilled | pl.DataFrame], item: Item, windows: Windows
) -> Spilled:
    return windows.spill(function(item, windows))


def _evaluated(rows: Spilled, expression: pl.Expr, where: pl.Series | None = None) -> pl.Series:
    frame = rows.read(*dict.fromkeys(expression.meta.root_names()), where=where)
    return frame.select(expression).to_series()


def _keys(rows: Spilled, key: pl.Expr, where: pl.Series | None = None) -> Keys:
    return _evaluated(rows, key.cast(pl.Int64).fill_null(_LOWEST), where).to_numpy()


def _in_order(values: NDArray[Any]) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def _sample(stride: int, keyed: Keyed, windows: Windows) -> Keys:
    rows, key = keyed
    is_sampled = np.zeros(rows.height, bool)
    is_sampled[::stride] = True
    return _keys(rows, key, pl.Series(is_sampled)).copy()


def _by_window(key: pl.Expr, cuts: Keys, rows: Spilled, windows: Windows) -> tuple[Spilled, Keys]:
    """The rows in order of window, and the first row of each window followed by the height."""
    keys = _keys(rows, key)
    if _in_order(keys):
        return rows, np.concatenate([[0], np.searchsorted(keys, cuts), [len(keys)]])
    # numpy sorts integers of up to 16 bits by radix.
    numbers = np.searchsorted(cuts, keys, "right").astype(np.min_scalar_type(len(cuts)))
    if not _in_order(numbers):
        order = np.argsort(numbers, kind="stable")
        rows, numbers = windows.spill(rows.read()[order]), numbers[order]
    firsts = np.searchsorted(numbers, np.arange(len(cuts) + 1, dtype=numbers.dtype))
    return rows, np.append(firsts, len(keys))


def _filtered(condition: pl.Expr, rows: Spilled, windows: Windows) -> Spilled | pl.DataFrame:
    kept = _evaluated(rows, condition).fill_null(False)
    if kept.all():
        return rows
    return rows.read(where=kept)


def _sorted(key: pl.Expr, rows: Spilled, windows: Windows) -> Spilled | pl.DataFrame:
    keys = _keys(rows, key)
    return rows if _in_order(keys) else rows.read()[np.argsort(keys, kind="stable")]
