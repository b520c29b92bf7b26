"""Recovers a device record's stream id and task id. The device may swap bits between the two."""

from collections.abc import Mapping

import numpy as np

from pipeline.context import Context
from stages.algorithms.arrays import Array, Flags
from stages.decode.clock_checks import checked_metadata
from stages.decode.record_chunks import ChunkRecords, DecodeOptions, RecordFamily
from stages.decode.slices import files_of_kind
from stages.formats import cann_records
from stages.formats.cann_records import PLAIN_STREAM_BITS

SPEC_FAMILY = RecordFamily("compact.expand_stream_spec", cann_records.STREAM_SPEC)


def streams_are_expanded(context: Context) -> bool:
    """Whether stream ids have 15 bits rather than 11. Call it through `context.once`."""
    if context.once(checked_metadata).chip.is_edge:
        return False
    chunks = SPEC_FAMILY.chunks(DecodeOptions(), context)
    specs = [chunk.read(context).fields for chunk in chunks]
    if specs:
        return any(one["expanded"][one["magic"] == cann_records.HOST_MAGIC].any() for one in specs)
    # Every mix op depends on this one record, so what is left of a cut one is read too.
    layout, files = cann_records.STREAM_SPEC, files_of_kind(context, SPEC_FAMILY.kind)
    padded = (file.slices[0].path.read_bytes().ljust(layout.itemsize, b"\0") for file in files)
    heads = (np.frombuffer(data, layout, 1) for data in padded)
    return any(one["magic"][0] == cann_records.HOST_MAGIC and one["expanded"][0] for one in heads)


def stars_ids(
    records: ChunkRecords, context: Context, never_swapped: Flags | None = None
) -> dict[str, Array]:
    """`stream` and `task` of every record, skipped ones too. V6 chips log no stream: it is 0."""
    return plain_ids(records.fields, context, never_swapped)


def plain_ids(
    words: Mapping[str, Array], context: Context, never_swapped: Flags | None = None
) -> dict[str, Array]:
    """`stream` and `task`, from the words `stream`, `task` and `wide_task` of a record."""
    if context.once(checked_metadata).chip.is_v6:
        task = words["wide_task"]
        return {"stream": np.zeros(len(task), np.uint16), "task": task}
    first, second = words["stream"], words["task"]
    if context.once(streams_are_expanded):
        swapped = first >= 0x8000
        if never_swapped is not None:
            swapped &= ~never_swapped
        return {
            "stream": np.where(swapped, second, first) & 0x7FFF,
            "task": np.where(swapped, second & 0x8000 | first & 0x7FFF, second),
        }
    borrows_bits, swapped = first & 0x1000 != 0, first & 0x3000 == 0x2000
    task = np.where(borrows_bits, second & 0x1FFF | first & 0xE000, second)
    return {
        "stream": np.where(swapped, second, first) & PLAIN_STREAM_BITS,
        "task": np.where(swapped, second & 0xF000 | first & 0x0FFF, task),
    }
