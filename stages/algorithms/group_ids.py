"""Figures over classes of like things, as numpy columns."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Array, Floats, Ints, order_by, pick, run_starts


def classes(*columns: Array) -> Ints:
    """Numbers the distinct rows from 0, in their order."""
    keys = [column.astype(np.int64, copy=False) for column in columns]
    order = order_by(*keys)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(run_starts(*(key[order] for key in keys))) - 1
    return numbers


def rows_by_class(kinds: Ints) -> list[Ints]:
    """The rows of each class, in the classes' order."""
    order = order_by(kinds)
    return np.split(order, np.flatnonzero(run_starts(kinds[order]))[1:])


def least(values: Array, kinds: Ints) -> Array:
    """For each row, the least value of its class."""
    found = np.full(kinds.max(initial=0) + 1, values.max(initial=0))
    np.minimum.at(found, kinds, values)
    return found[kinds]


def most(values: Array, kinds: Ints) -> Array:
    return -least(-values, kinds)


def row_of_most(values: Array, kinds: Ints) -> Ints:
    """For each row, the first row with the largest value of its class."""
    rows = np.arange(len(values))
    return least(np.where(values == most(values, kinds), rows, len(rows)), kinds)


def total(values: Array, kinds: Ints) -> Floats:
    return np.bincount(kinds, values).astype(np.float64)[kinds]


def nearest(kinds: Ints, times: Ints, offer_kinds: Ints, offer_times: Ints) -> tuple[Ints, Ints]:
    """For each row, the offer of its class that is nearest in time, or -1; and how far off."""
    offers = pl.DataFrame({"kind": offer_kinds, "time": offer_times}).with_row_index("offer")
    found = (
        pl.DataFrame({"kind": kinds, "time": times})
        .with_row_index()
        .sort("time")
        .join_asof(
            offers.sort("time", "offer"),
            on="time",
            by="kind",
            strategy="nearest",
            check_sortedness=False,
        )
        .sort("index")
    )
    offer = found["offer"].cast(pl.Int64).fill_null(-1).to_numpy()
    return offer, np.where(offer >= 0, abs(times - pick(offer_times, offer, 0)), 2**62)


def median_of_others(values: Array, kinds: Ints) -> Floats:
    """The median of each row's class without that row. NaN is unknown, and is left out."""
    return _middle(values, kinds, others=True)


def low_median(values: Array, kinds: Ints) -> Floats:
    """The median of each row's class; of two middle values the lower, as one may be at fault."""
    return _middle(values, kinds, others=False)


def _middle(values: Array, kinds: Ints, *, others: bool) -> Floats:
    known = np.flatnonzero(~np.isnan(values))
    order = known[np.lexsort((values[known], kinds[known]))]
    sizes = np.bincount(kinds[known], minlength=kinds.max(initial=0) + 1)
    first, size = (np.cumsum(sizes) - sizes)[kinds], sizes[kinds]
    ordered = np.append(values[order], np.nan)
    if not others:
        return np.where(size > 0, ordered[first + (size - 1) // 2], np.nan)
    own = np.full(len(values), len(order))
    own[order] = np.arange(len(order))
    size = size - (own < len(order))
    low, high = first + (size - 1) // 2, first + size // 2
    middle = sum(ordered[np.minimum(at + (at >= own), len(order))] for at in (low, high)) / 2
    return np.where(size > 0, middle, np.nan)
