"""Prepares columns for a chart: a unit that suits them, and bins where there are too many."""

from collections.abc import Iterable

import polars as pl

from stages.algorithms.arrays import filled
from stages.model.messages.number_text import BYTE_UNITS, TIME_UNITS, Unit, unit_for
from stages.sinks.report.wording import Wording

_DIGITS = 5


def _unit(units: tuple[Unit, ...], values: pl.Series) -> Unit:
    largest = filled(values.cast(pl.Float64).abs(), 0).max(initial=0)
    return unit_for(largest, units)


def time_unit(values_ns: pl.Series) -> Unit:
    return _unit(TIME_UNITS, values_ns)


def byte_unit(values_bytes: pl.Series) -> Unit:
    return _unit(BYTE_UNITS, values_bytes)


def in_unit(values: pl.Series, unit: Unit) -> list[float | None]:
    return (values / unit[1]).round_sig_figs(_DIGITS).to_list()


def step_marks(
    times_ns: pl.Series, steps: Iterable[int], unit: Unit, words: Wording
) -> list[dict[str, object]]:
    """The lines that mark where each step begins in a chart over time."""
    return [
        {"x": x, "label": words.numbered("step", [step])}
        for x, step in zip(in_unit(times_ns, unit), steps, strict=True)
    ]


def binned(rows: pl.DataFrame, limit: int) -> tuple[pl.DataFrame, list[str], int]:
    """Put neighbouring rows, each with a `label`, into at most `limit` bins of one width.

    Returns the rows with their `bin`, each bin's label, and the width.
    """
    width = max(-(-rows.height // limit), 1)
    rows = rows.with_columns(bin=pl.int_range(pl.len()) // width)
    ends = rows.group_by("bin", maintain_order=True).agg(
        first=pl.col("label").first(), last=pl.col("label").last()
    )
    labels = [first if first == last else f"{first}–{last}" for _, first, last in ends.rows()]
    return rows, list(map(str, labels)), width
