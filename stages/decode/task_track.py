"""`task_track` records: one for each task that the host sent to a stream."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import distinct, sorted_by
from stages.decode.clock_checks import checked_metadata
from stages.decode.decode_parts import DecodePart, chunked_part
from stages.decode.dictionaries import read_dictionaries
from stages.decode.record_chunks import Chunk, ChunkRecords, Columns, RecordFamily
from stages.formats import cann_records
from stages.formats.cann_records import DEVICE_BITS
from stages.model.cann_enums import FLIP_TASK, MAINTENANCE_TASK, RUNTIME_LEVEL
from stages.model.tables.aicpu import DPU_RUNS
from stages.model.tables.device import DPU_KERNELS, FLIPS
from stages.model.tables.raw import DPU_RECORDS, FLIP_RECORDS, HOST_FLIPS, HOST_TRACK, TRACK_RECORDS

FAMILY = RecordFamily("compact.task_track", cann_records.TASK_TRACK)

_DPU = 1
_WITH_KERNEL, _WITH_BLOCKS = 24, 40  # the `length` of a record that has these fields


def decode_track(chunk: Chunk, options: Options, context: Context) -> Tables:
    records = chunk.read(context)
    types = records.fields["task_type"]
    is_flip = types == FLIP_TASK
    records.skip(
        types == MAINTENANCE_TASK, "note", "maintenance_tasks", "tasks that no device runs."
    )
    on_dpu = ~is_flip & (records.fields["device"] >> 12 == _DPU)

    flips = records.columns("device", "stream", "task", "batch", "tick", where=is_flip)
    flips["device"] = flips["device"] & DEVICE_BITS
    dpu = records.columns("device", "wide_task", "kernel", "tick", where=on_dpu)
    named: Columns = {
        "dpu": dpu["device"],
        "name": context.once(read_dictionaries).hash_names(dpu["kernel"]),
    }
    records.good &= ~is_flip & ~on_dpu
    return {
        TRACK_RECORDS: _tasks(records, context),
        FLIP_RECORDS: records.table(FLIP_RECORDS, {**flips, "number": flips["batch"]}),
        DPU_RECORDS: records.table(DPU_RECORDS, dpu | named),
    }


def _tasks(records: ChunkRecords, context: Context) -> pl.DataFrame:
    names = context.once(read_dictionaries)
    found = records.columns(
        *("device", "stream", "task", "batch", "thread", "tick", "task_type", "kernel"),
        *("length", "blocks", "block_ratio"),
    )
    if context.once(checked_metadata).chip.is_v6:
        found["task"] = records.columns("wide_task")["wide_task"]
        found["batch"] = np.zeros_like(found["batch"])
    has_kernel = (found["kernel"] != 0) & (found["length"] >= _WITH_KERNEL)
    runtime_type = names.type_names(RUNTIME_LEVEL, found["task_type"], needed=has_kernel)
    kernels = names.hash_names(found["kernel"], needed=has_kernel)
    has_blocks = (found["length"] == _WITH_BLOCKS) & (runtime_type != "KERNEL_SIMT").to_numpy()
    blocks = found["blocks"].astype(np.int32)
    columns: Columns = {
        "device": found["device"] & DEVICE_BITS,
        "runtime_type": runtime_type,
        "kernel": kernels.set(pl.Series(found["kernel"] == 0), None),
        "block_num": np.where(has_blocks, blocks, -1),
        "mix_block_num": np.where(has_blocks, blocks * (found["block_ratio"] & 7), -1),
    }
    return records.table(TRACK_RECORDS, found | columns, static=records.chunk.file.static)


def order_track(tables: Tables, options: Options, context: Context) -> Tables:
    """Order tasks and flips by time, and keep those of devices that the dump has."""
    tasks = sorted_by(tables[TRACK_RECORDS], "tick")
    for device in _absent(distinct(tasks["device"].to_numpy()).tolist(), context):
        _report_absent(device, tasks.filter(device=device)["runtime_type"], context)
        tasks = tasks.filter(pl.col("device") != device)
    return {HOST_TRACK: tasks, **_flips_and_dpu_kernels(tables, context)}


def _order_in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    tasks, context = large[TRACK_RECORDS], windows.context
    for device in _absent(tasks.distinct("device"), context):
        sent = windows.filter(tasks.select("device", "runtime_type"), pl.col("device") == device)
        _report_absent(device, sent.read("runtime_type").to_series(), context)
        tasks = windows.filter(tasks, pl.col("device") != device)
    in_order = windows.sort(tasks, pl.col("tick"))
    return {HOST_TRACK: in_order, **_flips_and_dpu_kernels(small, context)}


def _absent(devices: Iterable[int], context: Context) -> set[int]:
    return set(devices) - set(context.once(checked_metadata).devices)


def _report_absent(device: int, sent_types: pl.Series, context: Context) -> None:
    # A process also sends housekeeping tasks to devices that are not profiled.
    worked = sent_types.unique().cast(pl.String).str.contains("^KERNEL|FFTS_PLUS").any()
    (context.problems.damage if worked else context.problems.note)(
        context.once(checked_metadata).folder / f"device_{device}",
        "missing_device",
        len(sent_types),
        "the host sent tasks to this device, whose folder is missing or unreadable.",
    )


def _flips_and_dpu_kernels(tables: Tables, context: Context) -> Tables:
    dump, flips = context.once(checked_metadata), sorted_by(tables[FLIP_RECORDS], "tick")
    dpu_kernels = _dpu_kernels(tables[DPU_RECORDS], tables[DPU_RUNS])
    if flips.is_empty():
        return {HOST_FLIPS: flips, FLIPS: FLIPS.empty(), DPU_KERNELS: dpu_kernels}
    known = pl.col("device").is_in(list(dump.devices))
    return {
        HOST_FLIPS: flips.filter(known),
        FLIPS: FLIPS.conform(
            flips.with_columns(
                task_id="task",
                number=pl.when(pl.col("number") != cann_records.DESTROYED).then("number"),
                time_ns=dump.host_clock.wall_ns(flips["tick"].to_numpy()),
            )
        ),
        DPU_KERNELS: dpu_kernels,
    }


def _dpu_kernels(sent: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """The tasks that the host sent to a DPU or that a DPU timed. Only the host names them."""
    if sent.is_empty() and runs.is_empty():
        return DPU_KERNELS.empty()
    key = ["dpu", "task"]
    names = sorted_by(sent, "tick").select("dpu", "name", task="wide_task")
    names = names.unique(key, keep="last", maintain_order=True)
    rows = names.join(runs, key, "full", coalesce=True, maintain_order="left_right")
    rows = rows.sort("start_ns", nulls_last=True, maintain_order=True)
    return DPU_KERNELS.conform(
        rows.with_columns(device=pl.col("dpu") & DEVICE_BITS, task_id="task")
    )


_DECODED = (TRACK_RECORDS, FLIP_RECORDS, DPU_RECORDS)
PARTS = (
    chunked_part(decode_track, [FAMILY], *_DECODED),
    DecodePart(
        order_track,
        [*_DECODED, DPU_RUNS],
        [HOST_TRACK, HOST_FLIPS, FLIPS, DPU_KERNELS],
        windowed=Windowed(_order_in_windows, [TRACK_RECORDS]),
    ),
)
