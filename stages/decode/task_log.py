"""The device's task log: a record when a task starts, and one when it ends."""

import numpy as np

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import Array, Flags
from stages.algorithms.name_lookup import Names
from stages.decode.capture import read_capture
from stages.decode.device_ids import stars_ids
from stages.decode.parts import chunked_part
from stages.decode.records import Batch, Chunk, Family
from stages.formats import cann_records
from stages.formats.cann_records import PLAIN_STREAM_BITS
from stages.model import cann_enums
from stages.model.chips import Chip
from stages.model.tables.raw import TASK_ENDS, TASK_STARTS

FAMILIES = [
    Family(kind, layout, None if kind == "hwts" else cann_records.DEVICE_MAGIC, scheduler=scheduler)
    for scheduler, (kind, layout) in cann_records.TASK_LOGS.items()
]

SUBTASK_BASE = 256
"""A task's `type` is its SQE type, or this plus its FFTS+ sub-task type."""

_TASK_START, _TASK_END, _SUBTASK_START, _SUBTASK_END = 0, 1, 34, 35
_PLAIN_ID_TYPES = (3, 4)  # placeholders and event records never trade their id words


def type_names(chip: Chip) -> Names:
    sqe = {
        "stars": cann_enums.SQE_TYPES,
        "stars_v6": cann_enums.SQE_TYPES_V6,
        "hwts": cann_enums.HWTS_TYPES,
    }
    subtasks = {SUBTASK_BASE + number: name for number, name in cann_enums.SUBTASK_TYPES.items()}
    return Names.of_enum(sqe[chip.scheduler] | subtasks)


def decode_log(chunk: Chunk, options: Options, context: Context) -> Tables:
    capture = context.once(read_capture)
    batch = chunk.read(context)
    read = _hwts if capture.chip.scheduler == "hwts" else _stars
    columns, starts, ends = read(batch, context)
    batch.skip(~(starts | ends), "note", "other_log_records", "samples and block logs.")
    columns["tick"] = batch.records["tick"]
    batch.skip_untimed(capture.devices[chunk.device].clock)
    tables = {}
    for table, rows in ((TASK_STARTS, starts), (TASK_ENDS, ends)):
        kept = np.flatnonzero(rows & batch.good)
        own = {name: values[kept] for name, values in columns.items() if name in table.schema}
        tables[table] = batch.table(table, own)
    return tables


def _stars(batch: Batch, context: Context) -> tuple[dict[str, Array], Flags, Flags]:
    head = batch.records["head"]
    function, sqe_type = head & 0x3F, head >> 10
    starts, ends = function == _TASK_START, function == _TASK_END
    plain = (sqe_type == _PLAIN_ID_TYPES[0]) | (sqe_type == _PLAIN_ID_TYPES[1])
    columns = stars_ids(batch, context, plain & (starts | ends))
    columns |= {"context": np.full(len(head), -1, np.int32), "type": sqe_type}
    chip = context.once(read_capture).chip
    if not chip.is_v6 and not chip.is_edge:
        starts, ends = starts | (function == _SUBTASK_START), ends | (function == _SUBTASK_END)
        subtask = function >= _SUBTASK_START
        columns["context"] = (batch.records["context"] + np.int32(1)) * subtask - 1
        columns["type"] += (
            batch.records["subtask_type"] + np.uint16(SUBTASK_BASE) - sqe_type
        ) * subtask
    return columns, starts, ends


def _hwts(batch: Batch, context: Context) -> tuple[dict[str, Array], Flags, Flags]:
    records = batch.records
    columns = {
        "stream": records["stream"] & PLAIN_STREAM_BITS,
        "task": records["task"],
        "context": np.full(len(batch.good), -1, np.int32),
        "type": records["sqe_type"],
    }
    return columns, records["head"] & 7 == _TASK_START, records["head"] & 7 == _TASK_END


PARTS = (chunked_part(decode_log, FAMILIES, TASK_STARTS, TASK_ENDS),)
