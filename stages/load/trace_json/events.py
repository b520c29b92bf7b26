"""The events of a trace as frames, with a few chunks in memory at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from pipeline.table import TEXT
from stages.load.times import exact_ns, scaled
from stages.load.trace_json.chunks import TraceFile
from stages.load.trace_json.members import Fields, parse_members
from stages.load.trace_json.source import note_stray_bytes
from stages.load.trace_json.structure import Brackets, cut_events

_MAX_THREADS = 8
"""The one thread that cuts chunks cannot feed more."""

_OWN: Fields = {key: (key, pl.String) for key in ("ph", "cat", "name", "pid", "tid", "id", "dur")}

# Profilers write 0 for a time that they missed, on clocks that have run for hours or decades.
# A trace that is counted from its own start has other events soon after.
_CLOCK_STARTS_AT_0_WITHIN_NS = 1_000_000_000

Frames = dict[str, pl.DataFrame]


@dataclass(frozen=True)
class Events:
    """Some events: `ph`, `cat`, `name`, `id` and `args` as text, `pid` and `tid` as numbers,
    `start_ns` and `duration_ns`."""

    rows: pl.LazyFrame
    lost: Callable[[int], None]

    def where(self, *conditions: pl.Expr) -> "Events":
        return Events(self.rows.filter(*conditions), self.lost)

    def with_columns(self, **columns: pl.Expr) -> "Events":
        return Events(self.rows.with_columns(**columns).collect().lazy(), self.lost)

    def select(self, *columns: str | pl.Expr, args: Fields | None = None) -> pl.DataFrame:
        """These columns, and these of the events' `args`. No other `args` are ever parsed.

        Text comes as TEXT: a string column would hold on to its whole chunk.
        """
        rows = self.rows.select(*columns, *(["args"] if args else [])).collect()
        if args:
            rows = rows.hstack(parse_members(rows.drop_in_place("args"), args, self.lost))
        texts = (name for name, dtype in rows.schema.items() if dtype == pl.String)
        return rows.cast(dict.fromkeys(texts, TEXT))


@dataclass(frozen=True)
class Sieve:
    """What a reader takes from each chunk."""

    keep: Callable[[Events], Frames]
    ignored: str
    """A pattern for the events that need not be parsed, by their text less `args`."""
    unless: str
    """A pattern for those among them that must."""


def read_events(files: Sequence[TraceFile], sieve: Sieve, problems: Problems) -> Frames:
    """What the sieve keeps of all the chunks, in the order of the files."""
    parts = [part for file in files for part in _sifted(file, sieve, problems)]
    if not parts:
        nothing = pl.DataFrame(schema={"own": pl.String, "args": pl.String})
        parts = [sieve.keep(_events(nothing, files[0].lose_events))]
    return {
        name: pl.concat([part.pop(name) for part in parts], rechunk=True) for name in [*parts[0]]
    }


def _sifted(file: TraceFile, sieve: Sieve, problems: Problems) -> Iterator[Frames]:
    def sift(text: memoryview, brackets: Brackets) -> Frames:
        note_stray_bytes(file.path, len(brackets.stray), problems)
        pieces, gaps = cut_events(text, brackets)
        file.lose_events(int(gaps.str.contains(r"[^ ,]").sum()))
        own = pl.col("own")
        wanted = pieces.filter(~own.str.contains(sieve.ignored) | own.str.contains(sieve.unless))
        return sieve.keep(_events(wanted, file.lose_events))

    threads = min(pl.thread_pool_size(), _MAX_THREADS)
    running: deque[Future[Frames]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for chunk in file.chunks():
            running.append(pool.submit(sift, *chunk))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (one.result() for one in running)


def _events(pieces: pl.DataFrame, lost: Callable[[int], None]) -> Events:
    own = parse_members(pieces["own"], _OWN, lost)
    rows = own.select(
        "ph",
        "cat",
        "name",
        "id",
        _id_numbers(own["pid"]),
        _id_numbers(own["tid"]),
        pieces["args"],
        start_ns=exact_ns(pl.lit(_times(pieces["own"], own["ph"]))),
        duration_ns=scaled(pl.col("dur"), 1000),
    )
    return Events(rows.lazy(), lost)


def _times(members: pl.Series, phases: pl.Series) -> pl.Series:
    """The text of each `ts`. The parser would read a number as a float, and lose nanoseconds."""
    after = members.str.splitn('"ts":', 2).struct.field("field_1")
    if (after.is_null() & (phases != "M")).any():
        after = members.str.extract(r'"ts"\s*:(.*)')
    return after.str.splitn(",", 2).struct.field("field_0").str.strip_chars(' "')


def _id_numbers(texts: pl.Series) -> pl.Series:
    """Process or thread ids. Some are text, such as `stream 7` or `Spans`."""
    numbers = texts.cast(pl.Int64, strict=False)
    if numbers.null_count() == texts.null_count():
        return numbers
    odd = texts.filter(numbers.is_null()).unique().drop_nulls()
    ending = odd.str.extract(r"(\d+)$").cast(pl.Int64, strict=False)
    stand_ins = ending.fill_null(-1 - (odd.hash() // 2**33).cast(pl.Int64))
    return numbers.fill_null(texts.replace_strict(odd, stand_ins, default=None))


def only_timed(frames: Mapping[str, pl.DataFrame], path: Path, problems: Problems) -> Frames:
    """Leave out, and count, the events that have no usable time."""
    start, duration = pl.col("start_ns"), pl.col("duration_ns")
    timed = {name: frame for name, frame in frames.items() if "start_ns" in frame and len(frame)}
    firsts = (frame.select(start.filter(start > 0).min()).item() for frame in timed.values())
    starts_at_0 = min(filter(None, firsts), default=0) < _CLOCK_STARTS_AT_0_WITHIN_NS
    kept = dict(frames)
    for name, frame in timed.items():
        usable = start.is_not_null() if starts_at_0 else start > 0
        if "duration_ns" in frame:
            usable &= (duration > 0) | ((duration == 0) & (start != 0))
        kept[name] = frame.filter(usable)
    problems.note(
        path,
        "events_without_time",
        sum(len(frame) - len(kept[name]) for name, frame in timed.items()),
        "Events with a time of 0, no time or a negative duration. They are left out.",
    )
    return kept
