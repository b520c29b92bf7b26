"""The count of everything that was skipped, lost or assumed."""

from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Literal

import polars as pl

from pipeline.table import TEXT, Column, Table
from pipeline.urls import as_given

Severity = Literal["note", "damage"]

PROBLEMS = Table(
    "problems",
    "One kind of trouble in one file.",
    [
        Column("profile", TEXT, "The profile, or null for trouble with the run as a whole."),
        Column("rank", pl.Int32, "The profile's rank."),
        Column("path", pl.String, "The file or folder."),
        Column("kind", TEXT, "A stable name for the trouble, such as `no_time`."),
        Column("count", pl.Int64, "How many records, bytes or files it touched."),
        Column("severity", TEXT, "`note`: healthy captures have it too. `damage`: data is lost."),
        Column("detail", pl.String, "What was counted, and what to do."),
    ],
    run_wide=True,
    summary=True,
)


@dataclass(frozen=True, order=True)
class Problem:
    path: str
    kind: str
    count: int
    severity: Severity
    detail: str


def printable(text: str | Path) -> str:
    """Text that can be stored as UTF-8, which a file name from the system need not be."""
    raw = as_given(text).encode("utf-8", "surrogateescape")
    return raw.decode("utf-8", "backslashreplace")


class Problems:
    """Adds up problems by file and kind, from any thread. A count of 0 records nothing."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str, Severity], Problem] = {}
        self._lock = Lock()

    def note(self, path: Path, kind: str, count: int, detail: str) -> None:
        """Something that healthy captures have too."""
        self.add(Problem(printable(path), kind, int(count), "note", printable(detail)))

    def damage(self, path: Path, kind: str, count: int, detail: str) -> None:
        """Bytes, files or profiles that could not be read. The run exits with 3."""
        self.add(Problem(printable(path), kind, int(count), "damage", printable(detail)))

    def add(self, problem: Problem) -> None:
        if not problem.count:
            return
        key = (problem.path, problem.kind, problem.severity)
        with self._lock:
            if earlier := self._found.get(key):
                # The lesser detail, so that the result does not depend on thread order.
                detail = min(earlier.detail, problem.detail)
                problem = replace(problem, count=earlier.count + problem.count, detail=detail)
            self._found[key] = problem

    def listed(self) -> list[Problem]:
        with self._lock:
            return sorted(self._found.values())
