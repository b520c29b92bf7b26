"""Reads the files of an Ascend timeline into families of events, and counts what is left out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from pipeline.spilled import Spilled
from stages.algorithms.text_columns import each_distinct
from stages.formats.row_storage import Storage
from stages.formats.trace_json.chunks import TraceFile
from stages.formats.trace_json.events import Families, list_counts, read_events
from stages.load.event_times import events_within_capture, only_timed
from stages.load.text import old_layout
from stages.load.text.timeline_events import select_ascend_events
from stages.load.text.timeline_lanes import DEVICE_LANES, Lanes, read_lanes
from stages.load.text.timeline_ranges import split_range_runs
from stages.model.implausible_times import CaptureSpan

_LANES_IN_A_NOTE = 30


def read_families(
    paths: Sequence[Path],
    span: CaptureSpan | None,
    problems: Problems,
    with_counters: bool,
    storage: Storage,
) -> tuple[Families, Lanes]:
    selector = partial(select_ascend_events, with_counters=with_counters)
    by_device: dict[int | None, list[TraceFile]] = defaultdict(list)
    for path in paths:
        by_device[old_layout.device_of_file(path)].append(
            TraceFile(path, problems, storage.chunk_bytes)
        )
    parts, omitted = [], []
    for device, files in by_device.items():
        events = read_events(files, selector, storage)
        events = events_within_capture(events, span, paths[0], problems, storage)
        events = only_timed(events, paths[0], problems, storage)
        for file in files:
            file.header()
        omitted.append(events.pop("omitted").read())
        if device is not None:
            events = old_layout.with_own_pids(events, device, storage)
        parts.append(events)
    found = {key: Spilled.concat([part.pop(key) for part in parts]) for key in [*parts[0]]}
    lanes = read_lanes(found.pop("names").read())
    runs, others = split_range_runs(
        found.pop("others").read(),
        found.pop("mstx_flow_ends").read(),
        lanes.in_lanes(*DEVICE_LANES),
    )
    found["range_runs"] = storage.keep(runs)
    unread = pl.concat(
        [found.pop("unread").read(), _classify_by_lane(others, found, lanes, storage)]
    )
    if set(by_device) != {None}:
        lanes.devices = old_layout.devices_of_pids(found) or lanes.devices
        found = old_layout.without_shared_events(found, storage) if len(paths) > 1 else found
    counts = [(lanes.label(pid, tid), count) for pid, tid, count in unread.rows()]
    problems.note(paths[0], "unknown_events", *_by_lane("Events that have no table", counts))
    what = "Events that no analysis needs, or that follow from the kernels"
    problems.note(paths[0], "omitted_events", *_by_lane(what, pl.concat(omitted).rows()))
    return found, lanes


def _by_lane(what: str, counts: Sequence[tuple[str, int]]) -> tuple[int, str]:
    """The count and the detail of a note on events that were left out."""
    totals: Counter[str] = Counter()
    for lane, count in counts:
        totals[lane] += count
    listed = list_counts(((k[:80], n) for k, n in totals.items()), _LANES_IN_A_NOTE, "more lanes")
    return totals.total(), f"{what}, by lane: {listed}."


def _classify_by_lane(
    others: pl.DataFrame, found: Families, lanes: Lanes, storage: Storage
) -> pl.DataFrame:
    """Add `others` to the families of `found` by their lane, or by name if they have none.

    Returns, for each thread, the number of events that fit no family.
    """
    is_named = each_distinct(others["name"], lambda name: name.str.starts_with("hcom_"))
    is_sub_task = each_distinct(
        others["name"], lambda name: name.str.contains(r"^(?:Notify|Memcpy|Reduce_|RDMA)")
    )
    in_no_lane = ~pl.col("pid").is_in(list(lanes.names))
    tests = {
        "collectives": (lanes.in_lanes("HCCL", "Communication") & ~is_sub_task)
        | (in_no_lane & is_named),
        "transfers": lanes.in_lanes("HCCL", "Communication") & is_sub_task,
        "ops": lanes.in_lanes("Python", "MindSpore", "Python GC"),
        "calls": lanes.in_lanes("CANN", "AscendCL", "Runtime", "GE"),
        "tasks": lanes.in_lanes(*DEVICE_LANES) & lanes.on_stream(),
    }
    for key, test in tests.items():
        rows = others.filter(test)
        if key not in found:
            found[key] = storage.keep(rows)
        elif len(rows):
            shared = rows.select(name for name in found[key].columns if name in rows)
            added = pl.concat([found[key].between(0, 0).read(), shared], how="diagonal")
            found[key] = Spilled.concat([found[key], storage.keep(added)])
    rest = others.filter(~pl.any_horizontal(*tests.values()).fill_null(False))
    return rest.group_by("pid", "tid").len()
