"""Columns of repeated text."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.problems import Problems
from pipeline.table import TEXT


def each_distinct(texts: pl.Series, change: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`change` of a column of repeated text, computed on its distinct values as strings."""
    texts = texts.cast(TEXT)
    old = texts.unique().drop_nulls()
    new = change(old.cast(pl.String))
    new = new.cast(TEXT) if new.dtype == pl.String else new
    codes = old.cat.physical().to_numpy()
    row_of_code = np.zeros(codes.max(initial=0) + 1, np.uint32)
    row_of_code[codes] = np.arange(len(codes))
    return new.gather(pl.Series(row_of_code).gather(texts.cat.physical()))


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
