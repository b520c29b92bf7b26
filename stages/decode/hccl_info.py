"""HCCL's records: one for each collective, and one for each of its sub-tasks."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import Array
from stages.algorithms.name_lookup import NameLookup
from stages.decode.decode_parts import chunked_part
from stages.decode.dictionaries import read_dictionaries
from stages.decode.record_chunks import Chunk, Columns, RecordFamily
from stages.formats import cann_records
from stages.model import cann_enums
from stages.model.tables.raw import HCCL_DETAILS, HCCL_EXTRAS, HCCL_OPS, HCCL_TASKS

OP_FAMILY = RecordFamily("compact.hccl_op_info", cann_records.HCCL_OP)
TASK_FAMILY = RecordFamily("additional.hccl_info", cann_records.HCCL_INFO)

_RELAY_BIT, _RETRY_BIT = 1, 2
_NUMBERS = ("plane", "source", "target")
_DETAILS = ("name", *_NUMBERS, "size", "link", "transport", "rdma_type")
_EXTRAS = ("notify_id", "estimated_us")
_ENUMS = {
    "link": cann_enums.HCCL_LINKS,
    "transport": cann_enums.HCCL_TRANSPORTS,
    "rdma_type": cann_enums.RDMA_TYPES,
    "dtype": cann_enums.HCCL_DATA_TYPES,
    "reduce_op": cann_enums.HCCL_REDUCE_OPS,
}


def decode_hccl_ops(chunk: Chunk, options: Options, context: Context) -> Tables:
    records = chunk.read(context)
    found = records.columns("thread", "tick", "flags", "dtype", "algorithm", "count", "group")
    return {HCCL_OPS: records.table(HCCL_OPS, found | payload_columns(found, context))}


def payload_columns(found: Mapping[str, Array], context: Context) -> Columns:
    """The columns of a collective's description that are not as the record has them."""
    return {
        "relayed": found["flags"] & _RELAY_BIT != 0,
        "retried": found["flags"] & _RETRY_BIT != 0,
        "dtype": _named(cann_enums.HCCL_DATA_TYPES, found["dtype"]),
        "algorithm": context.once(read_dictionaries).hashes.get(found["algorithm"]),
    }


def decode_hccl_tasks(chunk: Chunk, options: Options, context: Context) -> Tables:
    """Decode collectives' sub-tasks into three tables, of which most runs need only the first."""
    unused = () if context.wants(HCCL_DETAILS) else _DETAILS
    records = chunk.read(context, unused if context.wants(HCCL_EXTRAS) else (*unused, *_EXTRAS))
    keys = records.columns("thread", "tick", "context", "group")
    keys["context"] = keys["context"].view(np.int32)  # none becomes -1
    tables = {HCCL_TASKS: records.table(HCCL_TASKS, keys)}
    if context.wants(HCCL_DETAILS):
        details = subtask_columns(records.columns(*_DETAILS), context)
        tables[HCCL_DETAILS] = records.table(HCCL_DETAILS, details)
    if context.wants(HCCL_EXTRAS):
        found = records.columns(*_EXTRAS, "dtype", "group_size")
        extras: Columns = {
            **found,
            "dtype": _named(cann_enums.HCCL_DATA_TYPES, found["dtype"]),
            "group_size": pl.Series(found["group_size"]).cast(pl.Int32, strict=False),
        }
        tables[HCCL_EXTRAS] = records.table(HCCL_EXTRAS, extras)
    return tables


def subtask_columns(found: Mapping[str, Array], context: Context) -> Columns:
    """What a sub-task is, whoever reported it, from those of its fields that `found` has."""
    numbers = (name for name in (*_NUMBERS, "group_size") if name in found)
    return {
        "name": context.once(read_dictionaries).hash_names(found["name"]),
        "size_bytes": found["size"],
        **{name: _named(names, found[name]) for name, names in _ENUMS.items() if name in found},
        **{name: pl.Series(found[name]).cast(pl.Int32, strict=False) for name in numbers},
    }


def _named(names: Mapping[int, str], values: Array) -> pl.Series:
    """The name of each value. Null for 255 or all ones, which HCCL writes where none applies."""
    unset = pl.Series((values == 0xFF) | (values == cann_records.NONE_32))
    return NameLookup.of_enum(names).of(np.where(unset, 0, values)).set(unset, None)


PARTS = (
    chunked_part(decode_hccl_ops, [OP_FAMILY], HCCL_OPS),
    chunked_part(decode_hccl_tasks, [TASK_FAMILY], HCCL_TASKS, HCCL_DETAILS, HCCL_EXTRAS),
)
