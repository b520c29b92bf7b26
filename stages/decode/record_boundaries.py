"""Finds the whole records in a data file, whose slices may be cut anywhere or be missing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.problems import Problems
from stages.algorithms.arrays import Array, Flags
from stages.decode.slices import Slice, SlicedFile

_PROBE = 4
"""How many records in a row are looked at, to tell a bad record from shifted bytes."""


class FilePiece(NamedTuple):
    path: Path
    offset: int
    size: int


@dataclass(frozen=True)
class Framing:
    """How to recognise records in bytes: their size, and where their magic number is."""

    size: int
    magic: int | None
    """A 16-bit number that every record has."""
    magic_at: int = 0

    def marked(self, data: Array, start: int, most: int | None = None) -> Flags:
        """Which of the records from `start` on have the magic number."""
        stop = len(data) if most is None else start + most * self.size
        high = data[start + self.magic_at + 1 : stop : self.size]
        if self.magic is None:
            return np.ones(len(high), bool)
        low = data[start + self.magic_at : stop : self.size][: len(high)]
        marks: Flags = (low == self.magic & 0xFF) & (high == self.magic >> 8)
        return marks

    def fits(self, data: Array, start: int) -> bool:
        marks = self.marked(data, start, _PROBE)
        return bool(marks.any()) or not len(marks)

    def search(self, data: Array, start: int) -> int | None:
        """The first place from `start` on where several records in a row begin."""
        assert self.magic is not None
        tail = data[start + self.magic_at :]
        marks = (tail[:-1] == self.magic & 0xFF) & (tail[1:] == self.magic >> 8)
        found = marks.copy()
        for step in range(self.size, _PROBE * self.size, self.size):
            found[: max(len(marks) - step, 0)] &= marks[step:]
        return start + int(found.argmax()) if found.any() else None


def whole_records(file: SlicedFile, framing: Framing, problems: Problems) -> list[FilePiece]:
    """Byte ranges of the slices that, joined, are whole records. What is left out is reported."""
    slices = file.slices
    joined = [a.number + 1 == b.number and not a.is_cut for a, b in pairwise(slices)]
    total = sum(one.size for one in slices)
    intact = all(one.true_size in (None, one.size) for one in slices)
    if intact and all(joined) and not file.aged and total % framing.size == 0:
        return [FilePiece(one.path, 0, one.size) for one in slices if one.size]

    pieces: list[FilePiece] = []
    # When the collector deletes old slices, it cuts a record: the spare bytes are at the front.
    odd_front = sum(one.true_size or one.size for one in slices) % framing.size
    expected = [odd_front, 0] if file.aged else [0, odd_front]
    for one, continues in zip(slices, [False, *joined], strict=True):
        if not one.size:
            continue
        lead = expected[0]
        data = np.fromfile(one.path, np.uint8, one.size)  # it may have grown since it was listed
        for start, stop in _stretches(data, expected, framing):
            lead = start % framing.size
            if continues and start == expected[0]:
                start = 0
            else:
                _drop_unfinished(pieces, framing.size)
            pieces.append(FilePiece(one.path, start, max(stop - start, 0)))
            continues = False
        written = one.true_size if one.is_cut and one.true_size else one.size
        expected = [(lead - written) % framing.size, 0]
    _drop_unfinished(pieces, framing.size)
    _report(file, pieces, problems)
    return [piece for piece in pieces if piece.size]


def _stretches(data: Array, expected: Sequence[int], framing: Framing) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each part of a slice in which no byte is missing.

    `expected` are the offsets at which the first record may start, the likeliest first.
    """
    start = next((one for one in expected if framing.fits(data, one)), None)
    if start is None:
        start = framing.search(data, 0)
    if start is None:  # all of it is bad: keep the alignment, and let its records be counted
        yield expected[0], len(data)
        return
    while True:
        last = start + max(len(data) - start - 4, 0) // framing.size * framing.size
        if framing.marked(data, last).all():
            break
        good = np.flatnonzero(framing.marked(data, start))
        if not len(good):
            break
        last_good = start + int(good[-1]) * framing.size
        resumed = framing.search(data, last_good + 2)
        if resumed is None:
            break
        # Bytes are missing in mid-file. If they are missing from the last good record, it goes.
        yield start, last_good + framing.size * (resumed >= last_good + framing.size)
        start = resumed
    yield start, len(data)


def _drop_unfinished(pieces: list[FilePiece], size: int) -> None:
    excess = sum(piece.size for piece in pieces) % size
    while excess:
        last = pieces.pop()
        if last.size > excess:
            pieces.append(last._replace(size=last.size - excess))
        excess = max(excess - last.size, 0)


def _report(file: SlicedFile, pieces: Sequence[FilePiece], problems: Problems) -> None:
    lost = {one.path: one.size for one in file.slices}
    for piece in pieces:
        lost[piece.path] -= piece.size
    first: Slice = file.slices[0]
    if pieces and pieces[0].path == first.path and (file.aged or first.true_size == first.size):
        front = min(pieces[0].offset, first.size)
        lost[first.path] -= front
        problems.note(first.path, "cut_at_start", front, "bytes of a record from before it began.")
    for path, size in lost.items():
        problems.damage(path, "partial_records", size, "bytes of incomplete records were skipped.")
