"""The metadata of a raw dump: its chip, level, clocks and devices."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pipeline.context import Context
from pipeline.errors import ProfileError
from stages.decode.chips import ALL_EXPORT_DRIVER, CHIPS, Chip
from stages.decode.clocks import DeviceClock, HostClock

T = TypeVar("T")

MAX_METADATA_BYTES = 16 << 20
_REMEDY = "Copy the dump again, whole."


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


def read_capture(context: Context) -> Capture:
    """Call it through `context.once`. A device with broken metadata is reported and left out."""
    folder = context.profile.source
    if not (folder / "host").is_dir():
        raise ProfileError(
            f"{folder}: the host side is empty: there is no host folder, so no task has a name. "
            + _REMEDY
        )
    host = _Metadata(folder / "host")
    platform = host.info.get("platform_version", _whole)
    if platform not in CHIPS:
        raise ProfileError(
            f"{host.info.path}: platform_version {platform} is not a chip that npuflow can decode "
            f"({', '.join(chip.name for chip in CHIPS.values())}). "
            "Export this profile with msprof and give npuflow the exported folder."
        )
    if (version := host.info.get("version", str, "1.0")) != "1.0":
        raise ProfileError(
            f"{host.info.path}: the collection format is {version}, and npuflow knows only 1.0. "
            "Export this profile with msprof and give npuflow the exported folder."
        )
    chip = CHIPS[platform]
    all_export = chip.can_export_all and host.info.get("drvVersion", _whole, 0) >= ALL_EXPORT_DRIVER
    devices = {}
    for path in sorted(folder.glob("device_*")):
        if path.is_dir() and (number := re.fullmatch(r"device_([0-9]{1,4})", path.name)):
            try:
                devices[int(number[1])] = _device(_Metadata(path), chip, all_export)
            except ProfileError as error:
                context.problems.damage(path, "unreadable_device", 1, str(error))
    level = host.sample.get("profLevel", str, "") or host.sample.get("prof_level", str, "")
    return Capture(
        folder,
        chip,
        all_export,
        level.lower() in ("l0", "level0"),
        host.info.get("hostname", str, "") or host.info.get("hostUid", str, "") or None,
        HostClock(host.host_mhz, host.host_log.get("cntvct", _whole), *host.anchors(int)),
        host.begin_ns,
        devices,
    )


def device_of(context: Context) -> Device:
    """The device that a device-scope stage is running for."""
    assert context.device is not None
    return context.once(read_capture).devices[context.device]


def _device(files: "_Metadata", chip: Chip, all_export: bool) -> Device:
    info, sample = files.info, files.sample
    # The vendor's C++ decoder leaves custom events and sampled counters to its Python one.
    native = (
        chip.native_decoder
        and all_export
        and not sample.get("ai_core_metrics", str, "").startswith("Custom")
        and sample.get("ai_core_profiling_mode", str, "") != "sample-based"
    )
    clock = DeviceClock(
        info.get("DeviceInfo.0.hwts_frequency", _mhz),
        files.log("dev_start.log").get("cntvct", _whole),
        *files.anchors(int if native else round),
        native,
        chip.native_writer,
    )
    return Device(
        files.folder,
        clock,
        files.begin_ns,
        info.get("DeviceInfo.0.aic_frequency", _mhz),
        info.get("DeviceInfo.0.ai_core_num", _count),
        info.get("DeviceInfo.0.aiv_num", _count, 0),
        _metric_group(sample, "ai_core"),
        _metric_group(sample, "aiv"),
        sample.get("dynamic", str, "") == "on",
    )


def _metric_group(sample: "_Document", core: str) -> MetricGroup | None:
    name = sample.get(f"{core}_metrics", str, "")
    events: tuple[int, ...] = sample.get(f"{core}_profiling_events", _events, ())
    per_task = sample.get(f"{core}_profiling_mode", str, "task-based") == "task-based"
    return MetricGroup(name, events) if name and events and per_task else None


def _events(text: Any) -> tuple[int, ...]:
    return tuple(int(event, 16) for event in str(text).split(","))


def _whole(text: Any) -> int:
    if abs(number := int(str(text))) >= 1 << 62:
        raise ValueError("it is too large")
    return number


def _count(text: Any) -> int:
    if not 0 <= (number := _whole(text)) < 1 << 16:
        raise ValueError("it is no count of cores")
    return number


def _mhz(text: Any) -> float:
    if not 0.001 <= (mhz := float(text)) <= 1e6:
        raise ValueError("it is no clock rate in MHz")
    return mhz


@dataclass(frozen=True)
class _Document:
    path: Path
    values: object

    def get(self, key: str, parse: Callable[[Any], T], default: T | None = None) -> T:
        value: Any = self.values
        for part in key.split("."):
            entries = dict(enumerate(value)) if isinstance(value, list) else value
            name = int(part) if part.isdigit() else part
            value = entries.get(name) if isinstance(entries, dict) else None
        if value is None or value == "":
            if default is None:
                raise ProfileError(f"{self.path}: has no {key}. {_REMEDY}")
            return default
        try:
            return parse(value)
        except (TypeError, ValueError) as error:
            raise ProfileError(
                f"{self.path}: {key} is {value!r:.60}: {error}. {_REMEDY}"
            ) from error


@dataclass
class _Metadata:
    """The small files of `host/` or of a device's folder, where names end in its number."""

    folder: Path

    @cached_property
    def info(self) -> _Document:
        return self._json("info.json")

    @cached_property
    def sample(self) -> _Document:
        return self._json("sample.json")

    @cached_property
    def start(self) -> _Document:
        return self._json("start_info")

    @cached_property
    def host_log(self) -> _Document:
        return self.log("host_start.log")

    @property
    def host_mhz(self) -> float:
        return self.info.get("CPU.0.Frequency", _mhz, 1000.0)

    @property
    def begin_ns(self) -> int:
        return self.start.get("collectionTimeBegin", lambda us: _whole(_whole(us) * 1000))

    def anchors(self, to_whole: Callable[[float], int]) -> tuple[int, int]:
        """The monotonic time of the counter readings, and the epoch less monotonic time."""
        late_ns = self.host_log.get(
            "cntvct_diff", lambda ticks: _whole(to_whole(_whole(ticks) * 1000 / self.host_mhz)), 0
        )
        return (
            self.host_log.get("clock_monotonic_raw", _whole) + late_ns,
            self.begin_ns - self.start.get("clockMonotonicRaw", _whole),
        )

    def log(self, name: str) -> _Document:
        path, text = self._read(name)
        return _Document(path, dict(re.findall(r"(\w+)[ \t]*:[ \t]*(\S+)", text)))

    def _json(self, name: str) -> _Document:
        path, text = self._read(name)
        try:
            return _Document(path, msgspec.json.decode(text))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ProfileError(f"{path}: is not JSON: {error}. {_REMEDY}") from error

    def _read(self, name: str) -> tuple[Path, str]:
        named = [self.folder / name, *sorted(self.folder.glob(f"{name}.*[0-9]"))]
        path = next((one for one in named if one.is_file()), None)
        if path is None:
            raise ProfileError(f"{self.folder}: has no {name}, which decoding needs. {_REMEDY}")
        if path.stat().st_size > MAX_METADATA_BYTES:
            raise ProfileError(f"{path}: is over 16 MiB, so it is no metadata. {_REMEDY}")
        return path, path.read_text("utf-8-sig", "replace")
