"""Hands each PMU record to its task."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.algorithms.arrays import Ints, SpanIndex, count, occurrence, order_by, pick
from stages.assemble.counter_metrics import KernelRecords, counters_of
from stages.model.dump_metadata import device_info, dump_info
from stages.model.lost_records import if_many, lost_at_end
from stages.model.metric_groups import core_kinds_of
from stages.model.profile_kinds import RAW
from stages.model.tables import raw
from stages.model.tables.device import COUNTERS
from stages.model.task_keys import task_keys

_ON_THE_CORES = ("AI_CORE", "AI_VECTOR_CORE", "MIX_AIC", "MIX_AIV")
_OFF_THE_CORES = ("AI_CPU", "DSA_SQE", "DVPP", "HCCL_AI_CPU")


def pmu_merge(tables: Tables, options: Options, context: Context) -> Tables:
    """Give each kernel the metrics of its PMU record."""
    chip, device = dump_info(tables).chip, device_info(tables, context.device)
    tasks, records = tables[raw.OP_TASKS], tables[raw.PMU_RECORDS]
    if records.is_empty():
        if device.cube_metrics:
            context.problems.note(
                device.folder,
                "absent_records",
                if_many(int(tasks["task_type"].is_in(_ON_THE_CORES).sum()), 0),
                "kernels have no metrics, though sample.json asks for them. The device gave none, "
                "or the file of PMU records is lost.",
            )
        return {COUNTERS: COUNTERS.empty()}
    keys = _keys(tasks, "logged_stream"), _keys(records, "stream")
    owner = in_order(tasks, *keys) if chip.scheduler == "hwts" else by_time(tasks, records, *keys)

    # A task takes one main record: the first.
    is_main = records["main"].to_numpy()
    mains = np.flatnonzero(is_main & (owner >= 0))
    own = np.full(tasks.height, records.height)
    np.minimum.at(own, owner[mains], mains)
    has_record = own < records.height
    context.problems.note(
        device.folder,
        "unused_counters",
        count(is_main) - count(has_record),
        "skipped: PMU records that lie in no op's task of their key, or in one that has a record.",
    )
    on_cores = tasks["task_type"].is_in(_ON_THE_CORES).fill_null(False).to_numpy()
    context.problems.damage(
        device.folder,
        "lost_records",
        lost_at_end(tasks["tick"].to_numpy(), on_cores & ~has_record, has_record),
        "the PMU records stop before the last kernels, which have no metrics. Copy the dump again.",
    )
    context.count("with_counters", count(has_record))
    for core in core_kinds_of(chip, device):
        if core.formulas is None and not core.is_custom:
            detail = f"the metric group {core.group.name} is unknown, so only its cycles are given."
            context.problems.note(device.folder, "unknown_metric_group", 1, detail)

    rows = np.flatnonzero(has_record & tasks["kernel_id"].is_not_null().to_numpy())
    place = np.full(tasks.height + 1, -1)
    place[rows] = np.arange(len(rows))
    others = np.flatnonzero(~is_main & (place[owner] >= 0))
    measured = KernelRecords(tasks[rows], records, own[rows], others, place[owner[others]])
    return {COUNTERS: counters_of(measured, chip, device, tables[raw.CLOCK_READINGS])}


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
PMU_MERGE = Stage(pmu_merge, _NEEDS, [COUNTERS], "device", kinds=[RAW])
