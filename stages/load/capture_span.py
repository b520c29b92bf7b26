"""A capture's start and end, from profiler_info*.json and the dump's start_info and end_info."""

from pipeline.context import Context
from stages.formats.json_values import Json, epoch_time, section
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
                began, ended = (read_object(path, context.problems) for path in (start, end))
                begin_us = epoch_time(began.get("collectionTimeBegin"))
                end_us = epoch_time(ended.get("collectionTimeEnd"))
                spans.append((begin_us * 1000, end_us * 1000))
    return stated_span(spans)


def _of_worker(info: Json) -> tuple[int, int]:
    """Start and end in epoch ns. torch_npu states the start only on the monotonic clock."""
    end_ns = epoch_time(section(info, "end_info").get("collectionTimeEnd"))
    monotonic_start_ns = epoch_time(section(info, "start_info").get("start_monotonic"))
    monotonic_end_ns = epoch_time(section(info, "end_info").get("MonotonicTimeEnd"))
    if not (monotonic_start_ns and monotonic_end_ns):
        return 0, 0
    return end_ns - (monotonic_end_ns - monotonic_start_ns), end_ns
