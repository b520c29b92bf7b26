"""Works out a raw dump's chip, level, clocks and devices from its metadata files."""

import re
from collections.abc import Sequence

from pipeline.context import Context
from pipeline.errors import ProfileError
from stages.decode.metadata_files import (
    REMEDY,
    ClockPair,
    KeyValueFile,
    MetadataFiles,
    clock_mhz,
    core_count,
    event_list,
    whole_number,
)
from stages.model.chips import ALL_EXPORT_DRIVER, CHIPS, Chip
from stages.model.clocks import DeviceClock, HostClock
from stages.model.dump_metadata import DeviceMetadata, DumpMetadata, MetricGroup

_USE_MSPROF = "Export this profile with msprof and give npuflow the exported folder."


def read_metadata(context: Context) -> DumpMetadata:
    """The dump's metadata. Call it through `context.once`.

    A device with broken metadata is reported and left out.
    """
    folder, problems = context.profile.source, context.problems
    if not (folder / "host").is_dir():
        raise ProfileError(
            f"{folder}: the host side is empty: there is no host folder, so no task has a name. "
            + REMEDY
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


def _settle_starts(folders: Sequence[MetadataFiles], ends: Sequence[ClockPair]) -> None:
    """Set each folder's `start`. One that is lost, or disagrees with most, takes another's."""
    starts = [files.moment("start_info", "Begin") for files in folders]
    known = [start for start in starts if start]
    if not known:
        raise ProfileError(f"{folders[0].folder}: has no start_info that can be read. {REMEDY}")
    trusted = max(known, key=lambda start: sum(map(start.agrees_with, [*known, *ends])))
    for files, start in zip(folders, starts, strict=True):
        files.start = start if start and start.agrees_with(trusted) else trusted
        if files.start is not start:
            detail = f"its start_info is lost or disagrees, so another is used. {REMEDY}"
            files.problems.damage(files.folder, "bad_clock", 1, detail)


def _host_clock(host: MetadataFiles, reader: MetadataFiles) -> HostClock:
    tick = reader.host_log.get("cntvct", whole_number)
    return HostClock(host.host_mhz, tick, reader.anchor_ns(int), host.start.offset_ns)


def _device(number: int, files: MetadataFiles, chip: Chip, all_export: bool) -> DeviceMetadata:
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
        info.get("DeviceInfo.0.hwts_frequency", clock_mhz),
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
        rated_mhz=info.get("DeviceInfo.0.aic_frequency", clock_mhz),
        cube_cores=info.get("DeviceInfo.0.ai_core_num", core_count),
        vector_cores=info.get("DeviceInfo.0.aiv_num", core_count, 0),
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


def _metric_group(sample: KeyValueFile, core: str) -> MetricGroup | None:
    name = sample.get(f"{core}_metrics", str, "")
    events = sample.get(f"{core}_profiling_events", event_list, "")
    per_task = sample.get(f"{core}_profiling_mode", str, "task-based") == "task-based"
    return MetricGroup(name, events) if name and events and per_task else None
