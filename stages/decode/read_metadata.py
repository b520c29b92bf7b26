"""Reads the small files of a raw dump that state its chip, level, clocks and devices."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.problems import Problems
from stages.decode.done_files import stated_size
from stages.model.chips import ALL_EXPORT_DRIVER, CHIPS, Chip
from stages.model.clocks import SECOND_NS, DeviceClock, HostClock
from stages.model.dump_metadata import DeviceMetadata, DumpMetadata, MetricGroup
from stages.sources.regular_files import is_regular

T = TypeVar("T")

MAX_METADATA_BYTES = 16 << 20
_REMEDY = "Copy the dump again, whole."
_USE_MSPROF = "Export this profile with msprof and give npuflow the exported folder."


def read_metadata(context: Context) -> DumpMetadata:
    """Call it through `context.once`. A device with broken metadata is reported and left out."""
    folder, problems = context.profile.source, context.problems
    if not (folder / "host").is_dir():
        raise ProfileError(
            f"{folder}: the host side is empty: there is no host folder, so no task has a name. "
            + _REMEDY
        )
    host = MetadataFiles(folder / "host", problems)
    platform = host.info.get("platform_version", whole_number)
    if platform not in CHIPS:
        raise ProfileError(
            f"{host.info.path}: platform_version {platform} is not a chip that npuflow can decode "
            f"({', '.join(chip.name for chip in CHIPS.values())}). " + _USE_MSPROF
        )
    if (version := host.info.get("version", str, "1.0")) not in ("1.0", "2.0"):
        raise ProfileError(
            f"{host.info.path}: the collection format is {version}, and npuflow knows only 1.0 "
            "and 2.0. " + _USE_MSPROF
        )
    chip = CHIPS[platform]
    all_export = (
        chip.can_export_all and host.info.get("drvVersion", whole_number, 0) >= ALL_EXPORT_DRIVER
    )
    folders = {
        int(number[1]): MetadataFiles(path, problems)
        for path in sorted(folder.glob("device_*"))
        if path.is_dir() and (number := re.fullmatch(r"device_([0-9]{1,4})", path.name))
    }
    ends = [end for files in (host, *folders.values()) if (end := files.moment("end_info", "End"))]
    _settle_starts([host, *folders.values()], ends)
    devices, spare_clocks = {}, []
    for device, files in folders.items():
        try:
            devices[device] = _device(device, files, chip, all_export)
            if files.host_log.get("cntvct", whole_number, 0):
                spare_clocks.append(_host_clock(host, files))
        except ProfileError as error:
            problems.damage(files.folder, "unreadable_device", 1, str(error))
    try:
        host_clock = _host_clock(host, host)
    except ProfileError as error:
        if not spare_clocks:
            raise
        host_clock = spare_clocks[0]
        detail = f"{error} A device's reading is used."
        problems.damage(host.folder / "host_start.log", "bad_clock", 1, detail)
    # By the monotonic clock, because the time of day may be set while a capture runs.
    end_ns = max((end.monotonic_ns + host.start.offset_ns for end in ends), default=0)
    level = host.sample.get("profLevel", str, "") or host.sample.get("prof_level", str, "")
    return DumpMetadata(
        folder,
        platform,
        all_export,
        level.lower() in ("l0", "level0"),
        host_clock,
        host.info.get("hostname", str, "") or host.info.get("hostUid", str, "") or None,
        host.start.wall_ns,
        devices,
        end_ns if ends else None,
        spare_clocks,
        pid=int(pid) if re.fullmatch(r"[0-9]{1,9}", pid := host.info.get("pid", str, "")) else None,
        collection_format=version,
        process_name=host.info.get("pid_name", str, "") or None,
        host_uid=host.info.get("hostUid", str, "") or None,
    )


def _settle_starts(folders: Sequence["MetadataFiles"], ends: Sequence["_ClockPair"]) -> None:
    """Set each folder's `start`. One that is lost, or disagrees with most, takes another's."""
    starts = [files.moment("start_info", "Begin") for files in folders]
    known = [start for start in starts if start]
    if not known:
        raise ProfileError(f"{folders[0].folder}: has no start_info that can be read. {_REMEDY}")
    trusted = max(known, key=lambda start: sum(map(start.agrees_with, [*known, *ends])))
    for files, start in zip(folders, starts, strict=True):
        files.start = start if start and start.agrees_with(trusted) else trusted
        if files.start is not start:
            detail = f"its start_info is lost or disagrees, so another is used. {_REMEDY}"
            files.problems.damage(files.folder, "bad_clock", 1, detail)


def _host_clock(host: "MetadataFiles", reader: "MetadataFiles") -> HostClock:
    tick = reader.host_log.get("cntvct", whole_number)
    return HostClock(host.host_mhz, tick, reader.anchor_ns(int), host.start.offset_ns)


def _device(number: int, files: "MetadataFiles", chip: Chip, all_export: bool) -> DeviceMetadata:
    info, sample = files.info, files.sample
    # The vendor's C++ decoder leaves custom events and sampled counters to its Python one.
    native = (
        chip.native_decoder
        and all_export
        and not sample.get("ai_core_metrics", str, "").startswith("Custom")
        and sample.get("ai_core_profiling_mode", str, "") != "sample-based"
    )
    reading = files.log("dev_start.log").get("cntvct", whole_number, -1)
    clock = DeviceClock(
        info.get("DeviceInfo.0.hwts_frequency", _mhz),
        reading,
        files.anchor_ns(int if native else round),
        files.start.offset_ns,
        native,
        chip.native_writer,
    )
    return DeviceMetadata(
        device_id=number,
        folder=files.folder,
        begin_ns=files.start.wall_ns,
        tick_mhz=clock.mhz,
        rated_mhz=info.get("DeviceInfo.0.aic_frequency", _mhz),
        cube_cores=info.get("DeviceInfo.0.ai_core_num", _count),
        vector_cores=info.get("DeviceInfo.0.aiv_num", _count, 0),
        cube_metrics=_metric_group(sample, "ai_core"),
        vector_metrics=_metric_group(sample, "aiv"),
        native_decoder=native,
        attached=sample.get("dynamic", str, "") == "on",
        # These three are set when the data files are listed.
        has_ts_track=False,
        log_may_lack_start=False,
        log_reaches_end=False,
        clock=clock,
        has_reading=reading >= 0,
    )


def _metric_group(sample: "_KeyValueFile", core: str) -> MetricGroup | None:
    name = sample.get(f"{core}_metrics", str, "")
    events = sample.get(f"{core}_profiling_events", event_list, "")
    per_task = sample.get(f"{core}_profiling_mode", str, "task-based") == "task-based"
    return MetricGroup(name, events) if name and events and per_task else None


def event_list(text: Any) -> str:
    return ",".join(hex(int(event, 16)) for event in str(text).split(","))


def whole_number(text: Any) -> int:
    if abs(number := int(str(text))) >= 1 << 62:
        raise ValueError("it is too large")
    return number


def _count(text: Any) -> int:
    if not 0 <= (number := whole_number(text)) < 1 << 16:
        raise ValueError("it is no count of cores")
    return number


def _mhz(text: Any) -> float:
    if not 0.001 <= (mhz := float(text)) <= 1e6:
        raise ValueError("it is no clock rate in MHz")
    return mhz


@dataclass(frozen=True)
class _KeyValueFile:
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


@dataclass(frozen=True)
class _ClockPair:
    """The start or the end of the capture, by the time of day and by the monotonic clock."""

    wall_ns: int
    monotonic_ns: int

    @property
    def offset_ns(self) -> int:
        return self.wall_ns - self.monotonic_ns

    def agrees_with(self, other: "_ClockPair") -> bool:
        return abs(self.offset_ns - other.offset_ns) < SECOND_NS


@dataclass
class MetadataFiles:
    """The small files of `host/`, or of `device_N/`, where a file's name may end in `.N`."""

    folder: Path
    problems: Problems
    start: _ClockPair = field(init=False)

    @cached_property
    def info(self) -> _KeyValueFile:
        return self._json("info.json")

    @cached_property
    def sample(self) -> _KeyValueFile:
        return self._json("sample.json")

    @cached_property
    def host_log(self) -> _KeyValueFile:
        return self.log("host_start.log")

    @property
    def host_mhz(self) -> float:
        return self.info.get("CPU.0.Frequency", _mhz, 1000.0)

    def moment(self, name: str, edge: str) -> _ClockPair | None:
        """None if the file is missing, or is broken, which is counted as damage."""
        if (path := self._find(name)) is None:
            return None
        try:
            values = self._json(name)
            return _ClockPair(
                values.get(
                    f"collectionTime{edge}", lambda us: whole_number(whole_number(us) * 1000)
                ),
                values.get("clockMonotonicRaw", whole_number),
            )
        except ProfileError as error:
            self.problems.damage(path, "unreadable_metadata", 1, str(error))
            return None

    def anchor_ns(self, rounding: Callable[[float], int]) -> int:
        """The host's monotonic time at the moment when the tick counters were read."""
        late_ns = self.host_log.get(
            "cntvct_diff",
            lambda ticks: whole_number(rounding(whole_number(ticks) * 1000 / self.host_mhz)),
            0,
        )
        return self.host_log.get("clock_monotonic_raw", whole_number) + late_ns

    def log(self, name: str) -> _KeyValueFile:
        path, text = self._read(name)
        lines, _, unfinished = text.rpartition("\n")
        if unfinished.strip():
            detail = f"its last line has no end, and may hold half a number. {_REMEDY}"
            self.problems.damage(path, "unreadable_metadata", 1, detail)
        return _KeyValueFile(path, dict(re.findall(r"(\w+)[ \t]*:[ \t]*(\S+)", lines)))

    def _json(self, name: str) -> _KeyValueFile:
        path, text = self._read(name)
        try:
            return _KeyValueFile(path, msgspec.json.decode(text))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ProfileError(f"{path}: is not JSON: {error}. {_REMEDY}") from error

    def _find(self, name: str) -> Path | None:
        if is_regular(self.folder / name, self.problems):
            return self.folder / name
        numbered = sorted(self.folder.glob(f"{name}.*[0-9]"))
        return next((one for one in numbered if is_regular(one, self.problems)), None)

    def _read(self, name: str) -> tuple[Path, str]:
        path = self._find(name)
        if path is None:
            raise ProfileError(f"{self.folder}: has no {name}, which decoding needs. {_REMEDY}")
        if (size := path.stat().st_size) > MAX_METADATA_BYTES:
            raise ProfileError(f"{path}: is over 16 MiB, so it is no metadata. {_REMEDY}")
        if size < (stated := stated_size(path, self.problems) or 0):
            detail = f"it has {size:,} bytes, and its .done file says {stated:,}. {_REMEDY}"
            self.problems.damage(path, "metadata_cut_off", stated - size, detail)
        try:
            return path, path.read_text("utf-8-sig", "replace")
        except OSError as error:
            raise ProfileError(f"{path}: cannot be read: {error.strerror}. {_REMEDY}") from error
