"""The context that a stage is called with: its profile, and where to put problems and files."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar, cast

from pipeline.chosen import Chosen
from pipeline.files import Files
from pipeline.problems import Problems
from pipeline.profile import Profile, Summary
from pipeline.table import Table

T = TypeVar("T")


@dataclass
class Tally:
    """What the stages of one profile share."""

    counts: dict[str, int] = field(default_factory=dict)
    rank: int | None = None
    mixes_ranks: bool = False
    memo: dict[object, Future[Any]] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)


@dataclass(frozen=True)
class Context:
    """What a stage of chunk, device or profile scope is given."""

    profile: Profile
    device: int | None = None
    language: str = "en"
    wanted: frozenset[Table] | None = None
    problems: Problems = field(default_factory=Problems)
    files: Files = field(default_factory=Files)
    tally: Tally = field(default_factory=Tally)
    chosen: Chosen = field(default_factory=Chosen)

    @property
    def rank(self) -> int | None:
        if self.tally.mixes_ranks:
            return None
        return self.tally.rank if self.profile.rank is None else self.profile.rank

    def state_rank(self, rank: int) -> None:
        """Set the profile's rank, when a reader learns it only while reading the file."""
        self.tally.rank = rank

    def withdraw_rank(self) -> None:
        """Make the rank unknown, when a file that states one rank turns out to hold several."""
        self.tally.mixes_ranks = True

    def wants(self, *tables: Table) -> bool:
        """Whether anything uses one of these. A stage may leave out a table that nothing does."""
        return self.wanted is None or not self.wanted.isdisjoint(tables)

    def count(self, name: str, number: int) -> None:
        """Add to a figure of the manifest and the closing summary."""
        with self.tally.lock:
            self.tally.counts[name] = self.tally.counts.get(name, 0) + int(number)

    def once(self, read: Callable[["Context"], T]) -> T:
        """`read(self)`, computed once for the profile: for small things, such as its metadata."""
        mine: Future[Any] = Future()
        with self.tally.lock:
            result = self.tally.memo.setdefault(read, mine)
        if result is mine:
            try:
                mine.set_result(read(self))
            except BaseException as error:
                mine.set_exception(error)
                raise
        return cast(T, result.result())


@dataclass(frozen=True)
class Notice:
    """A block of the closing summary. Every string is shown as plain text."""

    title: str
    lines: Sequence[str] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    fails_gate: bool = False
    """The run exits with 4."""
    opens: bool = False
    """It is shown before everything else."""


@dataclass(frozen=True)
class RunContext:
    """What a stage of run scope is given. `profiles` has the failed ones too."""

    profiles: Sequence[Summary] = ()
    language: str = "en"
    problems: Problems = field(default_factory=Problems)
    files: Files = field(default_factory=Files)
    notices: list[Notice] = field(default_factory=list)
    inputs: Sequence[Path] = ()
    """The paths that the run was given, in their order, with globs expanded."""
    chosen: Chosen = field(default_factory=Chosen)
    bare_folders: Sequence[Path] = ()
    """The folders below them that lie beside profiles and hold none."""
