"""Loads a text export. Each file is read when a table first needs it, and only once."""

import re
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
from pipeline.windows import Given
from stages.formats.row_storage import Storage, in_memory, spilling
from stages.load.ai_cpu_collectives import ai_cpu_communicates
from stages.load.capture_span import span_beside_export
from stages.load.device_info import devices_of
from stages.load.host_events import calls_in_order
from stages.load.text import (
    join_collectives,
    join_tasks,
    kernel_csv,
    memory_csv,
    sample_csv,
    summary_files,
)
from stages.load.text.export_files import list_files
from stages.load.text.join_launches import with_launches
from stages.load.text.timeline_counters import counter_readings
from stages.load.text.timeline_json import LAUNCH, TimelineEvents, read_timeline
from stages.load.text.timeline_ranges import timeline_ranges
from stages.model import row_ids_and_steps as finishing
from stages.model.collective_peers import with_peers
from stages.model.implausible_times import (
    memory_within_capture,
    with_collective_overruns_cut,
    with_overruns_cut,
)
from stages.model.kernel_kinds import classified
from stages.model.memory_devices import on_profile_devices
from stages.model.profile_kinds import TEXT_EXPORT
from stages.model.sample_metrics import joined, module_readings
from stages.model.tables.analysis import REPORTED_BREAKDOWN
from stages.model.tables.communication import (
    COLLECTIVES,
    GROUPS,
    REPORTED_LINKS,
    REPORTED_TIMES,
    TRANSFERS,
)
from stages.model.tables.device import COUNTERS, DEVICES, FREQUENCY, KERNELS, TASKS
from stages.model.tables.host import API, HOST_OPS, MEMORY, STEPS
from stages.model.tables.ranges import MARKED_RANGES, OP_SPANS
from stages.model.tables.samples import L2_RECORDS, READINGS
from stages.model.tables.statistics import REPORTED_API

T = TypeVar("T")


class TextExport:
    """Has a method or property for each table, which gives None if the files do not have it."""

    def __init__(self, context: Context, groups: pl.DataFrame, storage: Storage) -> None:
        self._context, self._groups, self._storage = context, groups, storage
        self._problems = context.problems
        self._files = list_files(context.profile.source, context.problems)
        self._kernel_paths = self._files["kernel_details"] or self._files["op_summary"]
        self._trace_paths = self._files["trace_view"] or self._files["msprof"]
        self._span = span_beside_export(context)
        self._failures: list[tuple[Path, ProfileError]] = []

    def report_failures(self) -> None:
        """Count each unreadable file as damage. Raise if neither kernels nor timeline were read."""
        main = {*self._kernel_paths, *self._trace_paths}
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
    def timeline(self) -> TimelineEvents | None:
        counters = self._context.wants(READINGS)
        return self._read(
            self._trace_paths,
            lambda paths: read_timeline(paths, self._span, self._problems, counters, self._storage),
        )

    @cached_property
    def kernel_file(self) -> kernel_csv.KernelFile | None:
        counters = self._context.wants(COUNTERS)
        return self._read(
            self._kernel_paths,
            lambda paths: kernel_csv.read_kernels(
                paths, counters, self._span, self._problems, self._storage
            ),
        )

    @cached_property
    def _step_times(self) -> pl.DataFrame | None:
        return self._read_each("step_trace_time", summary_files.read_step_times)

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

    def _with_device(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Set `device`: by the row's `pid`, else as the row states, else to `main_device`."""
        if self.timeline and "pid" in rows:
            return rows.with_columns(self.timeline.lanes.device(self.main_device))
        stated = pl.col("device") if "device" in rows else pl.lit(None, pl.Int32)
        return rows.with_columns(device=stated.fill_null(self.main_device))

    @cached_property
    def steps(self) -> pl.DataFrame:
        return self.timeline.steps if self.timeline else STEPS.empty()

    @cached_property
    def _timeline_tasks(self) -> pl.DataFrame | None:
        if self.timeline is None:
            return None
        rows = join_tasks.with_task_roles(self._with_device(self.timeline.tasks.read()))
        return with_overruns_cut(rows, self._trace_paths[0], self._problems)

    @cached_property
    def _timeline_collectives(self) -> pl.DataFrame | None:
        return self._on_planes(self.timeline.collectives, self.timeline) if self.timeline else None

    def _on_planes(self, rows: pl.DataFrame, timeline: TimelineEvents) -> pl.DataFrame:
        planes = timeline.lanes.planes()
        return self._with_device(rows).join(planes, ["pid", "tid"], "left", maintain_order="left")

    @cached_property
    def kernels(self) -> pl.DataFrame:
        """Rows of `kernels`, with `CUBE_COUNTERS` and `csv_row` if they are from a CSV."""
        rows = self._unclassified_kernels()
        return classified(rows, lambda: COUNTERS.conform(rows))

    def _unclassified_kernels(self) -> pl.DataFrame:
        tasks, collectives = self._timeline_tasks, self._timeline_collectives
        if self.kernel_file is None:
            if tasks is None or collectives is None:
                return KERNELS.empty()
            rows = join_tasks.kernels_of_timeline(tasks, collectives)
            rows = with_collective_overruns_cut(rows, self._trace_paths[0], self._problems)
            return finishing.finish_kernels(rows, self.steps)
        rows = self._with_device(self.kernel_file.rows)
        if tasks is None or collectives is None:
            rows = rows.with_columns(**dict.fromkeys(LAUNCH, pl.lit(None, pl.Int64)))
        else:
            rows = with_launches(rows, tasks, collectives, self._kernel_paths[0], self._problems)
        rows = with_collective_overruns_cut(rows, self._kernel_paths[0], self._problems)
        rows = rows.with_columns(step=pl.coalesce("step", "stated_step"))
        if rows["task_type"].has_nulls():  # level 0
            for others, by in ((tasks, "name"), (self._listed_tasks, "stream")):
                rows = rows if others is None else join_tasks.with_task_cores(rows, others, by)
        return finishing.finish_kernels(rows, self.steps)

    def devices(self) -> pl.DataFrame:
        used = {self.main_device, *self.kernels["device"].unique()}
        if self.timeline:
            used |= set(self._with_device(self.timeline.tasks.read("pid").unique())["device"])
        rows = devices_of(used, self._context)
        if self.kernel_file is None:
            return rows
        return rows.with_columns(
            has_stars=pl.col("has_stars").fill_null(pl.lit(self.kernel_file.has_contexts)),
            counter_headers=pl.lit(self.kernel_file.counter_headers, pl.List(pl.String)),
        )

    def counters(self) -> Spilled | None:
        if self.kernel_file is None:
            return None
        listed = self.kernel_file.counters
        measured = [name for name in COUNTERS.schema if name in listed]
        if not measured:
            return None

        def with_counters(kernels: pl.DataFrame) -> pl.DataFrame:
            values = listed.select(*measured).take(kernels["csv_row"].fill_null(-1).to_numpy())
            return kernels.hstack(values).filter(pl.any_horizontal(pl.col(measured).is_not_null()))

        kernels = self.kernels.select("device", "kernel_id", "step", "csv_row")
        return self._storage.map(with_counters, Spilled.held(kernels))

    @cached_property
    def _listed_tasks(self) -> pl.DataFrame | None:
        listed = self._read_each(
            "task_time",
            lambda path, problems: kernel_csv.read_tasks(path, self._span, problems, self._storage),
        )
        return None if listed is None else self._with_device(listed)

    def tasks(self) -> pl.DataFrame | None:
        rows, listed = self._timeline_tasks, self._listed_tasks
        if listed is not None:
            listed = listed if rows is None else join_tasks.with_timeline_launches(listed, rows)
            rows = join_tasks.with_task_roles(listed)
            rows = with_overruns_cut(rows, self._files["task_time"][0], self._problems)
        elif rows is not None:
            rows = join_tasks.with_cores(rows, self.kernels, self._storage)
        return None if rows is None else finishing.finish_tasks(rows, self.steps)

    @cached_property
    def _collectives(self) -> pl.DataFrame | None:
        reported = self._read_each("communication", summary_files.read_collectives)
        if reported is None and not (self.kernels["role"] == "collective").any():
            return None
        rows = join_collectives.gather_collectives(self.kernels, self._timeline_collectives)
        if reported is not None:
            path = self._files["communication"][0]
            rows = join_collectives.with_reported(
                rows, self._with_device(reported), path, self._problems
            )
        return finishing.finish_collectives(
            join_collectives.with_kind_and_group(rows, self._groups), self.steps
        )

    @cached_property
    def transfers(self) -> pl.DataFrame | None:
        if not self.timeline or not self.timeline.transfers.height or self._collectives is None:
            return None
        events = self._on_planes(self.timeline.transfers.read(), self.timeline)
        return join_collectives.transfers_of(
            events, self._collectives, ai_cpu_communicates(self.kernels)
        )

    def collectives(self) -> pl.DataFrame | None:
        if self._collectives is None:
            return None
        rank = self._context.rank
        return with_peers(self._collectives, self.transfers, self._groups, rank)

    def reported_times(self) -> pl.DataFrame | None:
        rows = self._collectives
        return rows.drop_nulls("transit_ns") if rows is not None and "transit_ns" in rows else None

    def reported_links(self) -> pl.DataFrame | None:
        links = self._read(
            self._files["communication_matrix"],
            lambda paths: summary_files.read_links(paths[0], self._collectives, self._problems),
        )
        return None if links is None else self._with_device(links)

    def reported_breakdown(self) -> pl.DataFrame | None:
        return None if self._step_times is None else self._with_device(self._step_times)

    def reported_api(self) -> pl.DataFrame | None:
        return self._read_each("api_statistic", summary_files.read_api_statistic)

    def host_ops(self) -> Spilled | None:
        return self.timeline.ops if self.timeline else None

    def api(self) -> Spilled | None:
        if self.timeline is None:
            return None
        return calls_in_order(self.timeline.calls, self.steps, self._storage)

    def frequency(self) -> pl.DataFrame | None:
        if self.timeline is None:
            return None
        rows = finishing.in_device_order(
            self._with_device(self.timeline.frequency.drop_nulls("mhz"))
        )
        return rows.rename({"start_ns": "time_ns"})

    def readings(self) -> pl.DataFrame:
        """The system counters in the timeline and in the CSVs of device and module memory.

        The other CSVs of samples only sum up what the timeline has, and have no times.
        """
        rows = READINGS.empty()
        if self.timeline:
            counters = self.timeline.counters.read()
            rows = counter_readings(counters, self.timeline.lanes, self.main_device)
        parts = [rows]
        if not (rows["metric"] == "device_hbm_used").any():
            used = self._read_each("npu_mem", sample_csv.read_memory_used)
            parts += [] if used is None else [self._with_device(used)]
        if self._module_memory is not None:
            parts.append(module_readings(self._with_device(self._module_memory)))
        return joined(parts)

    def l2_records(self) -> pl.DataFrame | None:
        rows = self._read_each("l2_cache", sample_csv.read_l2_cache)
        return None if rows is None else self._with_device(rows)

    def marked_ranges(self) -> pl.DataFrame | None:
        if self.timeline and len(self.timeline.mstx["messages"]):
            found = self.timeline.mstx
            return timeline_ranges(found, self._with_device(found["range_runs"]))
        return self._read(
            self._files["msprof_tx"],
            lambda paths: sample_csv.read_marked_ranges(paths, self._problems),
        )

    def _memory_file(
        self, kind: str, read: Callable[[Path, Problems, Storage], pl.DataFrame]
    ) -> pl.DataFrame | None:
        rows = self._read_each(kind, lambda path, problems: read(path, problems, self._storage))
        if rows is None:
            return None
        return memory_within_capture(rows, self._span, self._files[kind][0], self._problems)

    @cached_property
    def _module_memory(self) -> pl.DataFrame | None:
        return self._memory_file(
            "npu_module_mem", partial(memory_csv.read_samples, of_modules=True)
        )

    def memory(self) -> pl.DataFrame | None:
        allocations = self._memory_file("operator_memory", memory_csv.read_allocations)
        if self.timeline and allocations is not None:
            ops = self.timeline.ops.read("name", "op_id", "start_ns", "duration_ns")
            allocations = finishing.with_allocating_ops(allocations, ops)
        totals = self._memory_file("memory_record", memory_csv.read_samples)
        parts = [rows for rows in (allocations, totals, self._module_memory) if rows is not None]
        if not parts:
            return None
        rows = self._with_device(pl.concat(parts, how="diagonal"))
        if self.kernel_file or self.timeline:
            rows = on_profile_devices(rows, self.devices()["device"].to_list(), self._context)
        rows = rows.sort("device", "time_ns", maintain_order=True)
        return finishing.with_host_steps(rows, self.steps, "time_ns")


_MAKERS: dict[Table, Callable[[TextExport], Spilled | pl.DataFrame | None]] = {
    DEVICES: TextExport.devices,
    KERNELS: lambda export: export.kernels,
    COUNTERS: TextExport.counters,
    TASKS: TextExport.tasks,
    COLLECTIVES: TextExport.collectives,
    TRANSFERS: lambda export: export.transfers,
    API: TextExport.api,
    HOST_OPS: TextExport.host_ops,
    OP_SPANS: TextExport.host_ops,
    MARKED_RANGES: TextExport.marked_ranges,
    READINGS: TextExport.readings,
    L2_RECORDS: TextExport.l2_records,
    STEPS: lambda export: export.steps,
    MEMORY: TextExport.memory,
    FREQUENCY: TextExport.frequency,
    REPORTED_TIMES: TextExport.reported_times,
    REPORTED_LINKS: TextExport.reported_links,
    REPORTED_BREAKDOWN: TextExport.reported_breakdown,
    REPORTED_API: TextExport.reported_api,
}


def load_text(tables: Tables, options: Options, context: Context) -> Tables:
    return in_memory(_load, tables, context)


def _load(tables: Tables, context: Context, storage: Storage) -> Given:
    export = TextExport(context, tables[GROUPS], storage)
    made = {t: storage.table(t, make(export)) for t, make in _MAKERS.items() if context.wants(t)}
    export.report_failures()
    return made


TEXT_LOAD = Stage(
    load_text, [GROUPS], tuple(_MAKERS), kinds=[TEXT_EXPORT], windowed=spilling(_load)
)
