"""A `FRAMEWORK` folder, whose records come out with their times in epoch nanoseconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pipeline.context import Context
from pipeline.problems import Problems
from stages.decode.framework.layouts import Tagged
from stages.decode.framework.records import read_bare, read_tagged
from stages.decode.layouts import Layout
from stages.sources.names import FRAMEWORK_FOLDER, part_named


@dataclass(frozen=True)
class Folder:
    path: Path
    context: Context

    @classmethod
    def of(cls, context: Context) -> "Folder | None":
        path = part_named(context.profile, FRAMEWORK_FOLDER)
        return None if path is None else cls(path, context)

    @property
    def problems(self) -> Problems:
        return self.context.problems

    def tagged(self, name: str, layouts: Sequence[Tagged], *texts: str) -> pl.DataFrame | None:
        return self._timed(read_tagged(self.path / name, layouts, texts, self.problems))

    def bare(self, name: str, layout: Layout) -> pl.DataFrame | None:
        return self._timed(read_bare(self.path / name, layout, self.problems))

    def _timed(self, records: pl.DataFrame | None) -> pl.DataFrame | None:
        from stages.decode.capture import read_capture

        if records is None:
            return None
        clock = self.context.once(read_capture).host_clock
        times = [name for name in ("start", "end", "time") if name in records]
        return records.with_columns(
            pl.Series(name, clock.wall_ns(records[name].to_numpy())) for name in times
        )
