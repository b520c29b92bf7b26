"""Tensor lists. Text is made once for each distinct list, which a 64-bit signature stands for."""

import numpy as np

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import places
from stages.decode.parts import chunked_part
from stages.decode.records import Chunk, Family
from stages.formats import cann_records
from stages.formats.tensor_lists import signed
from stages.model.tables.raw import TENSOR_RECORDS, TENSOR_WORDS

FAMILY = Family("additional.tensor_info", cann_records.TENSOR_INFO)


def decode_tensors(chunk: Chunk, options: Options, context: Context) -> Tables:
    batch = chunk.read(context)
    counts = batch.records["count"].astype(np.int64)
    batch.skip_bad_counts(counts > cann_records.TENSORS_PER_RECORD)
    rows = np.flatnonzero(batch.good)
    counts = counts[rows]
    slots = batch.records["tensors"].reshape(-1, cann_records.TENSOR_WORDS)
    used = np.repeat(rows * cann_records.TENSORS_PER_RECORD, counts) + places(counts)
    signatures, words = signed(slots.take(used, axis=0), counts)
    records = batch.columns("thread", "tick", "name") | {"signature": signatures}
    return {TENSOR_RECORDS: batch.table(TENSOR_RECORDS, records), TENSOR_WORDS: words}


PARTS = (chunked_part(decode_tensors, [FAMILY], TENSOR_RECORDS, TENSOR_WORDS),)
