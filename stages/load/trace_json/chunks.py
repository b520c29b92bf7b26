"""Cuts the event array of a trace into chunks of whole events."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from stages.load.trace_json.source import text_blocks
from stages.load.trace_json.structure import Brackets, find_brackets
from stages.sources.small_json import Json, parse_object

MAX_DEPTH = 128
"""Of arrays and objects within an event or the header. Real traces have 5."""

MAX_EVENT_BYTES = 16 << 20
MAX_HEADER_BYTES = 64 << 20

_EVENT_ARRAY = re.compile(rb'"traceEvents"\s*:\s*\[')
_NEXT_EVENT = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat)")')


class TraceFile:
    """A bare array of events, or an object that has them as `traceEvents`. It is read once."""

    def __init__(self, path: Path, problems: Problems) -> None:
        self.path, self._problems = path, problems
        self._blocks = text_blocks(path, problems)
        self._head, self._pending = self._up_to_events()
        self._tail: bytes | None = None

    @property
    def is_bare_array(self) -> bool:
        return self._head is None

    def chunks(self) -> Iterator[tuple[memoryview, Brackets]]:
        """Texts that end with an event, and their brackets."""
        text, self._pending = self._pending, b""
        while True:
            brackets = find_brackets(text)
            beyond = brackets.at[brackets.depth < 0]
            array_end = int(beyond[0]) if beyond.size else None
            if array_end is not None:
                brackets = brackets.before(array_end)
            self._check_depth(brackets)
            ends = brackets.at[brackets.depth == 0]
            used = int(ends[-1]) + 1 if ends.size else 0
            if used:
                yield memoryview(text)[:used], brackets.before(used)
            if array_end is not None:
                self.lose_events(bool(text[used:array_end].strip(b" \t\r\n,")))
                self._tail = self._rest(text[array_end + 1 :])
                return
            text = text[used:]
            block = next(self._blocks, None) if len(text) <= MAX_EVENT_BYTES else None
            if block is not None:
                text += block
            elif found := _NEXT_EVENT.search(text):
                # An event that never closes has a stray quote or bracket. Others follow it.
                self.lose_events(1)
                text = text[found.end() :]
            elif len(text) > MAX_EVENT_BYTES:
                raise self._refusal(f"has an event of more than {MAX_EVENT_BYTES >> 20} MiB")
            else:
                detail = (
                    "The file ends inside its list of events, and those before the cut were read. "
                    "Copy it again, or let the profiler finish writing."
                )
                self._problems.damage(self.path, "trace_cut_off", 1, detail)
                return

    def header(self) -> Json:
        """The keys beside the events. Those that follow them are known after the last chunk."""
        if self._head is None:
            self.lose_events(bool(self._tail and self._tail.strip(b" \t\r\n\0")))
            return {}
        found: Json = {}
        tail = (self._tail or b"}").rstrip(b"\0")
        for text in (self._head + b"[]}", b'{"traceEvents":[]' + tail):
            self._check_depth(find_brackets(text))
            try:
                found |= parse_object(text)
            except ValueError as error:
                detail = f"The keys beside the events are left out ({error}). Copy the file again."
                self._problems.damage(self.path, "unreadable_header", 1, detail)
        return found

    def lose_events(self, count: int) -> None:
        detail = "Events, or stretches of them, that are not valid JSON. The rest were read."
        self._problems.damage(self.path, "malformed_events", count, detail)

    def _up_to_events(self) -> tuple[bytes | None, bytes]:
        """The text before the event array, if that is in an object, and what was read of it."""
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

    def _check_depth(self, brackets: Brackets) -> None:
        if np.max(brackets.depth, initial=0) > MAX_DEPTH:
            raise self._refusal(f"is nested more than {MAX_DEPTH} levels deep")

    def _refusal(self, cause: str) -> ProfileError:
        return ProfileError(
            f"{self.path}: {cause}, which is past the limit for a trace. No profiler writes that: "
            "export it again."
        )
