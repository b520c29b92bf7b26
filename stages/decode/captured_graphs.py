"""Records of captured graphs, whose kernels have no launch call to describe them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import Array, Ints, frame_of, places
from stages.decode.decode_parts import DecodePart, chunked_part
from stages.decode.node_info import OP_FIELDS, op_columns, op_state
from stages.decode.record_boundaries import Framing, whole_records
from stages.decode.record_chunks import Chunk, RecordFamily
from stages.decode.slices import SlicedFile, files_of_kind
from stages.formats import cann_records
from stages.formats.tensor_lists import tensor_signatures, tensor_texts
from stages.model.tables.raw import CAPTURED_OPS, CAPTURED_STREAMS

STREAM_FAMILY = RecordFamily(
    "compact.capture_stream_info", cann_records.CAPTURE_STREAM, in_time_order=False
)
FIXED_KIND, VARIABLE_KIND = "additional.capture_op_info", "variable.capture_op_info"

_FIXED_SIZE = 256
_HEAD_SIZE = 24
_TENSOR_SIZE = 4 * cann_records.TENSOR_WORDS
_CREATED = 0


def decode_captured_streams(chunk: Chunk, options: Options, context: Context) -> Tables:
    records = chunk.read(context)
    created = records.fields["status"] == _CREATED
    found = records.columns("device", "stream", "original", "model", "tick", where=created)
    return {
        CAPTURED_STREAMS: records.table(CAPTURED_STREAMS, found | {"device_id": found["device"]})
    }


def decode_captured_ops(tables: Tables, options: Options, context: Context) -> Tables:
    """A graph is described once, however often it is replayed, so these files are small."""
    frames = [
        _ops(file, data, starts, sizes, context)
        for file in files_of_kind(context, FIXED_KIND, VARIABLE_KIND)
        for data, starts, sizes in (_variable if file.kind == VARIABLE_KIND else _fixed)(
            file, context
        )
    ]
    return {CAPTURED_OPS: pl.concat([CAPTURED_OPS.empty(), *frames])}


def _fixed(file: SlicedFile, context: Context) -> Iterator[tuple[Array, Ints, Ints]]:
    """Yields the file's bytes, and the offset and the size of each record in them."""
    pieces = whole_records(file, Framing(_FIXED_SIZE, cann_records.HOST_MAGIC), context.problems)
    if pieces:
        data = np.concatenate(
            [np.fromfile(p.path, np.uint8, p.size, offset=p.offset) for p in pieces]
        )
        starts = np.arange(0, len(data), _FIXED_SIZE)
        yield data, starts, np.full(len(starts), _FIXED_SIZE)


def _variable(file: SlicedFile, context: Context) -> Iterator[tuple[Array, Ints, Ints]]:
    """A record starts where the magic number stands before a length that fits its tensor count."""
    data = np.concatenate([np.fromfile(one.path, np.uint8, one.size) for one in file.slices])
    heads = _heads(data)
    starts = np.flatnonzero(heads["magic"] == cann_records.HOST_MAGIC)
    sizes = heads["length"][starts].astype(np.int64) + _HEAD_SIZE
    needed = (
        cann_records.CAPTURE_OP.itemsize + heads["count"][starts].astype(np.int64) * _TENSOR_SIZE
    )
    fits = (sizes >= needed) & (sizes - needed < _FIXED_SIZE) & (starts + sizes <= len(data))
    starts, sizes = starts[fits], sizes[fits]
    # One that starts inside the record before it is a chance match.
    apart = starts >= np.maximum.accumulate(np.append(0, starts + sizes))[:-1]
    lost, detail = len(data) - sizes[apart].sum(), "bytes of incomplete records were skipped."
    context.problems.damage(file.slices[0].path, "partial_records", lost, detail)
    yield data, starts[apart], sizes[apart]


def _heads(data: Array) -> Array:
    """The fixed part of a record at every byte offset."""
    count = max(len(data) - cann_records.CAPTURE_OP.itemsize + 1, 0)
    return np.ndarray(count, cann_records.CAPTURE_OP, data.data, strides=(1,))


def _ops(
    file: SlicedFile, data: Array, starts: Ints, sizes: Ints, context: Context
) -> pl.DataFrame:
    records = _heads(data)[starts]
    good = (records["magic"] == cann_records.HOST_MAGIC) & (records["device"] <= 0xFFF)
    good &= records["stream"] <= 0xFFFF
    detail = "skipped: records with a wrong magic number."
    context.problems.damage(file.slices[0].path, "bad_magic", (~good).sum(), detail)
    records, first = records[good], starts[good] + cann_records.CAPTURE_OP.itemsize
    room = (sizes[good] - cann_records.CAPTURE_OP.itemsize) // _TENSOR_SIZE
    counts = np.minimum(records["count"], room)
    offsets = np.repeat(first, counts) + places(counts) * _TENSOR_SIZE
    signatures, words = tensor_signatures(
        data[offsets[:, None] + np.arange(_TENSOR_SIZE)].view("<u4"), counts
    )
    lists = pl.DataFrame({"list": signatures})
    texts = tensor_texts(lists.unique().with_columns(signature="list"), words)
    found = {name: records[name].copy() for name in ("stream", "task", "model", *OP_FIELDS)}
    columns = {
        **found,
        **op_columns(found, context),
        **lists.join(texts, on="list", how="left", maintain_order="left").to_dict(),
        "device_id": records["device"].copy(),
    }
    return frame_of(CAPTURED_OPS, columns, op_state=op_state(file.static))


PARTS = (
    chunked_part(decode_captured_streams, [STREAM_FAMILY], CAPTURED_STREAMS),
    DecodePart(decode_captured_ops, [], [CAPTURED_OPS], file_kinds=[FIXED_KIND, VARIABLE_KIND]),
)
