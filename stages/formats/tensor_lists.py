"""An op's list of tensors as text: its shapes, data types and formats.

Most ops repeat a list that another has. So each list gets a 64-bit hash, its signature, and the
text is made once for each distinct signature.
"""

from functools import cache

import numpy as np
import polars as pl

from stages.algorithms.arrays import Array, frame_of, places
from stages.algorithms.name_lookup import NameLookup
from stages.algorithms.text_columns import run_slot
from stages.formats import cann_records
from stages.model.cann_enums import DATA_TYPES, FORMATS
from stages.model.tables.raw import TENSOR_COLUMNS, TENSOR_WORDS

_SIDES = {"input": 0, "output": 1}
_FEW_PARTS = 1 << 12
"""Up to here, the texts are kept for the next rank, which mostly has the same tensors."""


@cache
def _multipliers() -> Array:
    """An odd, random-looking factor for each word of a tensor, with which the words are hashed."""
    steps = np.cumprod(np.full(cann_records.TENSOR_WORDS, 6364136223846793005, np.uint64))
    mixed: Array = (steps ^ steps >> np.uint64(29)) * steps | np.uint64(1)
    return mixed


def combine_signatures(signatures: Array, counts: Array) -> Array:
    """One signature for each run of `counts` signatures. It depends on their order."""
    mixed = signatures + (places(counts) + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed ^= mixed >> np.uint64(31)
        mixed *= np.uint64(factor)
    sums = np.append(np.uint64(0), np.cumsum(mixed))
    ends = np.cumsum(counts, dtype=np.int64)
    differences: Array = sums[ends] - sums[ends - counts]
    return differences


def tensor_signatures(words: Array, counts: Array) -> tuple[Array, pl.DataFrame]:
    """The signature of each list, and the rows of `tensor_words` for the distinct lists.

    `words` has a row for each tensor, and list i has the next `counts[i]` of them.
    """
    signatures = combine_signatures(np.einsum("ij,j->i", words, _multipliers()), counts)
    first = pl.Series(signatures).is_first_distinct().to_numpy()
    distinct = {
        "signature": np.repeat(signatures[first], counts[first]),
        "place": places(counts[first]),
        "words": words[np.repeat(first, counts)],
    }
    return signatures, frame_of(TENSOR_WORDS, distinct)


def tensor_texts(parts: pl.DataFrame, words: pl.DataFrame) -> pl.DataFrame:
    """The six tensor columns for each `list` of `parts`, whose rows are its signatures in order.

    The result is sorted by `list`.
    """
    if parts.height > _FEW_PARTS:
        return _texts(parts, words)
    # A signature stands for its words, so those need not be in the key.
    slot = run_slot(__name__, *(column.to_numpy().tobytes() for column in parts))
    if not slot:
        slot[:] = [_texts(parts, words)]
    texts: pl.DataFrame = slot[0]
    return texts


def _texts(parts: pl.DataFrame, words: pl.DataFrame) -> pl.DataFrame:
    words = words.unique(["signature", "place"])
    values = words["words"].to_numpy().reshape(-1, cann_records.TENSOR_WORDS)
    formats, sizes = values[:, 1], values[:, 3:].astype(np.int32)
    # A shape ends at its first 0.
    sizes = sizes * np.cumprod(sizes != 0, axis=1, dtype=np.int32)
    axes = [pl.lit(pl.Series(axis)).replace(0, None).cast(pl.String) for axis in sizes.T]
    base = pl.lit(NameLookup.of_enum(FORMATS).of(formats & 0xFF)).cast(pl.String)
    sub = pl.lit(pl.Series(formats >> 8 & 0xFFFF)).replace(0, None).cast(pl.String)
    tensors = words.with_columns(
        side=values[:, 0],
        shapes=pl.concat_str(axes, separator=",", ignore_nulls=True),
        dtypes=NameLookup.of_enum(DATA_TYPES).of(values[:, 2]).cast(pl.String),
        formats=pl.when(pl.lit(pl.Series(formats == cann_records.NONE_32)))
        .then(pl.lit("UNDEFINED"))
        .otherwise(pl.concat_str(base, sub, separator=":", ignore_nulls=True)),
    )
    texts = (
        pl.when((on_side := pl.col("side") == _SIDES[name.partition("_")[0]]).any())
        .then(pl.col(name.partition("_")[2]).filter(on_side).str.join(";"))
        .alias(name)
        for name in TENSOR_COLUMNS
    )
    listed = parts.with_row_index().join(tensors, on="signature").sort("index", "place")
    return listed.group_by("list").agg(texts).cast(pl.Schema(TENSOR_COLUMNS)).sort("list")
