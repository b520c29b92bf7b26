"""What the files of a text export hold. Each is read when a table first needs it, and only once."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.problems import Problems
from stages.formats.row_storage import Storage
from stages.load.capture_span import span_beside_export
from stages.load.text import kernel_csv, summary_files
from stages.load.text.export_files import list_files
from stages.load.text.timeline_json import TimelineEvents, read_timeline
from stages.model.tables.device import COUNTERS
from stages.model.tables.host import STEPS
from stages.model.tables.samples import READINGS

T = TypeVar("T")


class ExportContents:
    """A file that is missing or unreadable gives None."""

    def __init__(self, context: Context, storage: Storage) -> None:
        self.context, self.storage = context, storage
        self.problems = context.problems
        self.files = list_files(context.profile.source, context.problems)
        self.kernel_paths = self.files["kernel_details"] or self.files["op_summary"]
        self.trace_paths = self.files["trace_view"] or self.files["msprof"]
        self.span = span_beside_export(context)
        self._failures: list[tuple[Path, ProfileError]] = []

    def report_failures(self) -> None:
        """Count each unreadable file as damage. Raise if neither kernels nor timeline were read."""
        main = {*self.kernel_paths, *self.trace_paths}
        for path, error in self._failures:
            if path in main and self.kernel_file is None and self.timeline is None:
                raise error
            self.problems.damage(path, "unreadable_file", 1, str(error).removeprefix(f"{path}: "))

    def read(self, paths: list[Path], read: Callable[[list[Path]], T]) -> T | None:
        try:
            return read(paths) if paths else None
        except ProfileError as error:
            self._failures.append((paths[0], error))
            return None

    def read_each(
        self, kind: str, read: Callable[[Path, Problems], pl.DataFrame]
    ) -> pl.DataFrame | None:
        return self.read(
            self.files[kind], lambda paths: pl.concat(read(path, self.problems) for path in paths)
        )

    @cached_property
    def timeline(self) -> TimelineEvents | None:
        counters = self.context.wants(READINGS)
        return self.read(
            self.trace_paths,
            lambda paths: read_timeline(paths, self.span, self.problems, counters, self.storage),
        )

    @cached_property
    def kernel_file(self) -> kernel_csv.KernelFile | None:
        counters = self.context.wants(COUNTERS)
        return self.read(
            self.kernel_paths,
            lambda paths: kernel_csv.read_kernels(
                paths, counters, self.span, self.problems, self.storage
            ),
        )

    @cached_property
    def step_times(self) -> pl.DataFrame | None:
        return self.read_each("step_trace_time", summary_files.read_step_times)

    @cached_property
    def main_device(self) -> int:
        """The device of the rows that name none: the first that any of the files names."""
        if self.kernel_file and len(named := self.kernel_file.rows["device"].drop_nulls()):
            return int(named[0])
        if self.timeline and self.timeline.lanes.devices:
            return min(self.timeline.lanes.devices.values())
        if self.step_times is not None and len(named := self.step_times["device"].drop_nulls()):
            return int(named[0])
        for path in (*self.files["memory_record"], *self.files["operator_memory"]):
            with path.open("rb") as file:
                if found := re.search(rb"NPU:(\d{1,4})", file.read(4096)):
                    return int(found[1])
        return 0

    def with_device(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Set `device`: by the row's `pid`, else as the row states, else to `main_device`."""
        if self.timeline and "pid" in rows:
            return rows.with_columns(self.timeline.lanes.device(self.main_device))
        stated = pl.col("device") if "device" in rows else pl.lit(None, pl.Int32)
        return rows.with_columns(device=stated.fill_null(self.main_device))

    @cached_property
    def steps(self) -> pl.DataFrame:
        return self.timeline.steps if self.timeline else STEPS.empty()
