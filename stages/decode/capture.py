"""A raw dump's metadata, checked against its records: clocks, and the times that they may show."""

from dataclasses import replace
from typing import TypeVar

from pipeline.context import Context
from pipeline.errors import ProfileError
from stages.decode.dump_metadata import read_metadata
from stages.decode.edges import Edges, edges_of
from stages.decode.slices import streams_of
from stages.formats import cann_records
from stages.model.clocks import SECOND_NS, Clock, HostClock
from stages.model.raw_capture import Capture, Device

C = TypeVar("C", bound=Clock)

_SLACK_NS = SECOND_NS
_DRIFT = 0.01
"""A record may lie outside the capture by the slack, and by this share of the capture's length."""

_LONGEST_SILENCE_NS = 3600 * SECOND_NS
"""How long after its other records a killed process may have written one: it may have hung."""


def read_capture(context: Context) -> Capture:
    """Call it through `context.once`. A clock that puts its records elsewhere is set anew."""
    capture = context.once(read_metadata)
    sent = _edges(context, "compact.task_track", cann_records.TASK_TRACK).get(None)
    logged = _edges(context, *cann_records.TASK_LOGS[capture.chip.scheduler])
    if _outlasted(capture, sent, logged):
        detail = "the host's and the devices' records go on after this end, so it is not used."
        context.problems.damage(capture.folder / "host" / "end_info", "bad_clock", 1, detail)
        capture = replace(capture, end_ns=None)

    host_clock = _host_clock(capture, sent, context)
    host_ends = [host_clock.ns_at(sent.tail)] if sent else []
    window = _window(capture, host_ends)
    first_sent_ns = host_clock.ns_at(sent.first) if sent else capture.begin_ns
    devices = {
        number: _placed(device, logged.get(number), window, first_sent_ns, context)
        for number, device in capture.devices.items()
    }
    device_ends = [
        devices[n].clock.ns_at(edges.tail) for n, edges in logged.items() if n is not None
    ]
    window = _window(capture, host_ends + device_ends)
    tracked = {stream.device for stream in streams_of(context, "ts_track")}
    devices = {
        number: replace(one, clock=_within(one.clock, window), has_ts_track=number in tracked)
        for number, one in devices.items()
    }
    return replace(capture, host_clock=_within(host_clock, window), devices=devices)


def device_of(context: Context) -> Device:
    """The device that a device-scope stage is running for."""
    assert context.device is not None
    return context.once(read_capture).devices[context.device]


def _edges(context: Context, kind: str, layout: cann_records.Layout) -> dict[int | None, Edges]:
    """By device. Static records are left out: a graph may be loaded long before the capture."""
    streams = (stream for stream in streams_of(context, kind) if not stream.static)
    return {stream.device: edges for stream in streams if (edges := edges_of(stream, layout))}


def _window(capture: Capture, record_ends_ns: list[int]) -> tuple[int, int]:
    """The earliest and the latest time of a record."""
    if capture.end_ns is not None:
        slack_ns = _SLACK_NS + int(_DRIFT * (capture.end_ns - capture.begin_ns))
        return capture.begin_ns - slack_ns, capture.end_ns + slack_ns
    if not record_ends_ns:
        return capture.begin_ns - _SLACK_NS, 1 << 63
    end_ns = max(capture.begin_ns, *record_ends_ns)
    silence_ns = max(_LONGEST_SILENCE_NS, end_ns - capture.begin_ns)
    return capture.begin_ns - _SLACK_NS, end_ns + silence_ns


def _within(clock: C, window: tuple[int, int]) -> C:
    return replace(clock, first_tick=clock.tick_at(window[0]), last_tick=clock.tick_at(window[1]))


def _fits(clock: Clock, edges: Edges | None, window: tuple[int, int]) -> bool:
    """Whether the records and the capture overlap."""
    return not edges or (
        clock.ns_at(edges.tail) >= window[0] and clock.ns_at(edges.head) <= window[1]
    )


def _outlasted(capture: Capture, sent: Edges | None, logged: dict[int | None, Edges]) -> bool:
    """Whether the host and a device agree that the capture went on after its stated end."""
    _, last_ns = _window(capture, [])
    if not sent or capture.host_clock.ns_at(sent.tail) <= last_ns:
        return False
    devices = capture.devices.items()
    return any(n in logged and one.clock.ns_at(logged[n].tail) > last_ns for n, one in devices)


def _host_clock(capture: Capture, sent: Edges | None, context: Context) -> HostClock:
    """A device's `host_start.log` has a second reading of the host's counter."""
    path, window = capture.folder / "host" / "host_start.log", _window(capture, [])
    if _fits(capture.host_clock, sent, window):
        return capture.host_clock
    cause = "by this file and info.json, the host's records lie outside the capture"
    for clock in capture.spare_host_clocks:
        if _fits(clock, sent, window):
            context.problems.damage(path, "bad_clock", 1, f"{cause}. A device's reading is used.")
            return clock
    raise ProfileError(f"{path}: {cause}. Copy the dump again, whole.")


def _placed(
    device: Device, edges: Edges | None, window: tuple[int, int], sent_ns: int, context: Context
) -> Device:
    """With no usable reading of its counter, a device's first task starts as the host's is sent."""
    if device.has_reading and _fits(device.clock, edges, window):
        return device
    context.problems.damage(
        device.folder,
        "bad_clock",
        1,
        "dev_start.log and host_start.log do not place this device's tasks in the capture. "
        "Durations hold. Start times are estimated from the first task that the host sent, so do "
        "not compare them with the host's or another rank's. Copy the dump again.",
    )
    if edges is None:
        return device
    anchor_ns = sent_ns - device.clock.epoch_offset_ns
    return replace(
        device, clock=replace(device.clock, anchor_tick=edges.first, anchor_ns=anchor_ns)
    )
