"""Columns of repeated text."""

from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import polars as pl

from pipeline.problems import Problems
from pipeline.run_cache import cached_for_run
from pipeline.table import TEXT
from stages.algorithms.arrays import Flags, Ints, distinct, filled, find, taken

_FEW_ROWS = 1 << 13
"""Up to here, starting queries and compiling regular expressions cost more than the rows do."""

_FEW_TEXTS = 1 << 10
"""The most distinct values whose results are cached."""


def each_distinct(texts: pl.Series, change: Callable[..., pl.Series], *arguments: Any) -> pl.Series:
    """`change(strings, *arguments)` of a column of repeated text, computed on its distinct values.

    The ranks of a job mostly have the same names. So where `change` is a function that captures no
    variable, its results are cached: it must depend only on its arguments, which must be hashable.
    """
    texts = texts.cast(TEXT)
    is_plain = isinstance(change, FunctionType) and not (change.__closure__ or change.__defaults__)
    if is_plain and len(texts) <= _FEW_ROWS:
        codes = category_codes(texts)
        known = distinct(codes[codes >= 0])
        if len(known) <= _FEW_TEXTS:
            slot = run_slot(
                change.__module__, change.__code__, arguments, texts.name, known.tobytes()
            )
            if not slot:
                old = taken(texts, np.unique(codes, return_index=True)[1]).drop_nulls()
                new = _changed(old, change, arguments)
                # `old` is held too: its codes mean these texts only while one such series lives.
                slot[:] = old, new
            old, new = slot
            return texts if new is old else taken(new, find(known, codes))
    old = texts.unique(maintain_order=True).drop_nulls()  # twice as fast, since it does not sort
    new = _changed(old, change, arguments)
    if new is old:
        return texts
    codes = old.cat.physical().to_numpy()
    row_of_code = np.zeros(codes.max(initial=0) + 1, np.uint32)
    row_of_code[codes] = np.arange(len(codes))
    return new[pl.Series(row_of_code)[texts.cat.physical()]]


def _changed(
    old: pl.Series, change: Callable[..., pl.Series], arguments: tuple[Any, ...]
) -> pl.Series:
    """The result for each of these distinct texts, or `old` itself if none changes."""
    new = change(old.cast(pl.String), *arguments)
    new = new.cast(TEXT) if new.dtype == pl.String else new
    return old if new.equals(old, check_dtypes=True, check_names=True) else new


@cached_for_run
def run_slot(*key: object) -> list[Any]:
    """A list that is empty at first, in which the profiles of a run share a result for `key`."""
    return []


def either(flags: Flags, if_true: str, if_false: str) -> pl.Series:
    """One of two texts for each flag."""
    return pl.Series([if_false, if_true], dtype=TEXT)[pl.Series(flags.astype(np.uint32))]


def category_codes(texts: pl.Series) -> Ints:
    """Equal numbers for equal texts, and -1 for a null. They differ from run to run."""
    return filled(texts.cat.physical().cast(pl.Int64), -1)


def decoded(raw: pl.Series, path: Path, problems: Problems) -> pl.Series:
    """Strings from bytes that should be UTF-8. Those that are not are mended and counted."""
    try:
        return raw.cast(pl.String)
    except pl.exceptions.ComputeError:
        texts = {one: one.decode(errors="replace") for one in raw.drop_nulls().unique()}
    broken = [one for one, text in texts.items() if text.encode() != one]
    detail = "Texts with bytes that are not UTF-8, which are shown as U+FFFD."
    problems.note(path, "invalid_text", int(raw.is_in(broken).sum()), detail)
    return raw.replace_strict(texts, default=None, return_dtype=pl.String)
