"""The records that describe an op: `node_basic_info`, `context_id_info` and `tensor_info`."""

import numpy as np

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import Array, places
from stages.algorithms.name_lookup import NameLookup
from stages.decode.decode_parts import chunked_part
from stages.decode.dictionaries import read_dictionaries
from stages.decode.record_chunks import Chunk, Columns, RecordFamily
from stages.formats import cann_records
from stages.formats.tensor_lists import tensor_signatures
from stages.model.cann_enums import HCCL_LEVEL, NODE_LEVEL, OP_TASK_TYPES
from stages.model.tables.raw import (
    CONTEXT_LISTS,
    CONTEXT_RANGES,
    NODES,
    TENSOR_RECORDS,
    TENSOR_WORDS,
)

NODE_FAMILY = RecordFamily("compact.node_basic_info", cann_records.NODE_INFO)
CONTEXT_FAMILY = RecordFamily("additional.context_id_info", cann_records.CONTEXT_INFO)
TENSOR_FAMILY = RecordFamily("additional.tensor_info", cann_records.TENSOR_INFO)

OP_FIELDS = ("name", "op_type", "task_type", "blocks", "block_ratio", "flag")

_MAX_CONTEXT = 0xFFFE  # the device logs a context in 16 bits


def op_columns(found: dict[str, Array], context: Context) -> Columns:
    """The fields that node records and the records of captured ops share."""
    names = context.once(read_dictionaries)
    blocks = found["blocks"].astype(np.int64)
    return {
        "name": names.hash_names(found["name"]),
        "op_type": names.hash_names(found["op_type"]),
        "task_type": NameLookup.of_enum(OP_TASK_TYPES).of(found["task_type"]),
        "block_num": blocks,
        "mix_block_num": blocks * found["block_ratio"],
        "hf32": found["flag"] != 0,
    }


def op_state(static: bool) -> str:
    return "static" if static else "dynamic"


def decode_nodes(chunk: Chunk, options: Options, context: Context) -> Tables:
    records = chunk.read(context)
    found = records.columns("thread", "tick", *OP_FIELDS)
    columns = found | op_columns(found, context)
    return {NODES: records.table(NODES, columns, op_state=op_state(chunk.file.static))}


def decode_contexts(chunk: Chunk, options: Options, context: Context) -> Tables:
    """An op lists its contexts. A collective gives the first and the last of a range."""
    records = chunk.read(context)
    levels, counts, ids = (records.fields[name] for name in ("level", "count", "ids"))
    used = np.arange(cann_records.MAX_CONTEXTS) < counts[:, None]
    is_range = levels == HCCL_LEVEL
    records.skip_bad_counts(
        (counts > cann_records.MAX_CONTEXTS)
        | (used & (ids > _MAX_CONTEXT)).any(axis=1)
        | (is_range & ((counts != 2) | (ids[:, 0] > ids[:, 1])))
    )
    records.skip_unknown(~is_range & (levels != NODE_LEVEL))

    ranges = records.columns("thread", "tick", "ids", where=is_range)
    ranges |= {"first": ranges["ids"][:, 0], "last": ranges["ids"][:, 1]}

    lists = records.columns("thread", "tick", "name", "count", "ids", where=~is_range)
    lengths = lists.pop("count").astype(np.int64)
    rows, place = np.repeat(np.arange(len(lengths)), lengths), places(lengths)
    listed: Columns = {
        "thread": lists["thread"][rows],
        "tick": lists["tick"][rows],
        "name": context.once(read_dictionaries).hash_names(lists["name"][rows]),
        "place": place,
        "context": lists["ids"][rows, place],
    }
    return {
        CONTEXT_LISTS: records.table(CONTEXT_LISTS, listed),
        CONTEXT_RANGES: records.table(CONTEXT_RANGES, ranges),
    }


def decode_tensors(chunk: Chunk, options: Options, context: Context) -> Tables:
    records = chunk.read(context)
    counts = records.fields["count"].astype(np.int64)
    records.skip_bad_counts(counts > cann_records.TENSORS_PER_RECORD)
    rows = np.flatnonzero(records.good)
    counts = counts[rows]
    slots = records.fields["tensors"].reshape(-1, cann_records.TENSOR_WORDS)
    used = np.repeat(rows * cann_records.TENSORS_PER_RECORD, counts) + places(counts)
    signatures, words = tensor_signatures(slots.take(used, axis=0), counts)
    fields = records.columns("thread", "tick", "name") | {"signature": signatures}
    return {TENSOR_RECORDS: records.table(TENSOR_RECORDS, fields), TENSOR_WORDS: words}


PARTS = (
    chunked_part(decode_nodes, [NODE_FAMILY], NODES),
    chunked_part(decode_contexts, [CONTEXT_FAMILY], CONTEXT_LISTS, CONTEXT_RANGES),
    chunked_part(decode_tensors, [TENSOR_FAMILY], TENSOR_RECORDS, TENSOR_WORDS),
)
