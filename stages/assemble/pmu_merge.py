"""Hands each PMU record to its task."""

from functools import partial

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from pipeline.windows import Given, Large, Windowed, Windows, joined
from stages.algorithms.arrays import (
    Flags,
    Ints,
    SpanIndex,
    count,
    is_known,
    is_one_of,
    occurrence,
    order_by,
    pick,
    sorted_by,
    taken,
)
from stages.algorithms.intervals import END
from stages.assemble.counter_metrics import KERNEL_COLUMNS, KernelRecords, counters_of
from stages.model.dump_metadata import device_info, dump_info
from stages.model.lost_records import if_many, lost_at_end
from stages.model.metric_groups import core_kinds_of
from stages.model.profile_kinds import RAW
from stages.model.tables import raw
from stages.model.tables.device import COUNTERS
from stages.model.tables.structure import STEP_LABELS
from stages.model.task_keys import task_keys, window_key

_ON_THE_CORES = ("AI_CORE", "AI_VECTOR_CORE", "MIX_AIC", "MIX_AIV")
_OFF_THE_CORES = ("AI_CPU", "DSA_SQE", "DVPP", "HCCL_AI_CPU")
_IS_ON_CORES = pl.col("task_type").is_in(_ON_THE_CORES).fill_null(False)
_MEASURED = pl.col("measured")
_Ticks = tuple[int, int]


def pmu_merge(tables: Tables, options: Options, context: Context) -> Tables:
    """Give each kernel the metrics of its PMU record."""
    tasks, records = tables[raw.OP_TASKS], tables[raw.PMU_RECORDS]
    if records.is_empty():
        return _without_records(tasks.select(_IS_ON_CORES.sum()).item(), tables, context)
    if ticks := _chosen_ticks(Spilled.held(tasks), context):
        records = records.filter(_needed_in(ticks))
    owner = _owners(tasks, records, tables)
    counters, measured = _counters(tasks, records, owner, ticks, tables, context)
    lost = _lost_at_end(tasks, measured)
    _report(count(records["main"].to_numpy()), count(measured), lost, tables, context)
    return {COUNTERS: counters}


def _in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    """Owners are found in windows of keys, and their metrics then in windows of time."""
    tasks, records = large[raw.OP_TASKS].with_row_numbers("owner"), large[raw.PMU_RECORDS]
    if not records.height:
        return _without_records(tasks.count(_IS_ON_CORES), small, windows.context)
    if ticks := _chosen_ticks(tasks, windows.context):
        records = windows.filter(records, _needed_in(ticks))
    ids, owner = ("task", "context"), pl.col("owner")
    by_key = windows.by_key(
        (
            tasks.select("logged_stream", *ids, "tick", "end_tick", "task_type", "owner"),
            window_key("logged_stream"),
        ),
        (records.select("stream", *ids, "end").with_row_numbers("record"), window_key()),
    )
    owned = windows.concat(partial(_owned_records, small), by_key)
    by_time = windows.by_key((tasks, owner), (owned, owner))
    found = joined(windows.each(partial(_counters_in, records, ticks, small), by_time))
    tasks = tasks.with_columns(found["measured"])
    measured, lost = tasks.count(_MEASURED), 0
    if if_many(tasks.count(_IS_ON_CORES & ~_MEASURED), measured):
        whole = tasks.read("tick", "task_type", "measured")
        lost = _lost_at_end(whole, whole["measured"].to_numpy())
    _report(records.count(pl.col("main")), measured, lost, small, windows.context)
    return {COUNTERS: found["counters"]}


def _chosen_ticks(tasks: Spilled, context: Context) -> _Ticks | None:
    """The time in which the selected kernels ran. Only the kernels in it get their metrics."""
    chosen = context.chosen
    if not chosen.may_skip:
        return None
    own = tasks.read("step", "tick", "end_tick", "start_ns", "duration_ns")
    # Steps are inferred from the kinds of all kernels, and some kinds are told by their counters.
    if not own["step"].count() and context.wants(STEP_LABELS):
        return None
    if chosen.steps:
        own = own.filter(pl.col("step").is_in(chosen.steps))
    if chosen.window:
        own = own.filter(pl.col("start_ns") < chosen.window[1], chosen.window[0] <= END)
    return own.select(pl.col("tick").min(), pl.col("end_tick").max()).fill_null(0).row(0)


def _needed_in(ticks: _Ticks) -> pl.Expr:
    """Picks the records of that time, and all main ones, since those show what is lost."""
    return pl.col("main") | pl.col("end").is_between(*ticks)


def _owned_records(small: Tables, window: tuple[Spilled, ...], windows: Windows) -> pl.DataFrame:
    tasks, records = (rows.read() for rows in window)
    owner = pick(tasks["owner"].to_numpy(), _owners(tasks, records, small), -1)
    return records.select("record").with_columns(owner=owner).filter(owner >= 0)


def _counters_in(
    records: Spilled,
    ticks: _Ticks | None,
    small: Tables,
    window: tuple[Spilled, ...],
    windows: Windows,
) -> dict[str, pl.DataFrame]:
    tasks, owned = window[0].read(), sorted_by(window[1].read(), "record")
    own, _ = records.referenced(owned["record"].to_numpy())
    owner = owned["owner"].to_numpy() - tasks["owner"].to_numpy()[:1]
    counters, measured = _counters(tasks, own, owner, ticks, small, windows.context)
    return {"counters": counters, "measured": pl.DataFrame({"measured": measured})}


def _without_records(on_cores: int, tables: Tables, context: Context) -> Tables:
    device = device_info(tables, context.device)
    if device.cube_metrics:
        context.problems.note(
            device.folder,
            "absent_records",
            if_many(on_cores, 0),
            "kernels have no metrics, though sample.json asks for them. The device gave none, "
            "or the file of PMU records is lost.",
        )
    return {COUNTERS: COUNTERS.empty()}


def _owners(tasks: pl.DataFrame, records: pl.DataFrame, tables: Tables) -> Ints:
    keys = _keys(tasks, "logged_stream"), _keys(records, "stream")
    is_untimed = dump_info(tables).chip.scheduler == "hwts"
    return in_order(tasks, *keys) if is_untimed else by_time(tasks, records, *keys)


def _counters(
    tasks: pl.DataFrame,
    records: pl.DataFrame,
    owner: Ints,
    ticks: _Ticks | None,
    tables: Tables,
    context: Context,
) -> tuple[pl.DataFrame, Flags]:
    """The rows of `counters`, and for each task whether it has a record."""
    # A task takes one main record: the first.
    is_main = records["main"].to_numpy()
    mains = np.flatnonzero(is_main & (owner >= 0))
    own = np.full(tasks.height, records.height)
    np.minimum.at(own, owner[mains], mains)
    has_record = own < records.height

    rows = np.flatnonzero(has_record & is_known(tasks["kernel_id"]))
    if ticks:
        starts, ends = (tasks[name].to_numpy()[rows] for name in ("tick", "end_tick"))
        rows = rows[(starts <= ticks[1]) & (ends >= ticks[0])]
    place = np.full(tasks.height + 1, -1)
    place[rows] = np.arange(len(rows))
    others = np.flatnonzero(~is_main & (place[owner] >= 0))
    kernels = taken(tasks[list(KERNEL_COLUMNS)], rows)
    measured = KernelRecords(kernels, records, own[rows], others, place[owner[others]])
    chip, device = dump_info(tables).chip, device_info(tables, context.device)
    return counters_of(measured, chip, device, tables[raw.CLOCK_READINGS]), has_record


def _lost_at_end(tasks: pl.DataFrame, measured: Flags) -> int:
    on_cores = is_one_of(tasks["task_type"], *_ON_THE_CORES)
    return lost_at_end(tasks["tick"].to_numpy(), on_cores & ~measured, measured)


def _report(mains: int, measured: int, lost: int, tables: Tables, context: Context) -> None:
    device = device_info(tables, context.device)
    context.problems.note(
        device.folder,
        "unused_counters",
        mains - measured,
        "skipped: PMU records that lie in no op's task of their key, or in one that has a record.",
    )
    context.problems.damage(
        device.folder,
        "lost_records",
        lost,
        "the PMU records stop before the last kernels, which have no metrics. Copy the dump again.",
    )
    context.count("with_counters", measured)
    for core in core_kinds_of(dump_info(tables).chip, device):
        if core.formulas is None and not core.is_custom:
            detail = f"the metric group {core.group.name} is unknown, so only its cycles are given."
            context.problems.note(device.folder, "unknown_metric_group", 1, detail)


def by_time(tasks: pl.DataFrame, records: pl.DataFrame, keys: Ints, record_keys: Ints) -> Ints:
    """For each record, the row of the task with its key in which it ends, or -1."""
    running = SpanIndex(keys, tasks["tick"].to_numpy(), tasks["end_tick"].to_numpy())
    ends = records["end"].to_numpy()
    # One that ends on the tick between two runs belongs to the earlier.
    owner = running.holding(record_keys, ends, "right")
    rest = np.flatnonzero(owner < 0)
    owner[rest] = running.holding(record_keys[rest], ends[rest], "both")
    return owner


def in_order(tasks: pl.DataFrame, keys: Ints, record_keys: Ints) -> Ints:
    """The same for records with no time: a key's n-th record is of its n-th task on an AI core."""
    rows = np.flatnonzero(~tasks["task_type"].is_in(_OFF_THE_CORES).fill_null(False).to_numpy())
    rows = rows[order_by(keys[rows])]
    turn = np.minimum(np.searchsorted(keys[rows], record_keys) + occurrence(record_keys), len(rows))
    owner = pick(rows, turn, -1)
    return np.where(pick(keys, owner, 0) == record_keys, owner, -1)


def _keys(rows: pl.DataFrame, stream: str) -> Ints:
    return task_keys(*(rows[name].to_numpy() for name in (stream, "task", "context")))


_NEEDS = (raw.OP_TASKS, raw.PMU_RECORDS, raw.CLOCK_READINGS, raw.DUMP_INFO, raw.DEVICE_INFO)
PMU_MERGE = Stage(
    pmu_merge,
    _NEEDS,
    [COUNTERS],
    "device",
    kinds=[RAW],
    windowed=Windowed(_in_windows, [raw.OP_TASKS, raw.PMU_RECORDS]),
)
