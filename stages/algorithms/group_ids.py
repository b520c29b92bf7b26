"""Group-by on numpy arrays.

`group_ids` gives equal rows the same id. The other functions take such `ids`, one per row, and
unless they say otherwise return one entry per row, like a window function in SQL.
"""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Array, Flags, Floats, Ints, order_by, pick, run_starts


def group_ids(*columns: Array) -> Ints:
    """An id for each row of the columns. Equal rows share one; ids count from 0 in sort order."""
    keys = [column.astype(np.int64, copy=False) for column in columns]
    order = order_by(*keys)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(run_starts(*(key[order] for key in keys))) - 1
    return numbers


def rows_by_id(ids: Ints) -> list[Ints]:
    """One array of row numbers for each id, in order of id."""
    order = order_by(ids)
    return np.split(order, np.flatnonzero(run_starts(ids[order]))[1:])


def min_by_id(values: Array, ids: Ints) -> Array:
    """For each row, the smallest value among the rows with its id."""
    found = np.full(ids.max(initial=0) + 1, values.max(initial=0))
    np.minimum.at(found, ids, values)
    return found[ids]


def max_by_id(values: Array, ids: Ints) -> Array:
    return -min_by_id(-values, ids)


def varies_by_id(values: Array, ids: Ints) -> Flags:
    """For each row, whether the rows with its id have more than one value."""
    return np.asarray(min_by_id(values, ids) != max_by_id(values, ids))


def first_rows(ids: Ints) -> Ints:
    """One entry per distinct id, in order of id: the first row that has it."""
    return np.unique(ids, return_index=True)[1]


def argmax_by_id(values: Array, ids: Ints) -> Ints:
    """For each row, the number of the first row with the largest value among those with its id."""
    rows = np.arange(len(values))
    return min_by_id(np.where(values == max_by_id(values, ids), rows, len(rows)), ids)


def sum_by_id(values: Array, ids: Ints) -> Floats:
    return np.bincount(ids, values).astype(np.float64)[ids]


def nearest_by_id(
    ids: Ints, times: Ints, candidate_ids: Ints, candidate_times: Ints
) -> tuple[Ints, Ints]:
    """For each row, the candidate with its id that is nearest in time, and the distance to it.

    A row with no candidate gets -1 and a huge distance.
    """
    candidates = pl.DataFrame({"id": candidate_ids, "time": candidate_times}).with_row_index(
        "candidate"
    )
    found = (
        pl.DataFrame({"id": ids, "time": times})
        .with_row_index()
        .sort("time")
        .join_asof(
            candidates.sort("time", "candidate"),
            on="time",
            by="id",
            strategy="nearest",
            check_sortedness=False,
        )
        .sort("index")
    )
    candidate = found["candidate"].cast(pl.Int64).fill_null(-1).to_numpy()
    return candidate, np.where(
        candidate >= 0, abs(times - pick(candidate_times, candidate, 0)), 2**62
    )


def median_of_others(values: Array, ids: Ints) -> Floats:
    """For each row, the median of the other rows with its id. NaN values are left out."""
    return _median(values, ids, others=True)


def low_median(values: Array, ids: Ints) -> Floats:
    """For each row, the median of the rows with its id. NaN values are left out.

    Of two middle values it takes the lower, because the higher may be the faulty one.
    """
    return _median(values, ids, others=False)


def _median(values: Array, ids: Ints, *, others: bool) -> Floats:
    known = np.flatnonzero(~np.isnan(values))
    order = known[np.lexsort((values[known], ids[known]))]
    sizes = np.bincount(ids[known], minlength=ids.max(initial=0) + 1)
    first, size = (np.cumsum(sizes) - sizes)[ids], sizes[ids]
    ordered = np.append(values[order], np.nan)
    if not others:
        return np.where(size > 0, ordered[first + (size - 1) // 2], np.nan)
    own = np.full(len(values), len(order))
    own[order] = np.arange(len(order))
    size = size - (own < len(order))
    low, high = first + (size - 1) // 2, first + size // 2
    middle = sum(ordered[np.minimum(at + (at >= own), len(order))] for at in (low, high)) / 2
    return np.where(size > 0, middle, np.nan)
