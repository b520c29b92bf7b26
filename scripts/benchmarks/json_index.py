"""The trace reader's own JSON index, against msgspec, polars and pyarrow on the same blocks.

Each library takes the index's place under the real reader, which selects the same events and
converts the same members, with a thread for each block as the reader has. The libraries are told
beforehand which types each member has in this trace, which a real reader cannot know. Only
"msgspec, any type" takes every trace that the index takes.
"""

import argparse
import io
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.json

from pipeline.problems import Problems
from pipeline.table import TEXT
from scripts.benchmarks._trace_files import write_trace
from scripts.benchmarks.measure import report, scratch_folder
from stages.algorithms.arrays import Flags, Ints
from stages.formats.text_blocks import BLOCK_BYTES, text_blocks
from stages.formats.trace_json.event_columns import Chunk, Fields
from stages.formats.trace_json.events import Events, EventSelector, Frames
from stages.formats.trace_json.member_index import ARGS, OWN
from stages.load.kineto.kineto_events import select_kineto_events
from stages.load.text.timeline_events import select_ascend_events

_SELECTORS: dict[str, EventSelector] = {
    "ascend": select_ascend_events,
    "kineto": select_kineto_events,
}
_ONE_PER_LINE = bytes.maketrans(b"\n\0", b" \n")

Types = dict[int, dict[str, Any]]
"""By depth and key: `int`, `float` or `str`, or `msgspec.Raw` for lists and mixed types."""


class _Parsed:
    """What a library made of a block, with the methods of `Chunk`."""

    def __init__(self, events: int, column: Callable[[str, int, Ints], pl.Series]) -> None:
        """`column` takes a key, its depth and the numbers of some events, and gives the values."""
        self.events, self._column = events, column

    def has(self, key: str, depth: int, events: Ints) -> Flags:
        return self._column(key, depth, events).is_not_null().to_numpy()

    def read(self, fields: Fields, depth: int, events: Ints) -> list[pl.Series]:
        columns = []
        for name, (key, dtype) in fields.items():
            values = self._column(key, depth, events)
            if dtype == TEXT:
                values = values.cast(pl.String)
            # The reader goes on to make numbers of what it asks for as String. Those stay numbers.
            is_ready = dtype == pl.String and values.dtype.is_numeric()
            columns.append((values if is_ready else values.cast(dtype, strict=False)).rename(name))
        return columns


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench json_index", description=__doc__)
    parser.add_argument("shape", choices=_SELECTORS)
    parser.add_argument("trace", type=Path, nargs="?", help="default: a synthetic one")
    parser.add_argument("--megabytes", type=int, default=64, help="its events are repeated to this")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(arguments)
    with scratch_folder() as scratch:
        if (path := options.trace) is None:
            write_trace(path := scratch / "trace.json", options.shape, BLOCK_BYTES)
        blocks = _blocks(b"".join(text_blocks(path, Problems())), options.megabytes * 10**6)
    report(f"{options.shape} trace", f"{sum(map(len, blocks)) / 1e6:.0f} MB")
    _compare(blocks, _SELECTORS[options.shape], options.repeats)


def _blocks(text: bytes, size_bytes: int) -> list[bytes]:
    """Arrays of the trace's events as it spells them, each of about the reader's block size."""
    if text.lstrip().startswith(b"{"):
        text = bytes(msgspec.json.decode(text, type=dict[str, msgspec.Raw])["traceEvents"])
    events = msgspec.json.decode(text, type=list[msgspec.Raw])
    in_block, repeated = len(events) * BLOCK_BYTES // len(text), cycle(events)
    count = max(round(size_bytes / BLOCK_BYTES), 1)
    return [b"[" + b", ".join(islice(repeated, in_block)) + b"]" for _ in range(count)]


def _compare(blocks: list[bytes], selector: EventSelector, repeats: int) -> None:
    types = _member_types(blocks, selector)
    own, args = (
        {key: pl.String if kind is msgspec.Raw else kind for key, kind in types[depth].items()}
        for depth in (OWN, ARGS)
    )
    schema = pl.Schema({**own, "args": pl.Struct(args)})
    arrow = pl.DataFrame(schema=schema).to_arrow(compat_level=pl.CompatLevel.oldest()).schema
    options = pyarrow.json.ParseOptions(arrow, unexpected_field_behavior="ignore")
    ways: dict[str, Callable[[bytes], Any]] = {
        "the index": _indexed,
        "msgspec, types known": _struct_parser(types),
        "msgspec, any type": _struct_parser(
            {depth: dict.fromkeys(keys, msgspec.Raw) for depth, keys in types.items()}
        ),
        "polars.read_json": lambda text: _of_frame(pl.read_json(text, schema=schema)),
        "polars.read_ndjson": lambda text: _of_frame(pl.read_ndjson(_lines(text), schema=schema)),
        "pyarrow.json": lambda text: _of_frame(
            pl.DataFrame(pyarrow.json.read_json(io.BytesIO(_lines(text)), parse_options=options))
        ),
    }
    seconds: dict[str, list[tuple[float, float]]] = defaultdict(list)
    starts: dict[str, list[pl.Series]] = {}
    for _ in range(repeats):
        for name, parse in list(ways.items()):
            wall, cpu = time.perf_counter(), time.process_time()
            try:
                found = _read(blocks, parse, selector)
            except (pl.exceptions.PolarsError, pa.ArrowInvalid) as error:
                report(f"  {name}", f"cannot read it: {error!s:.90}")
                del ways[name]
                continue
            seconds[name].append((time.perf_counter() - wall, time.process_time() - cpu))
            starts[name] = [f["start_ns"] for one in found for f in one.values() if "start_ns" in f]
    medians = {
        name: [*map(statistics.median, zip(*runs, strict=True))] for name, runs in seconds.items()
    }
    our_wall, our_cpu = medians["the index"]
    for name, (wall, cpu) in medians.items():
        is_same = all(map(pl.Series.equals, starts[name], starts["the index"]))
        times = f"{wall:.2f} s ({wall / our_wall:.2f}), {cpu:.2f} s CPU ({cpu / our_cpu:.2f})"
        report(f"  {name}", times if is_same else f"{times}, but other start times")


def _read(
    blocks: list[bytes], parse: Callable[[bytes], Any], selector: EventSelector
) -> list[Frames]:
    with ThreadPoolExecutor(min(pl.thread_pool_size(), 4)) as pool:
        return list(pool.map(lambda text: _selected(parse(text), selector), blocks))


def _indexed(block: bytes) -> Chunk:
    return Chunk.if_valid(memoryview(block)[1:-1]) or Chunk.of_compact(b"[]")


def _lines(block: bytes) -> bytes:
    """One event on each line, which two of the readers need."""
    return b"\0".join(msgspec.json.decode(block, type=list[msgspec.Raw])).translate(_ONE_PER_LINE)


def _selected(index: Chunk, selector: EventSelector) -> Frames:
    numbers = pl.int_range(index.events, eager=True).to_frame("event")
    return selector(Events(index, numbers).with_own("ph"))


def _member_types(blocks: list[bytes], selector: EventSelector) -> Types:
    """The types of the members that the reader asks for."""
    asked: set[tuple[str, int]] = set()
    seen = defaultdict(set)
    for block in blocks:
        _selected(index := _indexed(block), selector)
        asked.update(index.samples._found)
        for event in msgspec.json.decode(block):
            for depth, members in ((OWN, event), (ARGS, event.get("args") or {})):
                for key, value in members.items():
                    seen[key, depth].add(type(value))
    types: Types = {OWN: {}, ARGS: {}}
    for key, depth in sorted(asked & seen.keys()):
        kinds = seen[key, depth] - {type(None)}
        fitting = (one for one in ({int}, {int, float}, {str}) if kinds <= one)
        found = next(fitting, {msgspec.Raw})
        types[depth][key] = float if float in found else found.pop()
    return types


def _of_frame(frame: pl.DataFrame) -> _Parsed:
    frames = {OWN: frame, ARGS: frame["args"].struct.unnest()}

    def column(key: str, depth: int, events: Ints) -> pl.Series:
        found = frames[depth].get_column(key, default=None)
        return pl.Series().clear(len(events)) if found is None else found.gather(events)

    return _Parsed(len(frame), column)


def _struct_parser(types: Types) -> Callable[[bytes], _Parsed]:
    if types[OWN].get("ts") is float:  # a float would lose its nanoseconds
        types = {**types, OWN: {**types[OWN], "ts": msgspec.Raw}}
    names = {key: f"field{number}" for number, key in enumerate(types[OWN] | types[ARGS])}

    def struct(depth: int, *more: Any) -> Any:
        fields: list[Any] = [
            (names[key], *((kind, kind(b"null")) if kind is msgspec.Raw else (kind | None, None)))
            for key, kind in types[depth].items()
        ]
        keys = {name: key for key, name in names.items()}
        return msgspec.defstruct("Object", [*fields, *more], rename=keys, gc=False, frozen=True)

    arguments = struct(ARGS)
    array: Any = list
    decoder = msgspec.json.Decoder(array[struct(OWN, ("args", arguments, arguments()))])

    def parse(text: bytes) -> _Parsed:
        objects = decoder.decode(text)
        chosen: dict[tuple[int, bytes], list[Any]] = {}

        def column(key: str, depth: int, events: Ints) -> pl.Series:
            if (kind := types[depth].get(key)) is None or not len(events):
                return pl.Series().clear(len(events))
            if (which := (depth, events.tobytes())) not in chosen:
                some = [objects[number] for number in events.tolist()]
                chosen[which] = some if depth == OWN else [one.args for one in some]
            values = list(map(attrgetter(names[key]), chosen[which]))
            if kind is not msgspec.Raw:
                return pl.Series(values, dtype=kind)
            texts: pl.Series = pl.Series([b"\0".join(values).decode()]).str.split("\0")[0]
            return texts.set(texts == "null", None).str.strip_chars('"')

        return _Parsed(len(objects), column)

    return parse
