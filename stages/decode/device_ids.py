"""The stream and task ids of device records, whose two id words can trade bits."""

import numpy as np

from pipeline.context import Context
from stages.algorithms.arrays import Array, Flags
from stages.decode.capture import read_capture
from stages.decode.records import Batch, DecodeOptions, Family
from stages.decode.slices import streams_of
from stages.formats import cann_records
from stages.formats.cann_records import PLAIN_STREAM_BITS

SPEC_FAMILY = Family("compact.expand_stream_spec", cann_records.STREAM_SPEC)


def streams_are_expanded(context: Context) -> bool:
    """Whether stream ids have 15 bits rather than 11. Call it through `context.once`."""
    if context.once(read_capture).chip.is_edge:
        return False
    chunks = SPEC_FAMILY.chunks(DecodeOptions(), context)
    batches = [chunk.read(context).records for chunk in chunks]
    if batches:
        return any(
            one["expanded"][one["magic"] == cann_records.HOST_MAGIC].any() for one in batches
        )
    # Every mix op depends on this one record, so what is left of a cut one is read too.
    size = cann_records.STREAM_SPEC.itemsize
    heads = (
        np.frombuffer(
            stream.slices[0].path.read_bytes().ljust(size, b"\0"), cann_records.STREAM_SPEC, 1
        )
        for stream in streams_of(context, SPEC_FAMILY.kind)
    )
    return any(one["magic"][0] == cann_records.HOST_MAGIC and one["expanded"][0] for one in heads)


def stars_ids(
    batch: Batch, context: Context, never_traded: Flags | None = None
) -> dict[str, Array]:
    """Of every record of the batch, good or not. V6 chips log no stream."""
    if context.once(read_capture).chip.is_v6:
        task = batch.records["wide_task"]
        return {"stream": np.zeros(len(task), np.uint16), "task": task}
    first, second = batch.records["stream"], batch.records["task"]
    if context.once(streams_are_expanded):
        traded = first >= 0x8000
        if never_traded is not None:
            traded &= ~never_traded
        return {
            "stream": np.where(traded, second, first) & 0x7FFF,
            "task": np.where(traded, second & 0x8000 | first & 0x7FFF, second),
        }
    lent, traded = first & 0x1000 != 0, first & 0x3000 == 0x2000
    task = np.where(lent, second & 0x1FFF | first & 0xE000, second)
    return {
        "stream": np.where(traded, second, first) & PLAIN_STREAM_BITS,
        "task": np.where(traded, second & 0xF000 | first & 0x0FFF, task),
    }
