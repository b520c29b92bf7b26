"""Finds the op or job that a thread is in at a moment, with one window of them in memory."""

from collections.abc import Callable

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from stages.algorithms.arrays import filled, order_by, taken
from stages.algorithms.group_ids import rows_by_id
from stages.algorithms.intervals import bounds
from stages.algorithms.nesting import holder_rows
from stages.formats.row_storage import Storage

Choice = Callable[[pl.DataFrame], pl.DataFrame]
"""Leaves out some spans, and judges each on its own."""


class SpansByTime:
    """Rows with `thread`, `start_ns` and `duration_ns`, in windows of time.

    A window has the spans that start in it, after the earlier ones that are still open.
    """

    def __init__(self, spans: Spilled, storage: Storage) -> None:
        parts = [one for one in storage.parts_by_key(spans, "start_ns") if one.height] or [spans]
        self._windows = parts[:1]
        self._cuts_ns: list[int] = []
        """Where each window but the first begins."""
        for part in parts[1:]:
            cut_ns = int(part.read("start_ns").to_series().to_numpy().min())
            before = self._windows[-1]
            is_open = bounds(before.read("start_ns", "duration_ns"))[1] >= cut_ns
            still_open = storage.keep(before.read(where=pl.Series(is_open)))
            self._windows.append(Spilled.concat([still_open, part]))
            self._cuts_ns.append(cut_ns)

    def holders(
        self, threads: pl.Series, times_ns: pl.Series, among: Choice | None = None
    ) -> pl.DataFrame:
        """For each moment, the innermost span of its thread that holds it, or else nulls."""
        if not self._cuts_ns or times_ns.is_empty():
            return _holders(self._windows[0], threads, times_ns, among)
        numbers = np.searchsorted(self._cuts_ns, filled(times_ns, 0), "right")
        groups = rows_by_id(numbers)
        found = pl.concat(
            _holders(self._windows[numbers[rows[0]]], threads[rows], times_ns[rows], among)
            for rows in groups
        )
        return taken(found, order_by(np.concatenate(groups)))


def _holders(
    window: Spilled, threads: pl.Series, times_ns: pl.Series, among: Choice | None
) -> pl.DataFrame:
    spans = window.read() if among is None else among(window.read())
    return taken(spans, holder_rows(spans, threads, times_ns))
