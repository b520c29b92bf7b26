"""PMU records: the cycles and event counts of one task, or of one block of it."""

from dataclasses import replace

import numpy as np

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import Array
from stages.decode.capture import read_capture
from stages.decode.device_ids import stars_ids
from stages.decode.parts import chunked_part
from stages.decode.records import Batch, Chunk, DecodeOptions, Family
from stages.formats import cann_records
from stages.formats.cann_records import DEVICE_MAGIC, PLAIN_STREAM_BITS
from stages.model.tables.raw import PMU_COUNTERS, PMU_RECORDS

FAMILIES = [
    Family("ffts_profile", cann_records.FFTS_PMU, DEVICE_MAGIC, scheduler="stars"),
    Family("ffts_profile", cann_records.FFTS_PMU_V6, DEVICE_MAGIC, scheduler="stars_v6"),
    Family("aicore", cann_records.AICORE_PMU, None, scheduler="hwts"),
]

_CONTEXT_RECORD, _BLOCK_RECORD, _V6_TASK_RECORD = 40, 41, 42
_FFTS_PLUS = 4
_AIC, _MIX_AIC, _MIX_AIV = 0, 6, 7
_OVERFLOW_BIT = 4


def pmu_chunks(options: DecodeOptions, context: Context) -> list[Chunk]:
    capture = context.once(read_capture)
    chunks = (chunk for family in FAMILIES for chunk in family.chunks(options, context))
    # Sampled counters share the file's name, and belong to no task.
    return [chunk for chunk in chunks if capture.devices[chunk.device].cube_metrics]


def decode_pmu(chunk: Chunk, options: Options, context: Context) -> Tables:
    """`main` records have a task's own side. The others add up to a mix op's second side."""
    capture = context.once(read_capture)
    batch = chunk.read(context)
    read = {"stars": _stars, "stars_v6": _stars_v6, "hwts": _aicore}[capture.chip.scheduler]
    columns = read(batch, context)
    if capture.chip.scheduler != "hwts":
        device = capture.devices[chunk.device]
        columns |= {name: batch.records[name] for name in ("start", "end")}
        for name in ("start", "end"):
            timed = columns["main"] & (columns[name] != 0)
            batch.skip_outside_capture(name, device.clock, timed)
        overflowed = (batch.records["flags"] & _OVERFLOW_BIT != 0) & columns["main"]
        if capture.chip.native_writer:
            detail = "records whose counters overflowed. Their metrics are wrong."
            count = (overflowed & batch.good).sum()
            context.problems.note(device.folder, "counter_overflow", count, detail)
        else:
            batch.skip(overflowed, "note", "counter_overflow", "records whose counters overflowed.")
    rows = slice(None) if batch.good.all() else np.flatnonzero(batch.good)
    columns["cycles"] = batch.records["cycles"]
    columns |= dict(zip(PMU_COUNTERS, batch.records["counters"].T, strict=False))
    found = {name: values[rows] for name, values in columns.items()}
    unused = dict.fromkeys(PMU_COUNTERS)
    constants = {"context": -1, "start": 0, "end": 0, "main": True, "mix": False, "vector": False}
    return {PMU_RECORDS: batch.table(PMU_RECORDS, found, **unused, **constants)}


def _stars(batch: Batch, context: Context) -> dict[str, Array]:
    records = batch.records
    function, word = records["head"] & 0x3F, records["ffts"]
    ffts_type, subtask = word >> 13, records["subtask_type"]
    main, plus = function == _CONTEXT_RECORD, ffts_type == _FFTS_PLUS
    batch.skip_unknown(~main & (function != _BLOCK_RECORD))
    mix = plus & ((subtask == _MIX_AIC) | (subtask == _MIX_AIV))
    leads_on_vector = (ffts_type != 0) & ~(plus & ((subtask == _AIC) | (subtask == _MIX_AIC)))
    vector = np.where(main, leads_on_vector, word & 1 == 1)
    if not context.once(read_capture).chip.two_cores:
        vector = mix = np.zeros(len(main), bool)
    # Any other block only repeats what its task's record has summed.
    batch.good &= main | (mix & (vector != leads_on_vector))
    contexts = np.where(plus, records["context"].astype(np.int32), -1)
    ids = stars_ids(batch, context)
    return ids | {"context": contexts, "main": main, "mix": mix, "vector": vector}


def _stars_v6(batch: Batch, context: Context) -> dict[str, Array]:
    function, flags = batch.records["head"] & 0x3F, batch.records["flags"]
    batch.good &= function != _BLOCK_RECORD
    batch.skip_unknown(function != _V6_TASK_RECORD)
    main, mix, vector = flags & 1 == 1, flags & 2 == 2, batch.records["core_kind"] & 1 == 1
    return stars_ids(batch, context) | {"main": main, "mix": mix, "vector": vector}


def _aicore(batch: Batch, context: Context) -> dict[str, Array]:
    return {"stream": batch.records["stream"] & PLAIN_STREAM_BITS, "task": batch.records["task"]}


PARTS = (replace(chunked_part(decode_pmu, FAMILIES, PMU_RECORDS), split=pmu_chunks),)
