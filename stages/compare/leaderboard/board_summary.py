"""What the terminal shows of a leaderboard."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from pipeline.context import Notice
from pipeline.table import Tables
from stages.compare.terminal_summary import right_aligned
from stages.model.messages import say
from stages.model.messages.number_text import fine_time_text, shortened
from stages.model.ratio_text import (
    Row,
    bases_differ,
    interval_text,
    kernel_text,
    moved_texts,
    ratio_text,
    verdict_text,
    winner_sentence,
)
from stages.model.tables import leaderboard as board

VARIANTS_SHOWN = 40
KERNELS_SHOWN = 15
_NAME_WIDTH = 40


def notices(tables: Tables, language: str) -> Iterator[Notice]:
    words = partial(_say, language)
    variants, kernels = tables[board.LEADERBOARD_VARIANTS], tables[board.LEADERBOARD]
    base = variants.filter(verdict="base")["variant"][0]
    shown = variants.head(VARIANTS_SHOWN)
    more = variants.height - shown.height
    cut = [words("more_variants", count=more)] if more else []
    title = words("ranking", base=base)
    notes = tables[board.LEADERBOARD_NOTES]
    if (variants["basis"].drop_nulls() == "call").all() and "medians_mislead" not in notes["kind"]:
        # Each variant is one kernel, so one table says it all.
        rows = shown.select("variant", "place", "status").join(
            kernels, "variant", "left", maintain_order="left"
        )
        yield from _kernel_tables(title, rows, tables, cut, language, with_names=False)
    else:
        times = ("time", "base_time") if bases_differ(variants) else ("time",)
        names = ("place", "variant", *times, "basis", "ratio", "interval", "verdict")
        cells = [_variant_cells(row, times, language) for row in shown.iter_rows(named=True)]
        cells = right_aligned(cells, [names.index(name) for name in ("place", *times, "ratio")])
        yield Notice(title, cut, [words(f"column.{name}") for name in names], cells)
        if (changed := _largest_changes(kernels, variants)).height:
            lines = [words("more_kernels", count=kernels.height)]
            yield from _kernel_tables(
                words("changes"), changed, tables, lines, language, with_names=True
            )
    yield Notice(words("notes"), notes["text"].to_list())
    answer = winner_sentence(variants, notes, language)
    yield Notice(say("terminal.compare.result", language), [answer])


def _say(language: str, key: str, **values: object) -> str:
    return say(f"leaderboard.{key}", language, **values)


def _largest_changes(kernels: pl.DataFrame, variants: pl.DataFrame) -> pl.DataFrame:
    """The kernels whose change is the largest part of their variant's time, some from each."""
    if variants["place"].count() > 1:
        kernels = kernels.filter(pl.col("verdict").ne_missing("base"))
    change = pl.col("share") * (1 - 1 / pl.col("ratio")).abs().fill_null(1)
    weight = pl.when(pl.col("verdict").eq_missing("noise")).then(0).otherwise(change)
    each = max(KERNELS_SHOWN // kernels["variant"].n_unique(), 1)
    place = weight.rank("ordinal", descending=True).over("variant")
    return kernels.filter(place <= each).head(KERNELS_SHOWN)


def _time(time_ns: int | None) -> str:
    return "" if time_ns is None else fine_time_text(time_ns)


def _judged(row: Row, language: str) -> list[str]:
    return [ratio_text(row), interval_text(row, language), verdict_text(row, language)]


def _variant_cells(row: Row, times: Sequence[str], language: str) -> list[str]:
    basis = _say(language, f"basis.{row['basis']}") if row["basis"] else ""
    name = shortened(row["variant"], _NAME_WIDTH)
    own_times = (_time(row[f"{time}_ns"]) for time in times)
    return [str(row["place"] or ""), name, *own_times, basis, *_judged(row, language)]


def _kernel_tables(
    title: str,
    kernels: pl.DataFrame,
    tables: Tables,
    lines: Sequence[str],
    language: str,
    with_names: bool,
) -> Iterator[Notice]:
    """The kernels' times, and then their counters. A column that is all empty is left out."""
    rows = kernels.to_dicts()

    def counts(column: str) -> list[str]:
        return ["" if row[column] is None else f"{row[column]:,}" for row in rows]

    ratios, intervals, verdicts = zip(*(_judged(row, language) for row in rows), strict=True)
    numbers = {
        "calls": counts("calls"),
        "warmup_calls": counts("warmup_calls"),
        **{name: [_time(row[name]) for row in rows] for name in ("median_ns", "p99_ns", "iqr_ns")},
        "ratio": ratios,
    }
    columns: dict[str, Sequence[str]] = {
        "place": counts("place") if "place" in kernels else (),
        "variant": [shortened(row["variant"], _NAME_WIDTH) for row in rows],
        "kernel": [kernel_text(row, _NAME_WIDTH) for row in rows if with_names],
        **numbers,
        "interval": intervals,
        "verdict": verdicts,
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    headings = [_say(language, f"column.{name}") for name in columns]
    aligned = [index for index, name in enumerate(columns) if name in numbers or name == "place"]
    cells = [list(row) for row in zip(*columns.values(), strict=True)]
    yield Notice(title, lines, headings, right_aligned(cells, aligned))

    keys = [name for name in ("variant", "kernel") if name in columns]
    moved = moved_texts(kernels, tables[board.LEADERBOARD_COUNTERS], language)
    cells = [[*(columns[key][row] for key in keys), text] for row, text in enumerate(moved) if text]
    if cells and kernels["moved_counters"].count():
        headings = [_say(language, f"column.{name}") for name in (*keys, "cycles")]
        yield Notice(_say(language, "column.moved"), (), headings, cells)
