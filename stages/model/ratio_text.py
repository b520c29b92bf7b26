"""The figures of a leaderboard as text, the same on the terminal and on the page."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from stages.model.messages import messages, say
from stages.model.messages.number_text import shortened
from stages.model.tables.leaderboard import KERNEL_KEY

Row = Mapping[str, Any]

_COUNTERS_NAMED = 3


def ratio_text(row: Row) -> str:
    return "" if row["ratio"] is None else f"{row['ratio']:,.3f}"


def interval_text(row: Row, language: str) -> str:
    if row["ratio_low"] is not None:
        return f"{row['ratio_low']:,.3f}–{row['ratio_high']:,.3f}"
    return say("leaderboard.unknown", language) if row["verdict"] == "untested" else ""


def verdict_text(row: Row, language: str) -> str:
    """A row of `leaderboard` or of `leaderboard_variants`."""
    if row.get("status", "ranked") != "ranked":
        return say(f"leaderboard.status.{row['status']}", language)
    is_unpaired = "base_name" in row and row["base_name"] is None
    key = "unpaired" if is_unpaired else row["verdict"]
    text = say(f"leaderboard.verdict.{key}", language) if key else ""
    if row.get("inputs_differ"):
        return say("leaderboard.on_other_inputs", language, verdict=text)
    return text


def kernel_text(row: Row, limit: int = 80) -> str:
    """A kernel's name, and what tells it from others of that name."""
    name, *more = (row[column] for column in KERNEL_KEY)
    details = shortened(" ".join(filter(None, more)), limit)
    return shortened(name or "?", limit) + (f" [{details}]" if details else "")


def moved_texts(kernels: pl.DataFrame, counters: pl.DataFrame, language: str) -> list[str]:
    """For rows of `leaderboard`, such as `aiv_mte2 23% → 41%`, from `leaderboard_counters`."""
    key = ["variant", *KERNEL_KEY]
    moved = counters.filter("moved").join(kernels, key, "semi", nulls_equal=True)
    values = {row[:-2]: row[-2:] for row in moved[[*key, "counter", "base_value", "value"]].rows()}

    def text(row: Row) -> str:
        names = row["moved_counters"]
        if row["verdict"] == "base" or row["base_name"] is None:
            return ""
        if not names:
            return say("leaderboard.unknown" if names is None else "leaderboard.none", language)
        own = tuple(row[column] for column in key)
        changes = [
            "{} {:.0%} → {:.0%}".format(name.removesuffix("_ratio"), *values[*own, name])
            for name in names[:_COUNTERS_NAMED]
        ]
        return ", ".join(changes + ["…"] * (len(names) > _COUNTERS_NAMED))

    return [text(row) for row in kernels.iter_rows(named=True)]


def winner_sentence(variants: pl.DataFrame, notes: pl.DataFrame, language: str) -> str:
    """What the ranking comes to, from `leaderboard_variants` and `leaderboard_notes`."""
    ranked = variants.drop_nulls("place").to_dicts()
    base = variants.filter(verdict="base")["variant"][0]
    if len(ranked) < 2:
        return say("leaderboard.answer.alone", language, base=base)
    best = next(row for row in ranked if row["verdict"] != "base")
    is_first = best["place"] == 1
    key = best["verdict"] if is_first or best["verdict"] == "noise" else "base"
    if key == "base" and best["verdict"] == "untested":
        key = "base_untested"
    figures = {"ratio": ratio_text(best), "interval": interval_text(best, language)}
    text = say(f"leaderboard.answer.{key}", language, variant=best["variant"], base=base, **figures)
    second = ranked[1]
    if key == "faster" and second["ratio_low"] and second["ratio_low"] <= best["ratio_high"]:
        text = say("leaderboard.answer.close", language, sentence=text, variant=second["variant"])
    for kind, concerned in notes.drop_nulls("variants")["kind", "variants"].rows():
        # A variant that loses to the base only by its set-up may be the true winner.
        may_win = kind == "main_kernel_disagrees" and not is_first
        doubted = [name for name in concerned if name == best["variant"] or may_win]
        if doubted and f"doubt.{kind}" in messages("leaderboard", language):
            return say(f"leaderboard.doubt.{kind}", language, sentence=text, variant=doubted[0])
    return text


def bases_differ(variants: pl.DataFrame) -> bool:
    """Whether the ratios are over several times of the base, so that each row must show its own."""
    return variants["base_time_ns"].drop_nulls().n_unique() > 1
