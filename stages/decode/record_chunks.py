"""Splits a data file into chunks of whole records, and reads a chunk as numpy arrays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from pydantic import ByteSize, Field

from pipeline.context import Context
from pipeline.problems import Problems, Severity
from pipeline.stage import Options
from pipeline.table import Table
from stages.algorithms.arrays import Array, Flags, frame_of
from stages.decode.clock_checks import checked_metadata
from stages.decode.read_fields import part_of, read_fields
from stages.decode.record_boundaries import FilePiece, Framing, whole_records
from stages.decode.slices import SlicedFile, files_of_kind
from stages.formats.cann_records import HOST_MAGIC, Layout
from stages.model.clocks import Clock

Columns = dict[str, Array | pl.Series]


class DecodeOptions(Options):
    chunk_size: ByteSize = Field(
        ByteSize(16 << 20),
        gt=0,
        description="Bytes of records that one task decodes. It never changes a result.",
    )


@dataclass(frozen=True)
class RecordFamily:
    """A kind of record: its files' name, its layout, and the magic number that each one holds."""

    kind: str
    layout: Layout
    magic: int | None = HOST_MAGIC
    magic_field: str = "magic"
    in_time_order: bool = True
    """False for records that the host holds back until a graph is first used."""
    timed: bool = True
    """False for a host's records whose time means nothing."""
    scheduler: str | None = None
    """Set if only chips with this scheduler write the layout."""

    def chunks(
        self, options: DecodeOptions, context: Context, device: int | None = None
    ) -> list["Chunk"]:
        """The chunks of all its files, or of those of one `device`."""
        if self.scheduler not in (None, context.once(checked_metadata).chip.scheduler):
            return []
        assert self.layout.fields is not None
        size = self.layout.itemsize
        magic_at = self.layout.fields[self.magic_field][1] if self.magic else 0
        framing = Framing(size, self.magic, magic_at)
        step = max(options.chunk_size // size, 1) * size
        chunks = []
        for file in files_of_kind(context, self.kind):
            if device not in (None, file.device):
                continue
            whole = whole_records(file, framing, context.problems)
            for at in range(0, sum(piece.size for piece in whole), step):
                chunks.append(Chunk(self, file, part_of(whole, at, at + step), whole, at))
        return chunks


@dataclass(frozen=True)
class Chunk:
    """A whole number of records, which may lie in several slices."""

    family: RecordFamily
    file: SlicedFile
    pieces: Sequence[FilePiece]
    whole: Sequence[FilePiece]
    """All whole records of the file. The chunk begins `offset` bytes into them."""
    offset: int

    @property
    def device(self) -> int:
        assert self.file.device is not None
        return self.file.device

    def read(self, context: Context, unused: Collection[str] = ()) -> "ChunkRecords":
        """The records. Those with a wrong magic number or an impossible time are counted out."""
        fields = read_fields(self.pieces, self.family.layout, unused)
        size = sum(piece.size for piece in self.pieces) // self.family.layout.itemsize
        records = ChunkRecords(self, fields, np.ones(size, bool), context.problems)
        if self.family.magic is not None:
            wrong = fields[self.family.magic_field] != self.family.magic
            records.skip(wrong, "damage", "bad_magic", "records with a wrong magic number.")
        if self.file.device is None and self.family.timed:
            records.skip_untimed(context.once(checked_metadata).host_clock)
        return records

    def value_at(self, field: str, row: int) -> int | None:
        """A field of record `row`, counted from the chunk's first. None if the file has none."""
        layout = self.family.layout
        start = self.offset + row * layout.itemsize
        pieces = part_of(self.whole, start, start + layout.itemsize)
        return int(read_fields(pieces, layout)[field][0]) if pieces else None


@dataclass
class ChunkRecords:
    """A chunk's records: an array for each field, and a flag for each record that is still good."""

    chunk: Chunk
    fields: Mapping[str, Array]
    good: Flags
    problems: Problems

    def skip(self, rows: Flags, severity: Severity, kind: str, what: str) -> None:
        """Leave out the flagged records, and report them under the slice that they lie in."""
        if not rows.any():
            return
        rows = rows & self.good
        self.good &= ~rows
        ends = np.cumsum([piece.size for piece in self.chunk.pieces])
        offsets = np.flatnonzero(rows) * self.chunk.family.layout.itemsize
        pieces = np.searchsorted(ends, offsets, "right")
        report = self.problems.damage if severity == "damage" else self.problems.note
        for piece, count in zip(self.chunk.pieces, np.bincount(pieces), strict=False):
            report(piece.path, kind, count, f"skipped: {what}")

    def skip_unknown(self, rows: Flags) -> None:
        self.skip(rows, "note", "unknown_records", "unknown kinds.")

    def skip_bad_counts(self, rows: Flags) -> None:
        self.skip(rows, "damage", "bad_count", "impossible counts.")

    def skip_untimed(self, clock: Clock) -> None:
        self.skip(self.fields["tick"] == 0, "note", "no_time", "records with no time.")
        self.skip_outside_capture("tick", clock)

    def skip_outside_capture(self, field: str, clock: Clock, among: Flags | bool = True) -> None:
        """Skip records timed after the capture, and lone records timed before it.

        Several early records in a row are sound: a graph may have been loaded before the capture.
        """
        ticks = self.fields[field]
        extremes = np.array([ticks.min(), ticks.max()])
        if extremes[0] >= clock.first_tick and clock.plausible(extremes).all():
            return
        wrong = ~clock.plausible(ticks)
        if not self.chunk.file.static and self.chunk.family.in_time_order:
            # The host reports what it kept from before the capture first, even a single record.
            at_front = self.chunk.file.device is None
            before, after = (self.chunk.value_at(field, row) for row in (-1, len(ticks)))
            early = np.concatenate(
                [
                    [at_front if before is None else before < clock.first_tick],
                    ticks < clock.first_tick,
                    [after is not None and after < clock.first_tick],
                ]
            )
            wrong |= early[1:-1] & ~early[:-2] & ~early[2:]
        self.skip_impossible(~(wrong & among))

    def skip_impossible(self, plausible: Flags) -> None:
        self.skip(~plausible, "damage", "bad_time", "records whose time cannot be right.")

    def columns(self, *names: str, where: Flags | None = None) -> dict[str, Array]:
        """Fields of the good records."""
        keep = self.good if where is None else self.good & where
        if keep.all():
            return {name: self.fields[name] for name in names}
        rows = np.flatnonzero(keep)
        return {name: self.fields[name][rows] for name in names}

    def table(
        self, table: Table, columns: Mapping[str, Array | pl.Series], **constants: object
    ) -> pl.DataFrame:
        """`columns` as rows of `table`. A device's records get its number."""
        if self.chunk.file.device is not None:
            constants["device"] = self.chunk.file.device
        return frame_of(table, columns, **constants)
