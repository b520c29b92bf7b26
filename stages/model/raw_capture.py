"""What the metadata of a raw dump states: its chip, level, clocks and devices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stages.model.chips import Chip
from stages.model.clocks import DeviceClock, HostClock


@dataclass(frozen=True)
class MetricGroup:
    name: str
    events: tuple[int, ...]
    """Event i is what PMU counter i counts."""


@dataclass(frozen=True)
class Device:
    folder: Path
    clock: DeviceClock
    begin_ns: int
    rated_mhz: float
    cube_cores: int
    vector_cores: int
    cube_metrics: MetricGroup | None
    vector_metrics: MetricGroup | None
    attached: bool
    """The profiler joined a process that was already running."""
    has_reading: bool
    """False if the counter's value is lost from `dev_start.log`."""


@dataclass(frozen=True)
class Capture:
    folder: Path
    chip: Chip
    all_export: bool
    level_0: bool
    host_name: str | None
    host_clock: HostClock
    begin_ns: int
    devices: Mapping[int, Device]
    end_ns: int | None
    """None if the process was killed before it wrote `end_info`."""
    spare_host_clocks: Sequence[HostClock]
    """The host's clock by each device's `host_start.log`."""
