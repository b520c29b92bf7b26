"""Checks a dump's clocks against its records, and finds the range of ticks that is possible."""

from dataclasses import replace
from typing import TypeVar

from pipeline.context import Context
from pipeline.errors import ProfileError
from stages.decode.read_metadata import read_metadata
from stages.decode.slices import SlicedFile, files_of_kind
from stages.decode.tick_ranges import TickRange, tick_range_of
from stages.formats import cann_records
from stages.model.clocks import SECOND_NS, Clock, HostClock
from stages.model.dump_metadata import DeviceMetadata, DumpMetadata

C = TypeVar("C", bound=Clock)

_SLACK_NS = SECOND_NS
_DRIFT = 0.01
"""A record may lie outside the capture by the slack, and by this share of the capture's length."""

_LONGEST_SILENCE_NS = 3600 * SECOND_NS
"""How long after its other records a killed process may have written one: it may have hung."""


def checked_metadata(context: Context) -> DumpMetadata:
    """The metadata, with any wrong clock replaced. Call it through `context.once`."""
    dump = context.once(read_metadata)
    sent = _tick_ranges(context, "compact.task_track", cann_records.TASK_TRACK).get(None)
    logged = _tick_ranges(context, *cann_records.TASK_LOGS[dump.chip.scheduler])
    if _runs_past_its_end(dump, sent, logged):
        detail = "the host's and the devices' records go on after this end, so it is not used."
        context.problems.damage(dump.folder / "host" / "end_info", "bad_clock", 1, detail)
        dump = replace(dump, end_ns=None)

    host_clock = _host_clock(dump, sent, context)
    host_ends = [host_clock.ns_at(sent.tail)] if sent else []
    window = _window(dump, host_ends)
    first_sent_ns = host_clock.ns_at(sent.first) if sent else dump.begin_ns
    devices = {
        number: _with_usable_clock(device, logged.get(number), window, first_sent_ns, context)
        for number, device in dump.devices.items()
    }
    device_ends = [
        devices[n].clock.ns_at(ticks.tail) for n, ticks in logged.items() if n is not None
    ]
    window = _window(dump, host_ends + device_ends)
    tracked = {file.device for file in files_of_kind(context, "ts_track")}
    devices = {
        number: replace(one, clock=_within(one.clock, window), has_ts_track=number in tracked)
        for number, one in devices.items()
    }
    for log in files_of_kind(context, cann_records.TASK_LOGS[dump.chip.scheduler][0]):
        if log.device is not None and dump.end_ns is not None:
            device, ticks = devices[log.device], logged.get(log.device)
            devices[log.device] = _with_log_ends(device, log, ticks, dump.end_ns)
    return replace(dump, host_clock=_within(host_clock, window), devices=devices)


def device_of(context: Context) -> DeviceMetadata:
    """The device that a device-scope stage is running for."""
    assert context.device is not None
    return context.once(checked_metadata).devices[context.device]


def _tick_ranges(
    context: Context, kind: str, layout: cann_records.Layout
) -> dict[int | None, TickRange]:
    """By device. Static records are left out: a graph may be loaded long before the capture."""
    files = (file for file in files_of_kind(context, kind) if not file.static)
    return {file.device: ticks for file in files if (ticks := tick_range_of(file, layout))}


def _window(dump: DumpMetadata, record_ends_ns: list[int]) -> tuple[int, int]:
    """The earliest and the latest possible time of a record, in nanoseconds since the epoch."""
    if dump.end_ns is not None:
        slack_ns = _SLACK_NS + int(_DRIFT * (dump.end_ns - dump.begin_ns))
        return dump.begin_ns - slack_ns, dump.end_ns + slack_ns
    if not record_ends_ns:
        return dump.begin_ns - _SLACK_NS, 1 << 63
    end_ns = max(dump.begin_ns, *record_ends_ns)
    silence_ns = max(_LONGEST_SILENCE_NS, end_ns - dump.begin_ns)
    return dump.begin_ns - _SLACK_NS, end_ns + silence_ns


def _with_log_ends(
    device: DeviceMetadata, log: SlicedFile, ticks: TickRange | None, end_ns: int
) -> DeviceMetadata:
    first, last = log.slices[0], log.slices[-1]
    runs_to_end = ticks is not None and device.clock.ns_at(ticks.tail) >= end_ns - _SLACK_NS
    return replace(
        device,
        log_may_lack_start=not log.aged and first.true_size is None,
        log_reaches_end=runs_to_end and last.size == last.true_size,
    )


def _within(clock: C, window: tuple[int, int]) -> C:
    return replace(clock, first_tick=clock.tick_at(window[0]), last_tick=clock.tick_at(window[1]))


def _fits(clock: Clock, ticks: TickRange | None, window: tuple[int, int]) -> bool:
    """Whether the records and the capture overlap."""
    return not ticks or (
        clock.ns_at(ticks.tail) >= window[0] and clock.ns_at(ticks.head) <= window[1]
    )


def _runs_past_its_end(
    dump: DumpMetadata, sent: TickRange | None, logged: dict[int | None, TickRange]
) -> bool:
    """Whether the host and a device agree that the capture went on after its stated end."""
    _, last_ns = _window(dump, [])
    if not sent or dump.host_clock.ns_at(sent.tail) <= last_ns:
        return False
    devices = dump.devices.items()
    return any(n in logged and one.clock.ns_at(logged[n].tail) > last_ns for n, one in devices)


def _host_clock(dump: DumpMetadata, sent: TickRange | None, context: Context) -> HostClock:
    """The host's clock. If it misses the capture, the reading in a device's folder is used."""
    path, window = dump.folder / "host" / "host_start.log", _window(dump, [])
    if _fits(dump.host_clock, sent, window):
        return dump.host_clock
    cause = "by this file and info.json, the host's records lie outside the capture"
    for clock in dump.spare_host_clocks:
        if _fits(clock, sent, window):
            context.problems.damage(path, "bad_clock", 1, f"{cause}. A device's reading is used.")
            return clock
    raise ProfileError(f"{path}: {cause}. Copy the dump again, whole.")


def _with_usable_clock(
    device: DeviceMetadata,
    ticks: TickRange | None,
    window: tuple[int, int],
    sent_ns: int,
    context: Context,
) -> DeviceMetadata:
    """If the device's clock is lost or wrong, set it so that its first task starts at `sent_ns`."""
    if device.has_reading and _fits(device.clock, ticks, window):
        return device
    context.problems.damage(
        device.folder,
        "bad_clock",
        1,
        "dev_start.log and host_start.log do not place this device's tasks in the capture. "
        "Durations hold. Start times are estimated from the first task that the host sent, so do "
        "not compare them with the host's or another rank's. Copy the dump again.",
    )
    if ticks is None:
        return device
    anchor_ns = sent_ns - device.clock.epoch_offset_ns
    return replace(
        device, clock=replace(device.clock, anchor_tick=ticks.first, anchor_ns=anchor_ns)
    )
