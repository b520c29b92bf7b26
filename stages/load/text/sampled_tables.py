"""The frequency, system counters and memory of a text export."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from stages.formats.row_storage import Storage
from stages.load.text import memory_csv, sample_csv
from stages.load.text.device_tables import DeviceTables
from stages.load.text.export_contents import ExportContents
from stages.load.text.timeline_counters import counter_readings
from stages.model import row_ids_and_steps as finishing
from stages.model.implausible_times import memory_within_capture
from stages.model.memory_devices import on_profile_devices
from stages.model.sample_metrics import joined, module_readings
from stages.model.tables.samples import READINGS


class SampledTables:
    """Has a method for each table, which gives None if the files do not have it."""

    def __init__(self, export: ExportContents, device: DeviceTables) -> None:
        self._export, self._device = export, device

    def frequency(self) -> pl.DataFrame | None:
        export = self._export
        if export.timeline is None:
            return None
        rows = finishing.in_device_order(
            export.with_device(export.timeline.frequency.drop_nulls("mhz"))
        )
        return rows.rename({"start_ns": "time_ns"})

    def readings(self) -> pl.DataFrame:
        """The system counters in the timeline and in the CSVs of device and module memory.

        The other CSVs of samples only sum up what the timeline has, and have no times.
        """
        export = self._export
        rows = READINGS.empty()
        if export.timeline:
            counters = export.timeline.counters.read()
            rows = counter_readings(counters, export.timeline.lanes, export.main_device)
        parts = [rows]
        if not (rows["metric"] == "device_hbm_used").any():
            used = export.read_each("npu_mem", sample_csv.read_memory_used)
            parts += [] if used is None else [export.with_device(used)]
        if self._module_memory is not None:
            parts.append(module_readings(export.with_device(self._module_memory)))
        return joined(parts)

    def l2_records(self) -> pl.DataFrame | None:
        export = self._export
        rows = export.read_each("l2_cache", sample_csv.read_l2_cache)
        return None if rows is None else export.with_device(rows)

    def _memory_file(
        self, kind: str, read: Callable[[Path, Problems, Storage], pl.DataFrame]
    ) -> pl.DataFrame | None:
        export = self._export
        rows = export.read_each(kind, lambda path, problems: read(path, problems, export.storage))
        if rows is None:
            return None
        return memory_within_capture(rows, export.span, export.files[kind][0], export.problems)

    @cached_property
    def _module_memory(self) -> pl.DataFrame | None:
        return self._memory_file(
            "npu_module_mem", partial(memory_csv.read_samples, of_modules=True)
        )

    def memory(self) -> pl.DataFrame | None:
        export = self._export
        allocations = self._memory_file("operator_memory", memory_csv.read_allocations)
        if export.timeline and allocations is not None:
            ops = export.timeline.ops.read("name", "op_id", "start_ns", "duration_ns")
            allocations = finishing.with_allocating_ops(allocations, ops)
        totals = self._memory_file("memory_record", memory_csv.read_samples)
        parts = [rows for rows in (allocations, totals, self._module_memory) if rows is not None]
        if not parts:
            return None
        rows = export.with_device(pl.concat(parts, how="diagonal"))
        if export.kernel_file or export.timeline:
            devices = self._device.devices()["device"].to_list()
            rows = on_profile_devices(rows, devices, export.context)
        rows = rows.sort("device", "time_ns", maintain_order=True)
        return finishing.with_host_steps(rows, export.steps, "time_ns")
