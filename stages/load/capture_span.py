"""When the files beside an export say that its capture began and ended."""

from typing import Any

from pipeline.context import Context
from stages.formats.json_values import Json, section
from stages.model.implausible_times import CaptureSpan, stated_span
from stages.sources.file_names import DEVICE, HOST
from stages.sources.small_json import read_object, worker_info


def span_beside_export(context: Context) -> CaptureSpan | None:
    spans = [_of_worker(context.once(worker_info))]
    for part in context.profile.parts:
        if HOST.fullmatch(part.name) or DEVICE.fullmatch(part.name):
            number = part.name.partition("_")[2]
            start, end = (part / f"{name}_info.{number}".rstrip(".") for name in ("start", "end"))
            # A capture that was killed has no end, or an empty one.
            if all(path.is_file() and path.stat().st_size for path in (start, end)):
                begin_us = _time(read_object(start, context.problems).get("collectionTimeBegin"))
                end_us = _time(read_object(end, context.problems).get("collectionTimeEnd"))
                spans.append((begin_us * 1000, end_us * 1000))
    return stated_span(spans)


def _of_worker(info: Json) -> tuple[int, int]:
    """torch_npu states the end on two clocks, and the start only on the monotonic one."""
    end_ns = _time(section(info, "end_info").get("collectionTimeEnd"))
    monotonic_start_ns = _time(section(info, "start_info").get("start_monotonic"))
    monotonic_end_ns = _time(section(info, "end_info").get("MonotonicTimeEnd"))
    if not (monotonic_start_ns and monotonic_end_ns):
        return 0, 0
    return end_ns - (monotonic_end_ns - monotonic_start_ns), end_ns


def _time(stated: Any) -> int:
    """0 where none is stated."""
    text = str(stated)
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 19 else 0
