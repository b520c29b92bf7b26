"""`ts_track` records: flips, step marks, block counts and, on a 910A, AI CPU tasks."""

import numpy as np

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.decode.clock_checks import checked_metadata
from stages.decode.decode_parts import chunked_part
from stages.decode.record_chunks import Chunk, RecordFamily
from stages.decode.stream_task_ids import stars_ids
from stages.formats import cann_records
from stages.formats.cann_records import PLAIN_STREAM_BITS
from stages.model.tables import raw

FAMILY = RecordFamily("ts_track", cann_records.TS_TRACK, cann_records.TS_TRACK.itemsize, "length")

_STEP_MARK, _MEMCPY_STATE, _TASK_STATE, _FLIP, _BLOCK_COUNT = 10, 11, 12, 14, 15
_AI_CPU = 1
_ENDED = 2


def decode_ts_track(chunk: Chunk, options: Options, context: Context) -> Tables:
    dump = context.once(checked_metadata)
    clock = dump.devices[chunk.device].clock
    records = chunk.read(context)
    tags = records.fields["tag"]
    known = np.isin(tags, (_STEP_MARK, _MEMCPY_STATE, _TASK_STATE, _FLIP, _BLOCK_COUNT))
    records.skip_unknown(~known)
    records.skip_untimed(clock)

    flips = records.columns("stream", "flip_task", "flip_number", "tick", where=tags == _FLIP)
    flips |= {"task": flips["flip_task"], "number": flips["flip_number"]}

    suffix = "_v6" if dump.chip.is_v6 else ""
    fields = {"mark": "mark", "stream": "mark_stream", "task_id": "mark_task"}
    fields = {column: field + suffix for column, field in fields.items()}
    marks = records.columns("index", "model", "tick", *fields.values(), where=tags == _STEP_MARK)
    marks |= {
        "model_id": marks["model"],
        **{column: marks[field] for column, field in fields.items()},
        "time_ns": clock.wall_ns(marks["tick"]),
    }

    is_count = tags == _BLOCK_COUNT
    blocks = records.columns("tick", "blocks", "block_ratio", where=is_count)
    blocks |= {
        name: ids[is_count & records.good] for name, ids in stars_ids(records, context).items()
    }
    counts = blocks["blocks"].astype(np.int64)
    blocks |= {"block_num": counts, "mix_block_num": counts * blocks["block_ratio"]}

    tables = {
        raw.DEVICE_FLIPS: records.table(raw.DEVICE_FLIPS, flips),
        raw.STEP_MARKS: records.table(raw.STEP_MARKS, marks),
        raw.DEVICE_BLOCKS: records.table(raw.DEVICE_BLOCKS, blocks),
    }
    tables[raw.SELECTED_MARKS] = tables[raw.STEP_MARKS]
    on_ai_cpu = (tags == _TASK_STATE) & (records.fields["state_type"] == _AI_CPU)
    on_ai_cpu &= dump.chip.ai_cpu_in_ts_track
    # A task is received and then started. Pairing takes the later of the two.
    states = records.fields["state"]
    for table, rows in ((raw.AI_CPU_STARTS, states < _ENDED), (raw.AI_CPU_ENDS, states == _ENDED)):
        found = records.columns("stream", "task", "tick", where=on_ai_cpu & rows)
        found["stream"] = found["stream"] & PLAIN_STREAM_BITS
        tables[table] = records.table(table, found, context=-1, type=_AI_CPU)
    return tables


_DECODED = (
    *(raw.DEVICE_FLIPS, raw.STEP_MARKS, raw.SELECTED_MARKS, raw.DEVICE_BLOCKS),
    *(raw.AI_CPU_STARTS, raw.AI_CPU_ENDS),
)
PARTS = (chunked_part(decode_ts_track, [FAMILY], *_DECODED),)
