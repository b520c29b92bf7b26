"""Tells a file that stops halfway from the few records that the ends of any capture cut off.

The host and the device do not start and stop recording at the same moment, so the first and last
rows of one may have no match in the other. `found` flags the rows that have a match, and `lost`
those that should have one and do not.
"""

from pathlib import Path

import numpy as np
import polars as pl

from pipeline.problems import Problems, printable
from stages.algorithms.arrays import Array, Flags, count
from stages.model.tables.raw import DECODE_DAMAGE

_FEWEST = 4
_SHARE = 0.05


def lost_at_end(times: Array, lost: Flags, found: Flags) -> int:
    """How many lost rows follow the last found one, or 0 if a healthy capture loses as many."""
    if count(lost) < _FEWEST or not found.any():
        return 0
    return if_many(count(times[lost] > times[found].max()), count(found))


def lost_in_a_row(times: Array, lost: Flags, found: Flags) -> int:
    """The longest run of lost rows after the first found one, or 0 if it is short enough."""
    if not if_many(count(lost), count(found)) or not found.any():
        return 0
    found_before = np.searchsorted(np.sort(times[found]), times[lost])
    return if_many(int(np.bincount(found_before)[1:].max(initial=0)), count(found))


def lost_at_start(times: Array, lost: Flags, found: Flags) -> int:
    """How many lost rows precede the first found one, or 0 if they are few."""
    if count(lost) < _FEWEST or not found.any():
        return 0
    return if_many(count(times[lost] < times[found].min()), count(found))


def lost_after_start(times: Array, lost: Flags, found: Flags) -> int:
    """How many lost rows follow the first found one, in a row or not, or 0 if they are few."""
    if count(lost) < _FEWEST or not found.any():
        return 0
    return if_many(count(times[lost] > times[found].min()), count(found))


def if_many(lost: int, found: int) -> int:
    """`lost`, or 0 if the ends of a healthy capture cost as many."""
    return lost if lost >= max(_FEWEST, _SHARE * (lost + found)) else 0


def report_missing_file(problems: Problems, folder: Path, lost: int, detail: str) -> pl.DataFrame:
    """Report that a missing file cost `lost` ops. If it cost any, return that as a damage row."""
    problems.damage(folder, "missing_records", lost, detail)
    rows = [(printable(folder), "missing_records", detail)] if lost else []
    return pl.DataFrame(rows, DECODE_DAMAGE.schema, orient="row")
