"""The tables of one text export. Each file is read when a table first needs it, and only once."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.problems import Problems
from stages.load.capture_span import span_beside_export
from stages.load.device_info import devices_of
from stages.load.text import collectives, device, kernel_csv, memory_csv, summaries
from stages.load.text.files import list_files
from stages.load.text.launches import with_launches
from stages.load.text.timeline import Timeline, read_timeline
from stages.model import finish_rows
from stages.model.collective_peers import with_peers
from stages.model.implausible_times import memory_within_capture, with_overruns_cut
from stages.model.memory_devices import on_profile_devices
from stages.model.tables.device import COUNTERS, KERNELS
from stages.model.tables.host import STEPS

T = TypeVar("T")


class TextExport:
    """A table that the files do not give is None."""

    def __init__(self, context: Context, groups: pl.DataFrame) -> None:
        self._context, self._groups = context, groups
        self._problems = context.problems
        self._files = list_files(context.profile.source, context.problems)
        self._span = span_beside_export(context)
        self._failures: list[tuple[Path, ProfileError]] = []

    def report_failures(self) -> None:
        """A file that cannot be read is damage. With no kernels and no timeline, it is the end."""
        main = {*self._files.kernels, *self._files.traces}
        for path, error in self._failures:
            if path in main and self.kernel_file is None and self.timeline is None:
                raise error
            self._problems.damage(path, "unreadable_file", 1, str(error).removeprefix(f"{path}: "))

    def _read(self, paths: list[Path], read: Callable[[list[Path]], T]) -> T | None:
        try:
            return read(paths) if paths else None
        except ProfileError as error:
            self._failures.append((paths[0], error))
            return None

    def _read_each(
        self, kind: str, read: Callable[[Path, Problems], pl.DataFrame]
    ) -> pl.DataFrame | None:
        return self._read(
            self._files[kind], lambda paths: pl.concat(read(path, self._problems) for path in paths)
        )

    @cached_property
    def timeline(self) -> Timeline | None:
        return self._read(
            self._files.traces, lambda paths: read_timeline(paths, self._span, self._problems)
        )

    @cached_property
    def kernel_file(self) -> kernel_csv.KernelFile | None:
        counters = self._context.wants(COUNTERS)
        return self._read(
            self._files.kernels,
            lambda paths: kernel_csv.read_kernels(paths, counters, self._span, self._problems),
        )

    @cached_property
    def _step_times(self) -> pl.DataFrame | None:
        return self._read_each("step_trace_time", summaries.read_step_times)

    @cached_property
    def main_device(self) -> int:
        """The device of the rows that name none: the first that any of the files names."""
        if self.kernel_file and len(named := self.kernel_file.rows["device"].drop_nulls()):
            return int(named[0])
        if self.timeline and self.timeline.lanes.devices:
            return min(self.timeline.lanes.devices.values())
        if self._step_times is not None and len(named := self._step_times["device"].drop_nulls()):
            return int(named[0])
        for path in (*self._files["memory_record"], *self._files["operator_memory"]):
            with path.open("rb") as file:
                if found := re.search(rb"NPU:(\d{1,4})", file.read(4096)):
                    return int(found[1])
        return 0

    def _placed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """With a device in every row."""
        if self.timeline and "pid" in rows:
            return rows.with_columns(self.timeline.lanes.device(self.main_device))
        stated = pl.col("device") if "device" in rows else pl.lit(None, pl.Int32)
        return rows.with_columns(device=stated.fill_null(self.main_device))

    @cached_property
    def steps(self) -> pl.DataFrame:
        return self.timeline.steps if self.timeline else STEPS.empty()

    @cached_property
    def _lane_tasks(self) -> pl.DataFrame | None:
        if self.timeline is None:
            return None
        rows = device.with_task_roles(self._placed(self.timeline.tasks))
        return with_overruns_cut(rows, self._files.traces[0], self._problems)

    @cached_property
    def _lane_collectives(self) -> pl.DataFrame | None:
        return self._on_planes(self.timeline.collectives, self.timeline) if self.timeline else None

    def _on_planes(self, rows: pl.DataFrame, timeline: Timeline) -> pl.DataFrame:
        planes = timeline.lanes.planes()
        return self._placed(rows).join(planes, ["pid", "tid"], "left", maintain_order="left")

    @cached_property
    def kernels(self) -> pl.DataFrame:
        """With the columns of `counters` too."""
        tasks, lane = self._lane_tasks, self._lane_collectives
        if self.kernel_file is None:
            if tasks is None or lane is None:
                return KERNELS.empty()
            return finish_rows.finish_kernels(device.kernels_of_timeline(tasks, lane), self.steps)
        rows = self._placed(self.kernel_file.rows)
        if tasks is None or lane is None:
            unknown = pl.lit(None, pl.Int64)
            rows = rows.with_columns(launch_ns=unknown, op_id=unknown, step=unknown)
        else:
            rows = with_launches(rows, tasks, lane, self._files.kernels[0], self._problems)
        rows = rows.with_columns(step=pl.coalesce("step", "stated_step"))
        return finish_rows.finish_kernels(rows, self.steps)

    def devices(self) -> pl.DataFrame:
        used = {self.main_device, *self.kernels["device"].unique()}
        if self.timeline:
            used |= set(self._placed(self.timeline.tasks.select("pid").unique())["device"])
        rows = devices_of(used, self._context)
        if self.kernel_file is None:
            return rows
        return rows.with_columns(
            has_stars=pl.col("has_stars").fill_null(pl.lit(self.kernel_file.has_contexts)),
            counter_headers=pl.lit(self.kernel_file.counter_headers, pl.List(pl.String)),
        )

    def counters(self) -> pl.DataFrame | None:
        rows = self.kernels
        measured = [name for name in COUNTERS.schema.names()[3:] if name in rows]
        return rows.filter(pl.any_horizontal(pl.col(measured).is_not_null())) if measured else None

    def tasks(self) -> pl.DataFrame | None:
        rows = self._lane_tasks
        listed = self._read_each(
            "task_time", lambda path, problems: kernel_csv.read_tasks(path, self._span, problems)
        )
        if listed is not None:
            listed = self._placed(listed)
            listed = listed if rows is None else device.with_timeline_facts(listed, rows)
            rows = device.with_task_roles(listed)
            rows = with_overruns_cut(rows, self._files["task_time"][0], self._problems)
        elif rows is not None:
            rows = device.with_cores(rows, self.kernels)
        return None if rows is None else finish_rows.finish_tasks(rows, self.steps)

    @cached_property
    def _collectives(self) -> pl.DataFrame | None:
        reported = self._read_each("communication", summaries.read_collectives)
        if reported is None and not (self.kernels["role"] == "collective").any():
            return None
        rows = collectives.gather_collectives(self.kernels, self._lane_collectives)
        if reported is not None:
            path = self._files["communication"][0]
            rows = collectives.with_reported(rows, self._placed(reported), path, self._problems)
        return finish_rows.finish_collectives(
            collectives.with_names_read(rows, self._groups), self.steps
        )

    @cached_property
    def transfers(self) -> pl.DataFrame | None:
        if not self.timeline or self.timeline.transfers.is_empty() or self._collectives is None:
            return None
        events = self._on_planes(self.timeline.transfers, self.timeline)
        return collectives.transfers_of(events, self._collectives)

    def collectives(self) -> pl.DataFrame | None:
        if self._collectives is None:
            return None
        rank = self._context.rank
        return with_peers(self._collectives, self.transfers, self._groups, rank)

    def reported_times(self) -> pl.DataFrame | None:
        rows = self._collectives
        return rows.drop_nulls("transit_ns") if rows is not None and "transit_ns" in rows else None

    def reported_links(self) -> pl.DataFrame | None:
        return self._read(
            self._files["communication_matrix"],
            lambda paths: self._placed(
                summaries.read_links(paths[0], self._collectives, self._problems)
            ),
        )

    def reported_breakdown(self) -> pl.DataFrame | None:
        return None if self._step_times is None else self._placed(self._step_times)

    def reported_api(self) -> pl.DataFrame | None:
        return self._read_each("api_statistic", summaries.read_api_statistic)

    def host_ops(self) -> pl.DataFrame | None:
        return self.timeline.ops if self.timeline else None

    def api(self) -> pl.DataFrame | None:
        if self.timeline is None:
            return None
        calls = self.timeline.calls.sort("start_ns", maintain_order=True)
        return finish_rows.with_host_steps(calls, self.steps)

    def frequency(self) -> pl.DataFrame | None:
        if self.timeline is None:
            return None
        rows = finish_rows.in_device_order(self._placed(self.timeline.frequency.drop_nulls("mhz")))
        return rows.rename({"start_ns": "time_ns"})

    def memory(self) -> pl.DataFrame | None:
        readers = {
            "operator_memory": memory_csv.read_allocations,
            "memory_record": memory_csv.read_samples,
            "npu_module_mem": memory_csv.read_module_samples,
        }
        found = {kind: self._read_each(kind, read) for kind, read in readers.items()}
        for kind, listed in found.items():
            if listed is not None:
                path = self._files[kind][0]
                found[kind] = memory_within_capture(listed, self._span, path, self._problems)
        if self.timeline and (allocations := found["operator_memory"]) is not None:
            found["operator_memory"] = finish_rows.with_allocating_ops(
                allocations, self.timeline.ops
            )
        parts = [rows for rows in found.values() if rows is not None]
        if not parts:
            return None
        rows = self._placed(pl.concat(parts, how="diagonal"))
        if self.kernel_file or self.timeline:
            rows = on_profile_devices(rows, self.devices()["device"].to_list(), self._context)
        rows = rows.sort("device", "time_ns", maintain_order=True)
        return finish_rows.with_host_steps(rows, self.steps, "time_ns")
