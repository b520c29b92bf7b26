"""`tensor_info` records: the inputs and outputs of an op, up to five in a record."""

import numpy as np

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import places
from stages.decode.record_chunks import Chunk, RecordFamily
from stages.decode.stage_parts import chunked_part
from stages.formats import cann_records
from stages.formats.tensor_lists import tensor_signatures
from stages.model.tables.raw import TENSOR_RECORDS, TENSOR_WORDS

FAMILY = RecordFamily("additional.tensor_info", cann_records.TENSOR_INFO)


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


PARTS = (chunked_part(decode_tensors, [FAMILY], TENSOR_RECORDS, TENSOR_WORDS),)
