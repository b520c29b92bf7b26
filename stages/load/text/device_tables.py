"""The kernels, tasks and collectives of a text export, from its CSV files and its timeline."""

from functools import cached_property

import polars as pl

from pipeline.spilled import Spilled
from stages.load.ai_cpu_collectives import ai_cpu_communicates
from stages.load.device_info import devices_of
from stages.load.text import join_collectives, join_tasks, kernel_csv, summary_files
from stages.load.text.export_contents import ExportContents
from stages.load.text.join_launches import with_launches
from stages.load.text.timeline_json import TimelineEvents
from stages.load.text.timeline_launches import LAUNCH
from stages.model import row_ids_and_steps as finishing
from stages.model.collective_peers import with_peers
from stages.model.kernel_kinds import classified
from stages.model.overlong_kernels import with_collective_overruns_cut, with_overruns_cut
from stages.model.tables.device import COUNTERS, KERNELS


class DeviceTables:
    """Has a method or property for each table, which gives None if the files do not have it."""

    def __init__(self, export: ExportContents, groups: pl.DataFrame) -> None:
        self._export, self._groups = export, groups

    @cached_property
    def _timeline_tasks(self) -> pl.DataFrame | None:
        export = self._export
        if export.timeline is None:
            return None
        rows = join_tasks.with_task_roles(export.with_device(export.timeline.tasks.read()))
        return with_overruns_cut(rows, export.trace_paths[0], export.problems)

    @cached_property
    def _timeline_collectives(self) -> pl.DataFrame | None:
        timeline = self._export.timeline
        return self._on_planes(timeline.collectives, timeline) if timeline else None

    def _on_planes(self, rows: pl.DataFrame, timeline: TimelineEvents) -> pl.DataFrame:
        rows = self._export.with_device(rows)
        return rows.join(timeline.lanes.planes(), ["pid", "tid"], "left", maintain_order="left")

    @cached_property
    def kernels(self) -> pl.DataFrame:
        """Rows of `kernels`, with `CUBE_COUNTERS` and `csv_row` if they are from a CSV."""
        rows = self._unclassified_kernels()
        return classified(rows, lambda: COUNTERS.conform(rows))

    def _unclassified_kernels(self) -> pl.DataFrame:
        export = self._export
        tasks, collectives = self._timeline_tasks, self._timeline_collectives
        if export.kernel_file is None:
            if tasks is None or collectives is None:
                return KERNELS.empty()
            rows = join_tasks.kernels_of_timeline(tasks, collectives)
            rows = with_collective_overruns_cut(rows, export.trace_paths[0], export.problems)
            return finishing.finish_kernels(rows, export.steps)
        rows = export.with_device(export.kernel_file.rows)
        if tasks is None or collectives is None:
            rows = rows.with_columns(**dict.fromkeys(LAUNCH, pl.lit(None, pl.Int64)))
        else:
            rows = with_launches(rows, tasks, collectives, export.kernel_paths[0], export.problems)
        rows = with_collective_overruns_cut(rows, export.kernel_paths[0], export.problems)
        rows = rows.with_columns(step=pl.coalesce("step", "stated_step"))
        if rows["task_type"].has_nulls():  # level 0
            for others, by in ((tasks, "name"), (self._listed_tasks, "stream")):
                rows = rows if others is None else join_tasks.with_task_cores(rows, others, by)
        return finishing.finish_kernels(rows, export.steps)

    def devices(self) -> pl.DataFrame:
        export = self._export
        used = {export.main_device, *self.kernels["device"].unique()}
        if export.timeline:
            used |= set(export.with_device(export.timeline.tasks.read("pid").unique())["device"])
        rows = devices_of(used, export.context)
        if export.kernel_file is None:
            return rows
        return rows.with_columns(
            has_stars=pl.col("has_stars").fill_null(pl.lit(export.kernel_file.has_contexts)),
            counter_headers=pl.lit(export.kernel_file.counter_headers, pl.List(pl.String)),
        )

    def counters(self) -> Spilled | None:
        export = self._export
        if export.kernel_file is None:
            return None
        listed = export.kernel_file.counters
        measured = [name for name in COUNTERS.schema if name in listed]
        if not measured:
            return None

        def with_counters(kernels: pl.DataFrame) -> pl.DataFrame:
            values = listed.select(*measured).take(kernels["csv_row"].fill_null(-1).to_numpy())
            return kernels.hstack(values).filter(pl.any_horizontal(pl.col(measured).is_not_null()))

        kernels = self.kernels.select("device", "kernel_id", "step", "csv_row")
        return export.storage.map(with_counters, Spilled.held(kernels))

    @cached_property
    def _listed_tasks(self) -> pl.DataFrame | None:
        export = self._export
        listed = export.read_each(
            "task_time",
            lambda path, problems: kernel_csv.read_tasks(
                path, export.span, problems, export.storage
            ),
        )
        return None if listed is None else export.with_device(listed)

    def tasks(self) -> pl.DataFrame | None:
        export = self._export
        rows, listed = self._timeline_tasks, self._listed_tasks
        if listed is not None:
            listed = listed if rows is None else join_tasks.with_timeline_launches(listed, rows)
            rows = join_tasks.with_task_roles(listed)
            rows = with_overruns_cut(rows, export.files["task_time"][0], export.problems)
        elif rows is not None:
            rows = join_tasks.with_cores(rows, self.kernels, export.storage)
        return None if rows is None else finishing.finish_tasks(rows, export.steps)

    @cached_property
    def _collectives(self) -> pl.DataFrame | None:
        export = self._export
        reported = export.read_each("communication", summary_files.read_collectives)
        if reported is None and not (self.kernels["role"] == "collective").any():
            return None
        rows = join_collectives.gather_collectives(self.kernels, self._timeline_collectives)
        if reported is not None:
            path = export.files["communication"][0]
            rows = join_collectives.with_reported(
                rows, export.with_device(reported), path, export.problems
            )
        return finishing.finish_collectives(
            join_collectives.with_kind_and_group(rows, self._groups), export.steps
        )

    @cached_property
    def transfers(self) -> pl.DataFrame | None:
        export = self._export
        if not export.timeline or not export.timeline.transfers.height or self._collectives is None:
            return None
        events = self._on_planes(export.timeline.transfers.read(), export.timeline)
        return join_collectives.transfers_of(
            events, self._collectives, ai_cpu_communicates(self.kernels)
        )

    def collectives(self) -> pl.DataFrame | None:
        if self._collectives is None:
            return None
        rank = self._export.context.rank
        return with_peers(self._collectives, self.transfers, self._groups, rank)

    def reported_times(self) -> pl.DataFrame | None:
        rows = self._collectives
        return rows.drop_nulls("transit_ns") if rows is not None and "transit_ns" in rows else None

    def reported_links(self) -> pl.DataFrame | None:
        export = self._export
        links = export.read(
            export.files["communication_matrix"],
            lambda paths: summary_files.read_links(paths[0], self._collectives, export.problems),
        )
        return None if links is None else export.with_device(links)
