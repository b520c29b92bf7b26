"""Counts the ids that refer to a row which another table does not have."""

from collections import Counter, defaultdict
from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from stages.formats.sqlite_opening import REMEDY
from stages.load.vendor_spellings import NO_ID

_WRITTEN_TOGETHER = {
    "STRING_IDS": "Those names and shapes are unknown.",
    "CONNECTION_IDS": "The kernels of those ops have no op.",
    "PYTORCH_CALLCHAINS": "Those ops have no call stack.",
}
"""An exporter writes a row of these for each id that it hands out, so a missing one is damage."""
_RECORDED_APART = {
    "COMMUNICATION_OP": "Those tasks belong to no collective.",
    "COMPUTE_TASK_INFO": "Those tasks are not among the kernels.",
    "CANN_API": "Those kernels have no launch time.",
}
"""The host records these and the device their tasks. At a capture's edge, one may be missing."""
_OF_AN_ENUM = "Those values are unknown."
"""The exporter writes the bare number where it knows no name for a value."""


class UnresolvedIds:
    """Gathers the counts, so that each table that lacks rows is reported once."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, target: str, column: str, ids: pl.Series) -> None:
        """Count `ids`, values of `column` that table `target` lacks, except -1 and 4294967295."""
        if count := int(((ids >= 0) & (ids != NO_ID)).sum()):
            self._counts[target][column] += count

    def check(self, target: str, column: str, ids: pl.Series, known: pl.Series) -> None:
        self.add(target, column, ids.filter(~ids.is_in(known.implode())))

    def report(self, path: Path, problems: Problems) -> None:
        for target, counts in self._counts.items():
            columns = ", ".join(f"{count:,} in {name}" for name, count in sorted(counts.items()))
            detail = f"Ids that have no row in table {target}: {columns}."
            if lost := _WRITTEN_TOGETHER.get(target):
                problems.damage(
                    path, f"unresolved_ids:{target}", counts.total(), f"{detail} {lost} {REMEDY}"
                )
            else:
                lost = _RECORDED_APART.get(target, _OF_AN_ENUM)
                problems.note(path, f"unresolved_ids:{target}", counts.total(), f"{detail} {lost}")
