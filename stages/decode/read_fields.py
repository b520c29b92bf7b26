"""Reads records from files into one array for each field."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from pipeline.errors import ProfileError
from stages.algorithms.arrays import Array
from stages.decode.record_boundaries import FilePiece
from stages.formats.cann_records import Layout

_BLOCK_BYTES = 512 << 10
"""Each field takes a pass over the records, which is faster while they are in the cache."""


def read_fields(
    pieces: Sequence[FilePiece], layout: Layout, unused: Collection[str] = ()
) -> dict[str, Array]:
    """An array for each field that is not `unused`. Joined, `pieces` must be whole records."""
    size = sum(piece.size for piece in pieces) // layout.itemsize
    fields = {
        name: _column(size, layout[name]) for name in layout.names or () if name not in unused
    }
    block = np.empty(min(size, _BLOCK_BYTES // layout.itemsize), layout)
    at = 0
    for count in _refilled(block.view(np.uint8), pieces):
        records = block[: count // layout.itemsize]
        for name, values in fields.items():
            values[at : at + len(records)] = records[name]
        at += len(records)
    return fields


def _column(size: int, field: "np.dtype[Any]") -> Array:
    """An empty array for a field. If the field is a list, each of its entries is contiguous."""
    return np.empty((size, *field.shape), field.base, order="F" if field.ndim == 1 else "C")


def _refilled(buffer: Array, pieces: Sequence[FilePiece]) -> Iterator[int]:
    """Fills `buffer` again and again with the next bytes, and yields how many it holds."""
    # Read, not mapped: a map counts as our memory, and kills us if the file shrinks.
    filled = 0
    for piece in pieces:
        with piece.path.open("rb", buffering=0) as file:
            file.seek(piece.offset)
            left = piece.size
            while left:
                count = file.readinto(buffer[filled : filled + left].data)
                if not count:
                    raise ProfileError(
                        f"{piece.path}: shrank while it was read. Run again once it is complete."
                    )
                filled, left = filled + count, left - count
                if filled == len(buffer):
                    yield filled
                    filled = 0
    if filled:
        yield filled


def part_of(pieces: Sequence[FilePiece], start: int, stop: int) -> list[FilePiece]:
    """The pieces that hold bytes `start` to `stop` of the joined `pieces`, as far as they exist."""
    part = []
    for piece in pieces:
        first, last = max(start, 0), min(stop, piece.size)
        if first < last:
            part.append(FilePiece(piece.path, piece.offset + first, last - first))
        start, stop = start - piece.size, stop - piece.size
    return part
