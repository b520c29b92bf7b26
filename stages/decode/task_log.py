"""The device's task log: a record when a task starts, and one when it ends."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.run_cache import cached_for_run
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import Array, Flags
from stages.algorithms.name_lookup import NameLookup
from stages.decode.clock_checks import checked_metadata
from stages.decode.decode_parts import chunked_part
from stages.decode.record_chunks import Chunk, ChunkRecords, RecordFamily
from stages.decode.stream_task_ids import stars_ids
from stages.formats import cann_records
from stages.formats.cann_records import (
    PLAIN_STREAM_BITS,
    SUBTASK_END,
    SUBTASK_START,
    TASK_END,
    TASK_START,
)
from stages.model import cann_enums
from stages.model.chips import Chip
from stages.model.tables.raw import TASK_ENDS, TASK_STARTS

FAMILIES = [
    RecordFamily(
        kind, layout, None if kind == "hwts" else cann_records.DEVICE_MAGIC, scheduler=scheduler
    )
    for scheduler, (kind, layout) in cann_records.TASK_LOGS.items()
]

SUBTASK_BASE = 256
"""A task's `type` is its SQE type, or this plus its FFTS+ sub-task type."""

_PLAIN_ID_TYPES = (3, 4)  # placeholders and event records never swap bits between their ids


@cached_for_run
def type_names(chip: Chip) -> pl.Series:
    """The name of every `type` in turn, since a gather is cheaper than a search for each task."""
    subtasks = {SUBTASK_BASE + number: name for number, name in cann_enums.SUBTASK_TYPES.items()}
    names = NameLookup.of_enum(cann_enums.TASK_LOG_TYPES[chip.scheduler] | subtasks)
    every = np.arange(2 * SUBTASK_BASE)
    return names.of(every, every % SUBTASK_BASE)


def decode_log(chunk: Chunk, options: Options, context: Context) -> Tables:
    dump = context.once(checked_metadata)
    records = chunk.read(context)
    read = _hwts if dump.chip.scheduler == "hwts" else _stars
    columns, starts, ends = read(records, context)
    records.skip(~(starts | ends), "note", "other_log_records", "samples and block logs.")
    columns["tick"] = records.fields["tick"]
    records.skip_untimed(dump.devices[chunk.device].clock)
    tables = {}
    for table, rows in ((TASK_STARTS, starts), (TASK_ENDS, ends)):
        kept = np.flatnonzero(rows & records.good)
        own = {name: values[kept] for name, values in columns.items() if name in table.schema}
        tables[table] = records.table(table, own)
    return tables


def _stars(records: ChunkRecords, context: Context) -> tuple[dict[str, Array], Flags, Flags]:
    head = records.fields["head"]
    function, sqe_type = head & 0x3F, head >> 10
    starts, ends = function == TASK_START, function == TASK_END
    plain = (sqe_type == _PLAIN_ID_TYPES[0]) | (sqe_type == _PLAIN_ID_TYPES[1])
    columns = stars_ids(records, context, plain & (starts | ends))
    columns |= {"context": np.full(len(head), -1, np.int32), "type": sqe_type}
    chip = context.once(checked_metadata).chip
    if not chip.is_v6 and not chip.is_edge:
        starts, ends = starts | (function == SUBTASK_START), ends | (function == SUBTASK_END)
        subtask = function >= SUBTASK_START
        columns["context"] = (records.fields["context"] + np.int32(1)) * subtask - 1
        columns["type"] += (
            records.fields["subtask_type"] + np.uint16(SUBTASK_BASE) - sqe_type
        ) * subtask
    return columns, starts, ends


def _hwts(records: ChunkRecords, context: Context) -> tuple[dict[str, Array], Flags, Flags]:
    fields = records.fields
    columns = {
        "stream": fields["stream"] & PLAIN_STREAM_BITS,
        "task": fields["task"],
        "context": np.full(len(records.good), -1, np.int32),
        "type": fields["sqe_type"],
    }
    return columns, fields["head"] & 7 == TASK_START, fields["head"] & 7 == TASK_END


PARTS = (chunked_part(decode_log, FAMILIES, TASK_STARTS, TASK_ENDS),)
