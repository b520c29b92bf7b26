"""What a raw dump's metadata states. `DumpInfo` and `DeviceInfo` are rows of tables, for the
stages after `decode`. Their subclasses add what only decoding needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from pipeline.problems import printable
from pipeline.table import Table, Tables
from stages.model.chips import CHIPS, Chip
from stages.model.clocks import DeviceClock, HostClock
from stages.model.tables.raw import DEVICE_INFO, DUMP_INFO


@dataclass(frozen=True)
class MetricGroup:
    name: str
    hex_events: str
    """Separated by commas. Event i is what PMU counter i counts."""

    @property
    def events(self) -> list[int]:
        return [int(event, 16) for event in self.hex_events.split(",")]


@dataclass(frozen=True)
class DeviceInfo:
    device_id: int
    folder: Path
    begin_ns: int
    tick_mhz: float
    rated_mhz: float
    cube_cores: int
    vector_cores: int
    cube_metrics: MetricGroup | None
    vector_metrics: MetricGroup | None
    native_decoder: bool
    attached: bool
    """The profiler joined a process that was already running."""
    has_ts_track: bool
    log_may_lack_start: bool
    """The capture was finished, but no `.done` file vouches for the task log's first slice."""
    log_reaches_end: bool
    """The task log is whole by its `.done` file, and goes on until the capture's stated end."""


@dataclass(frozen=True)
class DeviceMetadata(DeviceInfo):
    clock: DeviceClock
    has_reading: bool
    """False if the counter's value is lost from `dev_start.log`."""


@dataclass(frozen=True)
class DumpInfo:
    folder: Path
    platform_version: int
    all_export: bool
    """The host and the devices both report flips, so task ids have batches."""
    level_0: bool
    host_clock: HostClock

    @property
    def chip(self) -> Chip:
        return CHIPS[self.platform_version]

    @property
    def ids_not_logged(self) -> tuple[str, ...]:
        """The ids that a device's log lacks, and that so cannot match its tasks to the host's."""
        return ("stream",) if self.chip.is_v6 else () if self.all_export else ("batch",)


@dataclass(frozen=True)
class DumpMetadata(DumpInfo):
    host_name: str | None
    begin_ns: int
    devices: Mapping[int, DeviceMetadata]
    end_ns: int | None
    """None if the process was killed before it wrote `end_info`."""
    spare_host_clocks: Sequence[HostClock]
    """The host's clock by each device's `host_start.log`."""
    pid: int | None = None
    process_name: str | None = None
    host_uid: str | None = None
    collection_format: str = "1.0"
    """`1.0` or `2.0`, which differ in the layouts of some system samples."""


def rows_of(table: Table, objects: Iterable[object]) -> pl.DataFrame:
    """A row for each object, from its attributes that are named as the table's columns."""
    rows = [{name: getattr(one, name) for name in table.schema} for one in objects]
    return pl.DataFrame(msgspec.to_builtins(rows, enc_hook=printable), table.schema)


def dump_info(tables: Tables) -> DumpInfo:
    [row] = tables[DUMP_INFO].to_dicts()
    return msgspec.convert(row, DumpInfo, dec_hook=lambda _, text: Path(text))


def device_info(tables: Tables, device: int | None) -> DeviceInfo:
    [row] = (one for one in tables[DEVICE_INFO].to_dicts() if one["device_id"] == device)
    return msgspec.convert(row, DeviceInfo, dec_hook=lambda _, text: Path(text))
