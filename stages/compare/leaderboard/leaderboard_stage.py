"""The `leaderboard` stage: its first part reduces each device's calls, and its last ranks."""

from typing import Annotated

import polars as pl
from pydantic import Field, NonNegativeInt

from pipeline.context import Context, RunContext
from pipeline.options import RUN_WIDE
from pipeline.stage import Options, Stage
from pipeline.table import Scans, Tables
from stages.compare.calls.kernel_times import FEWEST_RUNS, kernel_times
from stages.compare.calls.ratios import ratios
from stages.compare.calls.series import CALL_COLUMNS, FEWEST_CALLS, call_series
from stages.compare.leaderboard.board_notes import board_notes
from stages.compare.leaderboard.board_summary import notices
from stages.compare.leaderboard.board_tables import board_tables
from stages.compare.leaderboard.variants import choose_base, find_variants
from stages.compare.noise_verdict import CONFIDENCE
from stages.model.messages import say
from stages.model.tables.device import COUNTERS, KERNELS
from stages.model.tables.leaderboard import LEADERBOARD_CALLS, LEADERBOARD_NOTES, LEADERBOARD_TABLES
from stages.model.tables.structure import STEP_LABELS


class LeaderboardOptions(Options):
    base: Annotated[str | None, RUN_WIDE] = Field(
        None,
        coerce_numbers_to_str=True,
        description="The variant to compare with, by its name or path. Default: the first.",
    )
    warmup: NonNegativeInt | None = Field(
        None,
        description="How many of each kernel's first calls to leave out. Default: those that are "
        "slower than its later calls.",
    )
    confidence: float = Field(CONFIDENCE, gt=0, lt=1, description="Of the ratios' intervals.")


def rank_variants(scans: Scans, options: LeaderboardOptions, context: RunContext) -> Tables:
    """Rank variants of a kernel or a model by their kernel time."""
    variants, language = find_variants(context), context.language
    variant_of = {profile.id: one.name for one in variants for profile in one.profiles}
    times = kernel_times(scans, LEADERBOARD_CALLS, variant_of, options.confidence)
    base = choose_base(variants, times, options.base)
    compared = {name: ratios(own, times[base.name]) for name, own in times.items()}
    tables = board_tables(variants, base.name, times, compared)
    notes = board_notes(variants, base, compared, context)
    tables[LEADERBOARD_NOTES] = pl.concat([notes, _method_notes(options, language)])
    context.notices.extend(notices(tables, language))
    return tables


def _method_notes(options: LeaderboardOptions, language: str) -> pl.DataFrame:
    """How the figures were made, which depends on the options."""
    rule = "found" if options.warmup is None else "fixed"
    level = f"{100 * options.confidence:g}%"
    texts = {
        "warmup": say(f"leaderboard.warmup.{rule}", language, count=options.warmup),
        "intervals": say(
            "leaderboard.intervals", language, level=level, calls=FEWEST_CALLS, runs=FEWEST_RUNS
        ),
    }
    return LEADERBOARD_NOTES.conform(pl.DataFrame({"kind": [*texts], "text": [*texts.values()]}))


def reduce_calls(tables: Tables, options: LeaderboardOptions, context: Context) -> Tables:
    return call_series(tables, LEADERBOARD_CALLS, options.confidence, options.warmup)


LEADERBOARD_STAGE = (
    Stage(
        reduce_calls,
        [KERNELS, COUNTERS, STEP_LABELS],
        LEADERBOARD_CALLS,
        "device",
        options=LeaderboardOptions,
        columns=CALL_COLUMNS,
    ),
    Stage(rank_variants, LEADERBOARD_CALLS, LEADERBOARD_TABLES, "run", options=LeaderboardOptions),
)
