"""Columns of repeated text."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from pipeline.table import TEXT


def each_distinct(texts: pl.Series, change: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`change` of a column of repeated text, computed on its distinct values as strings."""
    old = texts.unique().drop_nulls()
    new = change(old.cast(pl.String))
    new = new.cast(TEXT) if new.dtype == pl.String else new
    pairs = pl.DataFrame({"old": old, "new": new})
    return texts.to_frame("old").join(pairs, "old", "left", maintain_order="left")["new"]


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
