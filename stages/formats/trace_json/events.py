"""The events of a trace as frames, with a few chunks in memory at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT
from pipeline.windows import results_in_order
from stages.formats.row_storage import Storage
from stages.formats.time_units import exact_ns, scaled
from stages.formats.trace_json.chunks import TraceFile
from stages.formats.trace_json.event_columns import Chunk, Fields, unescaped
from stages.formats.trace_json.member_index import ARGS, OWN

_MAX_THREADS = 4
"""Threads that select from chunks. The one that cuts and validates them cannot feed more."""

_OWN: Fields = {
    **{key: (key, TEXT) for key in ("ph", "cat", "name")},
    **{key: (key, pl.String) for key in ("pid", "tid", "id")},
    "thread": ("tid", pl.String),
    "process": ("pid", TEXT),
    "start_ns": ("ts", pl.String),  # as a float, it would lose its nanoseconds
    "duration_ns": ("dur", pl.String),
}

OP_ARGS: Fields = {
    "sequence": ("Sequence number", pl.Int64),
    "forward_thread": ("Fwd thread id", pl.Int64),
    "input_shapes": ("Input Dims", TEXT),
    "input_dtypes": ("Input type", TEXT),
    "call_stack": ("Call stack", TEXT),
}
"""The arguments of a framework op, which torch_npu and Kineto spell alike."""

Frames = dict[str, pl.DataFrame]
Families = dict[str, Spilled]
"""The events of a whole trace that a reader keeps, by the name that it gives each family."""


@dataclass(frozen=True)
class Events:
    """Some events of a chunk. A member (a key and its value) is converted only when asked for.

    An event's own members, those outside `args`, are `ph`, `cat`, `name` and `process` (the pid) as
    text; `pid`, `tid` (also as `thread`) and a hash of `id` as numbers; `start_ns`; `duration_ns`.
    """

    chunk: Chunk
    rows: pl.DataFrame
    """One row per event: its number in the chunk (`event`), and the members converted so far."""

    def where(self, *conditions: pl.Expr | pl.Series) -> "Events":
        return Events(self.chunk, self.rows.filter(*conditions))

    def with_own(self, *names: str) -> "Events":
        fields = {name: _OWN[name] for name in names if name not in self.rows}
        if not fields:
            return self
        found = self.chunk.read(fields, OWN, self.rows["event"].to_numpy())
        return Events(self.chunk, self.rows.hstack([*map(_converted, found)]))

    def with_columns(self, **columns: pl.Expr | pl.Series) -> "Events":
        return Events(self.chunk, self.rows.with_columns(**columns))

    def have_argument(self, key: str) -> pl.Series:
        return pl.Series(self.chunk.has(key, ARGS, self.rows["event"].to_numpy()))

    def select(self, *names: str, args: Fields | None = None) -> pl.DataFrame:
        """A frame with these columns of `rows` or own members, and these members of `args`."""
        rows = self.with_own(*names).rows[list(names)]
        if not args:
            return rows
        return rows.hstack(self.chunk.read(args, ARGS, self.rows["event"].to_numpy()))


EventSelector = Callable[[Events], Frames]
"""Takes all events of a chunk, with `ph` converted, and gives the frames that a reader keeps."""


def read_events(files: Sequence[TraceFile], selector: EventSelector, storage: Storage) -> Families:
    """Run `selector` on every chunk of the files, and join its frames by name, in file order."""
    waiting: dict[str, list[pl.DataFrame]] = defaultdict(list)
    kept: dict[str, list[Spilled]] = defaultdict(list)

    def keep(name: str) -> None:
        kept[name].append(storage.keep(unescaped(pl.concat(waiting.pop(name), rechunk=True))))

    for file in files:
        for part in _select_from_file(file, selector):
            for name, rows in part.items():
                if storage.is_full(sum(map(len, waiting[name]))):
                    keep(name)
                waiting[name].append(rows)
            names = [*part]
    if not waiting:
        empty = _select_from_chunk(Chunk.of_compact(b"[]"), files[0], selector)
        waiting |= {name: [rows] for name, rows in empty.items()}
        names = [*waiting]
    for name in names:
        keep(name)
    return {name: Spilled.concat(kept[name]) for name in names}


def _select_from_file(file: TraceFile, selector: EventSelector) -> Iterator[Frames]:
    threads = min(pl.thread_pool_size(), _MAX_THREADS)
    calls = (partial(_select_from_chunk, chunk, file, selector) for chunk in file.chunks())
    with ThreadPoolExecutor(threads) as pool:
        yield from results_in_order(calls, pool, threads)


def _select_from_chunk(chunk: Chunk, file: TraceFile, selector: EventSelector) -> Frames:
    file.check_depth(chunk.samples.depth)
    file.repair.count_malformed(chunk.samples.non_objects)
    numbers = pl.int_range(chunk.events, eager=True).to_frame("event")
    return selector(Events(chunk, numbers).with_own("ph"))


def _converted(texts: pl.Series) -> pl.Series:
    match texts.name:
        case "pid" | "tid" | "thread":
            return _id_numbers(texts)
        case "id":
            return texts.hash()
        case "start_ns":
            return exact_ns(texts)
        case "duration_ns":
            return scaled(texts, 1000)
    return texts


def _id_numbers(texts: pl.Series) -> pl.Series:
    """Process or thread ids as numbers: `stream 7` gives 7, and `Spans` a negative hash."""
    numbers = texts.cast(pl.Int64, strict=False)
    if numbers.null_count() == texts.null_count():
        return numbers
    odd = texts.filter(numbers.is_null()).unique().drop_nulls()
    ending = odd.str.extract(r"(\d+)$").cast(pl.Int64, strict=False)
    stand_ins = ending.fill_null(-1 - (odd.hash() // 2**33).cast(pl.Int64))
    return numbers.fill_null(texts.replace_strict(odd, stand_ins, default=None))


def list_counts(counts: Iterable[tuple[str, int]], limit: int, more: str) -> str:
    """`a (12), b (3), 7 more` for a note on skipped events: the `limit` largest counts."""
    ordered = sorted(counts, key=lambda one: (-one[1], one[0]))
    listed = [f"{name} ({count:,})" for name, count in ordered if count]
    if len(listed) > limit:
        listed[limit:] = [f"{len(listed) - limit:,} {more}"]
    return ", ".join(listed)
