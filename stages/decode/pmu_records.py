"""PMU records: the cycles and event counts of one task, or of one block of it."""

from dataclasses import replace

import numpy as np

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import Array
from stages.decode.clock_checks import checked_metadata
from stages.decode.decode_parts import chunked_part
from stages.decode.record_chunks import Chunk, ChunkRecords, DecodeOptions, RecordFamily
from stages.decode.stream_task_ids import stars_ids
from stages.formats import cann_records
from stages.formats.cann_records import DEVICE_MAGIC, PLAIN_STREAM_BITS
from stages.model.tables.raw import PMU_COUNTERS, PMU_RECORDS

FAMILIES = [
    RecordFamily("ffts_profile", cann_records.FFTS_PMU, DEVICE_MAGIC, scheduler="stars"),
    RecordFamily("ffts_profile", cann_records.FFTS_PMU_V6, DEVICE_MAGIC, scheduler="stars_v6"),
    RecordFamily("aicore", cann_records.AICORE_PMU, None, scheduler="hwts"),
]

_CONTEXT_RECORD, _BLOCK_RECORD, _V6_TASK_RECORD = 40, 41, 42
_FFTS_PLUS = 4
_AIC, _MIX_AIC, _MIX_AIV = 0, 6, 7
_OVERFLOW_BIT = 4


def pmu_chunks(options: DecodeOptions, context: Context) -> list[Chunk]:
    dump = context.once(checked_metadata)
    chunks = (chunk for family in FAMILIES for chunk in family.chunks(options, context))
    # Sampled counters share the file's name, and belong to no task.
    return [chunk for chunk in chunks if dump.devices[chunk.device].cube_metrics]


def decode_pmu(chunk: Chunk, options: Options, context: Context) -> Tables:
    """A `main` record is of the core that led a task. Others add up to a mix op's second core."""
    dump = context.once(checked_metadata)
    records = chunk.read(context)
    read = {"stars": _stars, "stars_v6": _stars_v6, "hwts": _aicore}[dump.chip.scheduler]
    columns = read(records, context)
    if dump.chip.has_stars:
        device = dump.devices[chunk.device]
        columns |= {name: records.fields[name] for name in ("start", "end")}
        for name in ("start", "end"):
            timed = columns["main"] & (columns[name] != 0)
            records.skip_outside_capture(name, device.clock, timed)
        overflowed = (records.fields["flags"] & _OVERFLOW_BIT != 0) & columns["main"]
        if dump.chip.native_writer:
            detail = "records whose counters overflowed. Their metrics are wrong."
            count = (overflowed & records.good).sum()
            context.problems.note(device.folder, "counter_overflow", count, detail)
        else:
            records.skip(
                overflowed, "note", "counter_overflow", "records whose counters overflowed."
            )
    rows = slice(None) if records.good.all() else np.flatnonzero(records.good)
    columns["cycles"] = records.fields["cycles"]
    columns |= dict(zip(PMU_COUNTERS, records.fields["counters"].T, strict=False))
    found = {name: values[rows] for name, values in columns.items()}
    unused = dict.fromkeys(PMU_COUNTERS)
    constants = {"context": -1, "start": 0, "end": 0, "main": True, "mix": False, "vector": False}
    return {PMU_RECORDS: records.table(PMU_RECORDS, found, **unused, **constants)}


def _stars(records: ChunkRecords, context: Context) -> dict[str, Array]:
    fields = records.fields
    function, word = fields["head"] & 0x3F, fields["ffts"]
    ffts_type, subtask = word >> 13, fields["subtask_type"]
    main, plus = function == _CONTEXT_RECORD, ffts_type == _FFTS_PLUS
    records.skip_unknown(~main & (function != _BLOCK_RECORD))
    mix = plus & ((subtask == _MIX_AIC) | (subtask == _MIX_AIV))
    leads_on_vector = (ffts_type != 0) & ~(plus & ((subtask == _AIC) | (subtask == _MIX_AIC)))
    vector = np.where(main, leads_on_vector, word & 1 == 1)
    if not context.once(checked_metadata).chip.two_cores:
        vector = mix = np.zeros(len(main), bool)
    # A task's main record already sums the blocks of its leading core, so those are left out.
    records.good &= main | (mix & (vector != leads_on_vector))
    contexts = np.where(plus, fields["context"].astype(np.int32), -1)
    ids = stars_ids(records, context)
    return ids | {"context": contexts, "main": main, "mix": mix, "vector": vector}


def _stars_v6(records: ChunkRecords, context: Context) -> dict[str, Array]:
    function, flags = records.fields["head"] & 0x3F, records.fields["flags"]
    records.good &= function != _BLOCK_RECORD
    records.skip_unknown(function != _V6_TASK_RECORD)
    main, mix, vector = flags & 1 == 1, flags & 2 == 2, records.fields["core_kind"] & 1 == 1
    return stars_ids(records, context) | {"main": main, "mix": mix, "vector": vector}


def _aicore(records: ChunkRecords, context: Context) -> dict[str, Array]:
    return {"stream": records.fields["stream"] & PLAIN_STREAM_BITS, "task": records.fields["task"]}


PARTS = (replace(chunked_part(decode_pmu, FAMILIES, PMU_RECORDS), split=pmu_chunks),)
