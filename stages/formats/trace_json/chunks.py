"""Cuts the event array of a trace into chunks of whole, valid events."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from stages.formats.json_values import Json, parse_object
from stages.formats.text_blocks import text_blocks
from stages.formats.trace_json.event_columns import Chunk
from stages.formats.trace_json.punctuation import Marks, find_marks
from stages.formats.trace_json.repair import EVENT_START, EventRepair, with_nulls

MAX_DEPTH = 100
"""The deepest nesting of arrays and objects in an event or the header. Real traces have 5."""

MAX_EVENT_BYTES = 16 << 20
MAX_HEADER_BYTES = 64 << 20

_EVENT_ARRAY = re.compile(rb'"traceEvents"\s*:\s*\[')
_FIRST_EVENT = re.compile(rb"\s*,?[ \t\r\n]*")
_LAST_EVENT = re.compile(rb'.*\}(?=\s*,\s*\{\s*")', re.DOTALL)


class TraceFile:
    """A bare array of events, or an object that has them as `traceEvents`. It is read once."""

    def __init__(self, path: Path, problems: Problems, chunk_bytes: int | None = None) -> None:
        self.path, self._problems = path, problems
        self.repair = EventRepair(path, problems)
        self._blocks = _in_pieces(text_blocks(path, problems), chunk_bytes)
        self._head, self._pending = self._up_to_events()
        self._tail: bytes | None = None

    def chunks(self) -> Iterator[Chunk]:
        """The file's valid events, about one block at a time."""
        text, self._pending = self._pending, b""
        while True:
            valid, used = _valid_start(text)
            if valid:
                yield valid
            text = text[used:]
            if valid and (block := next(self._blocks, None)) is not None:
                text += block
                continue
            # The list of events ends here, or is damaged.
            marks = self._marks(text)
            beyond = marks.at[marks.depth < 0]
            if beyond.size:
                yield self._valid_events(text, marks, int(beyond[0]))
                self._tail = self._rest(text[beyond[0] + 1 :])
                return
            closed = marks.at[(marks.depth == 0) & (marks.change < 0)]
            used = int(closed[-1]) + 1 if closed.size else 0
            block = next(self._blocks, None) if len(text) - used <= MAX_EVENT_BYTES else None
            if block is None:
                # An event that never closes has a stray quote or bracket, if others follow it.
                starts = [found.start() for found in EVENT_START.finditer(text, used)]
                used = starts[-1] if len(starts) > 1 else used
            if used:
                yield self._valid_events(text, marks, used)
            elif block is None:
                # A file that is still being copied may end in zeros.
                self._end_early(len(text.rstrip(b"\0")))
                return
            text = text[used:] + (block or b"")

    def _valid_events(self, text: bytes, marks: Marks, end: int) -> Chunk:
        closed = marks.at[(marks.depth == 0) & (marks.change < 0) & (marks.at < end)]
        return Chunk.of_compact(self.repair.valid_events(text, [*(closed + 1).tolist(), end]))

    def _end_early(self, open_bytes: int) -> None:
        if open_bytes > MAX_EVENT_BYTES:
            raise self._refusal(f"has an event of more than {MAX_EVENT_BYTES >> 20} MiB")
        detail = (
            "The file ends inside its list of events, and those before the cut were read. "
            "Copy it again, or let the profiler finish writing."
        )
        self._problems.damage(self.path, "trace_cut_off", 1, detail)

    def header(self) -> Json:
        """The keys beside the events. Those that follow them are known after the last chunk."""
        if self._head is None:
            self.repair.count_malformed(bool(self._tail and self._tail.strip(b" \t\r\n\0")))
            return {}
        found: Json = {}
        tail = (self._tail or b"}").rstrip(b"\0")
        for text in (self._head + b"[]}", b'{"traceEvents":[]' + tail):
            self._marks(text)
            mended, empty_values = with_nulls(text)
            try:
                found |= parse_object(mended)
                self.repair.note_empty_values(empty_values)
            except ValueError as error:
                detail = f"The keys beside the events are left out ({error}). Copy the file again."
                self._problems.damage(self.path, "unreadable_header", 1, detail)
        return found

    def _up_to_events(self) -> tuple[bytes | None, bytes]:
        """The text before the event array (None for a bare array), and what was read after `[`."""
        text = b""
        for block in self._blocks:
            text += block
            start = text.lstrip()
            if start.startswith(b"["):
                return None, start[1:]
            if start and not start.startswith(b"{"):
                break
            if found := _EVENT_ARRAY.search(text):
                return text[: found.end() - 1], text[found.end() :]
            if len(text) > MAX_HEADER_BYTES:
                raise self._refusal(f"has no events in its first {MAX_HEADER_BYTES >> 20} MiB")
        cause = "has no list of events" if text.strip() else "is empty"
        raise ProfileError(
            f"{self.path}: {cause}. A trace is a JSON array, or an object with `traceEvents`. "
            "Export or copy it again."
        )

    def _rest(self, text: bytes) -> bytes:
        for block in self._blocks:
            text += block
            if len(text) > MAX_HEADER_BYTES:
                raise self._refusal(f"goes on for {MAX_HEADER_BYTES >> 20} MiB after its events")
        return text

    def _marks(self, text: bytes) -> Marks:
        marks = find_marks(np.frombuffer(text, np.uint8))
        self.check_depth(int(marks.depth.max(initial=0)))
        return marks

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._refusal(f"is nested more than {MAX_DEPTH} levels deep")

    def _refusal(self, cause: str) -> ProfileError:
        return ProfileError(
            f"{self.path}: {cause}, which is past the limit for a trace. No profiler writes that: "
            "export it again."
        )


def _in_pieces(blocks: Iterator[bytes], size_bytes: int | None) -> Iterator[bytes]:
    for block in blocks:
        step = size_bytes or len(block) + 1
        yield from (block[at : at + step] for at in range(0, len(block), step))


def _valid_start(text: bytes) -> tuple[Chunk | None, int]:
    """The events up to the last `}, {"`, and how many bytes of `text` they take.

    The chunk is None if they are not valid JSON, as when that pattern lay inside a string or event.
    """
    first, last = _FIRST_EVENT.match(text), _LAST_EVENT.match(text)
    if first and last and (valid := Chunk.if_valid(memoryview(text)[first.end() : last.end()])):
        return valid, last.end()
    return None, 0
