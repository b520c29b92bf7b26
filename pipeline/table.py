"""A table's declaration: its name, its documented columns and the stages that make it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Final, Literal, NamedTuple

import polars as pl

from pipeline.chosen import Window, lies_in
from pipeline.run_cache import cached_for_run

DataType = pl.DataType | type[pl.DataType]

TEXT = pl.Categorical()
"""Repeated text, dictionary-encoded."""

IDENTITY: dict[str, DataType] = {"profile": TEXT, "rank": pl.Int32}
"""The engine puts these in front of every stored row, with `side` in a comparison."""


class Column(NamedTuple):
    """A column of a table, with its polars type."""

    name: str
    dtype: DataType
    doc: str = ""


@dataclass(frozen=True, eq=False)
class Table:
    """One schema, the same for every profile.

    `made_by` names the stages that can give the table, so that the planner adds a missing one
    without importing the rest. It is empty for a profile whose kind none of them serves.
    Sinks write `public` tables. A `run_wide` table comes from run-scope stages alone.
    A `summary` table is small enough to be written as one CSV for the whole run.
    """

    name: str
    doc: str
    columns: Sequence[Column]
    made_by: Sequence[str] = ()
    _: KW_ONLY
    public: bool = True
    run_wide: bool = False
    summary: bool = False
    narrowed: bool = False
    """The config's `select` narrows it, as it does every public table."""
    in_window: Callable[[Window], pl.Expr | None] | None = None
    """Picks its rows in a selected time window. By default, a table that has a `step` is picked
    from by its `start_ns` or `time_ns`, and any other stays whole."""
    part_of: "tuple[Table, str] | None" = None
    """A table, and the id within a device by which each row refers to one of its rows. A time
    window takes a row if it takes that one."""
    provisional: pl.Expr | None = None
    """Picks the rows that only the profile's own stages see. A run-scope stage of the table's
    maker adds the final rows in their place."""
    fed_back: bool = False
    """A run-wide table that profiles' stages may need. They first get it empty. Each profile that
    the run then gives rows, by their `profile`, is processed again with those."""

    def __repr__(self) -> str:
        return f"Table({self.name!r})"

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.dtype for column in self.columns})

    @cached_property
    def _names(self) -> list[str]:
        return self.schema.names()

    def empty(self) -> pl.DataFrame:
        return _empty(self).clone()

    def conform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The declared columns of `frame`, cast and in order. One that it lacks is null."""
        if not frame.width:
            return self.empty()
        # A run may call this a million times, and `frame.schema` is the slow way to ask.
        changes = _changes(self, tuple(frame.columns), tuple(frame.dtypes))
        return (frame.with_columns(changes) if changes else frame)[self._names]

    def rows_in(self, window: Window) -> pl.Expr | None:
        """Picks the rows that a time window takes by their own times. None if all stay."""
        if self.in_window is not None:
            return self.in_window(window)
        if self.part_of or "step" not in self.schema or not (self.public or self.narrowed):
            return None
        time = next((name for name in ("start_ns", "time_ns") if name in self.schema), None)
        return None if time is None else lies_in(window, time)

    @property
    def has_events(self) -> bool:
        """Whether a time window that takes one of its rows holds something."""
        return self.public and not self.summary and "start_ns" in self.schema

    def settled(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The rows of a profile that outlive its task."""
        return frame if self.provisional is None else frame.filter(~self.provisional)

    def check(self, frame: pl.DataFrame, stage: str) -> pl.DataFrame:
        if not isinstance(frame, pl.DataFrame):
            kind = type(frame).__name__
            raise TypeError(f"Stage '{stage}' gave '{self.name}' as a {kind}, not a DataFrame.")
        if frame.columns != self._names or frame.dtypes != _dtypes(self):
            odd = set(frame.schema.items()) ^ set(self.schema.items())
            names = ", ".join(sorted({name for name, _ in odd})) or "their order"
            raise TypeError(
                f"Stage '{stage}' gave '{self.name}' with other columns than declared ({names}). "
                "Pass the frame through the table's conform()."
            )
        return frame


@cached_for_run
def _empty(table: Table) -> pl.DataFrame:
    return pl.DataFrame(schema=table.schema)


@cached_for_run
def _dtypes(table: Table) -> list[pl.DataType]:
    return _empty(table).dtypes


@cached_for_run
def _changes(
    table: Table, names: tuple[str, ...], dtypes: tuple[pl.DataType, ...]
) -> list[pl.Expr]:
    """What gives a frame with these columns the declared ones."""
    found = dict(zip(names, dtypes, strict=True))
    return [
        pl.col(name).cast(dtype) if name in found else pl.lit(None, dtype).alias(name)
        for name, dtype in table.schema.items()
        if name not in found or found[name] != dtype
    ]


@cached_for_run
def _one_value(name: str, value: object, dtype: DataType) -> pl.Series:
    """A series of one row, which `new_from_index` repeats without a query."""
    return pl.Series(name, [value], dtype)


Tables = Mapping[Table, pl.DataFrame]
"""What a stage takes and gives."""

Scans = Mapping[Table, pl.LazyFrame]
"""What a run-scope stage takes: the rows of all profiles, with the identity columns."""
STREAMING: Final = "streaming"
"""The engine for collecting scans. Over thousands of small files, the default one holds far more
than the rows that it returns."""


class RunScans(dict[Table, pl.LazyFrame]):
    """The scans that the engine gives. They can read one profile and open no other's file."""

    def __init__(self, scans: Scans, of_profile: Callable[[Table, str], pl.LazyFrame]) -> None:
        super().__init__(scans)
        self.of_profile = of_profile


def rows_of_profile(scans: Scans, table: Table, profile: str) -> pl.LazyFrame:
    if isinstance(scans, RunScans):
        return scans.of_profile(table, profile)
    return scans[table].filter(profile=profile)


def engine_for(rows: pl.DataFrame) -> Literal["in-memory", "streaming"]:
    """The engine for a query whose largest input is `rows`. The streaming one starts slowly."""
    return "in-memory" if rows.height < 1 << 15 else STREAMING


def identify(
    frame: pl.DataFrame, profile: str | None, rank: int | None, side: str | None, sided: bool
) -> pl.DataFrame:
    """Put the identity columns first. A run-wide table may bring its own."""
    values = {"profile": profile, "rank": rank, "side": side}
    dtypes = {**IDENTITY, "side": TEXT} if sided else IDENTITY
    # No expressions: this runs for every table of every profile, and a query has a slow start.
    columns = {
        name: _one_value(name, values[name], dtype).new_from_index(0, frame.height)
        for name, dtype in dtypes.items()
    }
    if columns.keys().isdisjoint(frame.columns):
        identified = frame.clone()
        for place, column in enumerate(columns.values()):
            identified.insert_column(place, column)
        return identified
    return pl.DataFrame([*(columns | frame.to_dict()).values()])
