"""trace_view.json and msprof_*.json: the host's events, and the device's with their launches."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.row_storage import Storage
from stages.formats.trace_json.chunks import TraceFile
from stages.formats.trace_json.events import Families, Frames, list_counts, read_events
from stages.load.event_times import events_within_capture, only_timed
from stages.load.host_events import holding_ops, ops_and_steps
from stages.load.repeated_rows import without_repeats
from stages.load.text import old_layout
from stages.load.text.timeline_events import select_ascend_events
from stages.load.text.timeline_lanes import DEVICE_LANES, Lanes, read_lanes
from stages.load.text.timeline_ranges import split_range_runs
from stages.load.vendor_spellings import api_levels, joined_list, known_ids
from stages.model.host_ops import AUTOGRAD, frames_as_lines, kind_of_op
from stages.model.implausible_times import CaptureSpan
from stages.model.steps import step_at
from stages.model.task_roles import copy_or_wait

LAUNCH = ("launch_ns", "op_id", "step")
_PLACE = ("start_ns", "pid", "tid")
_LANES_IN_A_NOTE = 30


@dataclass(frozen=True)
class TimelineEvents:
    """What a timeline holds. A device's events have the `pid` of their lane, but no `device`."""

    lanes: Lanes
    ops: Spilled
    steps: pl.DataFrame
    calls: Spilled
    tasks: Spilled
    collectives: pl.DataFrame
    transfers: Spilled
    frequency: pl.DataFrame
    counters: Spilled
    mstx: Frames
    """The `messages`, their `mstx_flow_starts` and their `range_runs`."""


def read_timeline(
    paths: Sequence[Path],
    span: CaptureSpan | None,
    problems: Problems,
    with_counters: bool,
    storage: Storage,
) -> TimelineEvents:
    found, lanes = _read_files(paths, span, problems, with_counters, storage)
    if not any(found[key].height for key in ("ops", "calls", "tasks", "collectives", "messages")):
        raise ProfileError(
            f"{paths[0]}: has no ops, calls or device tasks of an Ascend timeline. "
            "Check that the capture covered some work, and export it again."
        )
    ops, steps = ops_and_steps(storage.map(_ops, found.pop("ops")), storage)
    launches = _Launches(found, ops, steps, storage)
    collectives = launches.added_to(
        without_repeats(found["collectives"].read(), paths[0], problems)
    )
    # A collective's name ends in the number of its replay.
    stems = each_distinct(collectives["name"], lambda name: name.str.replace(r"_\d+$", ""))
    collectives = _without_graph_launches(collectives, stems)
    tasks = without_repeats(found.pop("tasks").read(), paths[0], problems)
    tasks = launches.added_to(_tasks(tasks))
    tasks = _without_graph_launches(tasks, "stream", "task_id", "context_id")
    tasks = _with_collective_launch(tasks, collectives)
    tasks = _with_copy_owners(tasks)
    return TimelineEvents(
        lanes,
        ops,
        steps,
        storage.map(_calls, found["calls"]),
        storage.keep(tasks),
        collectives,
        found["transfers"],
        found["frequency"].read(),
        found["counters"],
        {key: found[key].read() for key in ("messages", "mstx_flow_starts", "range_runs")},
    )


def _read_files(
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


def _ops(ops: pl.DataFrame) -> pl.DataFrame:
    category = pl.col("cat")
    return ops.with_columns(
        thread="tid",
        kind=pl.when(category == "GC")
        .then(pl.lit("gc", TEXT))
        .when(category == "python_function")
        .then(pl.lit("module", TEXT))
        .otherwise(kind_of_op(ops["name"])),
        **AUTOGRAD,
        input_shapes=joined_list(ops["input_shapes"]),
        input_dtypes=joined_list(ops["input_dtypes"]),
        call_stack=frames_as_lines(ops["call_stack"]),
    ).drop("pid", "tid", "cat", "forward_thread")


def _calls(calls: pl.DataFrame) -> pl.DataFrame:
    """Rows of `api`. `AscendCL@aclrtFree` gives the name, and the level if no argument has it."""
    prefixes = each_distinct(calls["name"], lambda name: name.str.extract(r"^(\w+)@"))
    return calls.select(
        "start_ns",
        "duration_ns",
        thread="tid",
        name=each_distinct(calls["name"], lambda name: name.str.replace(r"^\w+@", "")),
        level=api_levels(calls["level"].fill_null(prefixes)),
    )


def _tasks(tasks: pl.DataFrame) -> pl.DataFrame:
    return tasks.with_columns(
        known_ids("task_id", "context_id", "model_id"),
        stream=pl.coalesce("physical_stream", "stream", "tid"),
    ).drop("physical_stream")


class _Launches:
    """Finds the CANN call and the framework op that launched each event of a device."""

    def __init__(
        self, found: Families, ops: Spilled, steps: pl.DataFrame, storage: Storage
    ) -> None:
        self._steps, self._storage = steps, storage
        flows = _flows(found.pop("flow_starts"), found.pop("flow_ends"), storage)
        self._from_calls = flows.select(*_PLACE, "from_ns")
        flows = _flows(found.pop("op_flow_starts"), found.pop("op_flow_ends"), storage)
        # The flow leaves its op at the op's start.
        threads, times_ns = flows.read("thread", "from_ns")
        op_ids = holding_ops(ops, ["op", "step"], threads, times_ns, storage)
        holders = pl.DataFrame([op_ids, ops.read("step")["step"].gather(op_ids)])
        self._from_ops = flows.select(*_PLACE, "from_ns").with_columns(storage.keep(holders))
        self._calls = storage.by_key(
            _first_calls, (found["calls"].select("connection", "start_ns"), pl.col("connection"))
        )

    def added_to(self, events: pl.DataFrame) -> pl.DataFrame:
        """Add `LAUNCH`. The time is the call's; else, as at level 0, that of a flow's start."""
        rows = events.with_columns(known_ids("connection"))
        rows = pl.concat(
            [
                rows,
                self._storage.matched(rows, self._calls, ["connection"]),
                self._storage.matched(rows, self._from_calls, _PLACE).rename(
                    {"from_ns": "flow_ns"}
                ),
                self._storage.matched(rows, self._from_ops, _PLACE),
            ],
            how="horizontal",
        )
        times = ("call_ns", "flow_ns", "from_ns")
        rows = rows.with_columns(launch_ns=pl.coalesce(times)).drop(times)
        return rows.with_columns(pl.col("step").fill_null(step_at(rows["launch_ns"], self._steps)))


def _flows(starts: Spilled, ends: Spilled, storage: Storage) -> Spilled:
    """Where each flow ends, in file order, with the `thread` and time (`from_ns`) of its start.

    Of several starts with one id, the first counts.
    """

    def paired(starts: pl.DataFrame, ends: pl.DataFrame) -> pl.DataFrame:
        starts = starts.select("id", thread="tid", from_ns="start_ns").unique("id", keep="first")
        return ends.join(starts, "id", maintain_order="left").drop("id")

    by_id = pl.col("id").reinterpret(signed=True)
    flows = storage.by_key(paired, (starts, by_id), (ends.with_row_numbers("row"), by_id))
    return storage.in_file_order(flows, "row").select(*_PLACE, "thread", "from_ns")


def _first_calls(calls: pl.DataFrame) -> pl.DataFrame:
    calls = calls.select(known_ids("connection"), call_ns="start_ns")
    return calls.drop_nulls().group_by("connection").min()


def _without_graph_launches(events: pl.DataFrame, *identity: str | pl.Series) -> pl.DataFrame:
    """Clear the launch of replayed events: the call that they name built their graph."""
    in_graph = events.select(known_ids("model_id")).to_series().is_not_null()
    if not in_graph.any():
        return events
    repeats = pl.struct("pid", "model_id", "connection", *identity).is_duplicated()
    is_replayed = repeats & in_graph & pl.col("connection").is_not_null()
    return events.with_columns(pl.when(~is_replayed).then(pl.col(LAUNCH)).name.keep())


def _with_copy_owners(tasks: pl.DataFrame) -> pl.DataFrame:
    """Give all copies of one call the `op_id` of the first, which alone has a flow from the op."""
    is_copy = copy_or_wait(tasks["task_type"]).eq_missing("copy")
    copies = tasks.select("connection", "op_id").filter(is_copy)
    owners = copies.drop_nulls().unique("connection", keep="first")
    found = copies.drop("op_id").join(owners, "connection", "left", maintain_order="left")
    op_ids = copies["op_id"].fill_null(found["op_id"])
    return tasks.with_columns(tasks["op_id"].scatter(is_copy.arg_true(), op_ids))


def _with_collective_launch(tasks: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    """Give a collective's tasks its launch. They have its connection id, but no flow."""
    owners = collectives.drop_nulls("connection").unique("connection", keep="first")
    owners = owners.select("connection", *LAUNCH, in_collective=True)
    rows = tasks.join(owners, "connection", "left", maintain_order="left")
    return rows.with_columns(
        *(pl.coalesce(name, f"{name}_right") for name in LAUNCH),
        pl.col("in_collective").fill_null(False),
    ).drop(f"{name}_right" for name in LAUNCH)
