"""HCCL's records: one for each collective, and one for each of its sub-tasks."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import Array
from stages.algorithms.name_lookup import NameLookup
from stages.decode.dictionaries import read_dictionaries
from stages.decode.record_chunks import Chunk, Columns, RecordFamily
from stages.decode.stage_parts import chunked_part
from stages.formats import cann_records
from stages.model import cann_enums
from stages.model.tables.raw import HCCL_DETAILS, HCCL_OPS, HCCL_TASKS

OP_FAMILY = RecordFamily("compact.hccl_op_info", cann_records.HCCL_OP)
TASK_FAMILY = RecordFamily("additional.hccl_info", cann_records.HCCL_INFO)

_RETRY_BIT = 2
_NUMBERS = ("plane", "source", "target")
_DETAILS = ("name", *_NUMBERS, "size", "link", "transport", "rdma_type")


def decode_hccl_ops(chunk: Chunk, options: Options, context: Context) -> Tables:
    records = chunk.read(context)
    found = records.columns("thread", "tick", "flags", "dtype", "algorithm", "count", "group")
    columns = {
        "retried": found["flags"] & _RETRY_BIT != 0,
        "dtype": _named(cann_enums.HCCL_DATA_TYPES, found["dtype"]),
        "algorithm": context.once(read_dictionaries).hashes.get(found["algorithm"]),
    }
    return {HCCL_OPS: records.table(HCCL_OPS, found | columns)}


def decode_hccl_tasks(chunk: Chunk, options: Options, context: Context) -> Tables:
    """Two tables with the same rows, because only `transfers` needs the details."""
    records = chunk.read(context, () if context.wants(HCCL_DETAILS) else _DETAILS)
    keys = records.columns("thread", "tick", "context", "group")
    keys["context"] = keys["context"].view(np.int32)  # none becomes -1
    tables = {HCCL_TASKS: records.table(HCCL_TASKS, keys)}
    if context.wants(HCCL_DETAILS):
        found = records.columns(*_DETAILS)
        details: Columns = {
            "name": context.once(read_dictionaries).hash_names(found["name"]),
            "size_bytes": found["size"],
            "link": _named(cann_enums.HCCL_LINKS, found["link"]),
            "transport": _named(cann_enums.HCCL_TRANSPORTS, found["transport"]),
            "rdma_type": _named(cann_enums.RDMA_TYPES, found["rdma_type"]),
            **{name: pl.Series(found[name]).cast(pl.Int32, strict=False) for name in _NUMBERS},
        }
        tables[HCCL_DETAILS] = records.table(HCCL_DETAILS, details)
    return tables


def _named(names: Mapping[int, str], values: Array) -> pl.Series:
    """HCCL writes 255 or all ones for a field that does not apply."""
    unset = pl.Series((values == 0xFF) | (values == cann_records.NONE_32))
    return NameLookup.of_enum(names).of(np.where(unset, 0, values)).set(unset, None)


PARTS = (
    chunked_part(decode_hccl_ops, [OP_FAMILY], HCCL_OPS),
    chunked_part(decode_hccl_tasks, [TASK_FAMILY], HCCL_TASKS, HCCL_DETAILS),
)
