"""Makes a string column from ranges of one text, without copying the text."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Flags, Ints
from stages.formats.arrow_columns import from_arrow
from stages.formats.trace_json.punctuation import Bytes

PADDING = b" " * 64
"""Put around a text, so that a read of a fixed width near either end stays within it."""

# Arrow's view of a string has its length in 4 bytes, and then up to 12 bytes of it, padded with
# zeros. That of a longer string has its first 4 bytes, the number of a buffer and an offset.
_INLINE_BYTES = 12
_KEPT_BYTES = [min(length, _INLINE_BYTES) for length in range(_INLINE_BYTES + 1)] + [4]
_MASKS = np.array([bytes(4) + b"\xff" * kept for kept in _KEPT_BYTES], "S16").view("V16")


def texts_at(text: bytes, starts: Ints, lengths: Ints, is_known: Flags | None = None) -> pl.Series:
    """One string per range, null unless `is_known`. Ranges are whole UTF-8 from offset 4 on."""
    return _viewed("string_view", text, starts, lengths, is_known)


def bytes_at(data: Bytes, starts: Ints, lengths: Ints) -> pl.Series:
    """As `texts_at`, for any bytes."""
    return _viewed("binary_view", data.data, starts, lengths, None)


def _viewed(
    arrow_type: str, text: bytes | memoryview, starts: Ints, lengths: Ints, is_known: Flags | None
) -> pl.Series:
    import pyarrow as pa

    validity = None
    if is_known is not None and not is_known.all():
        validity = pa.py_buffer(np.packbits(is_known, bitorder="little"))
        lengths = lengths * is_known
    views = np.ndarray((len(text) - 15,), "V16", text, strides=(1,))[starts - 4].view("<u4")
    views &= _MASKS.take(lengths, mode="clip").view("<u4")
    views[0::4] = lengths
    if (is_long := lengths > _INLINE_BYTES).any():
        np.copyto(views[3::4], starts, "unsafe", is_long)
    buffers = [validity, pa.py_buffer(views), pa.py_buffer(text)]
    return from_arrow(pa.Array.from_buffers(pa.type_for_alias(arrow_type), len(starts), buffers))
