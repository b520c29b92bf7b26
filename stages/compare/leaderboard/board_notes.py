"""Makes `leaderboard_notes`: each limit of the ranking once, with the variants that it concerns."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from pipeline.context import RunContext
from stages.compare.calls.caveats import caveats_of, caveats_of_own
from stages.compare.calls.ratios import Ratios
from stages.compare.leaderboard.board_tables import status_of
from stages.compare.leaderboard.variants import Variant, folders_without_profile
from stages.model.messages import messages, say
from stages.model.profile_kinds import MSPROF_OP
from stages.model.tables.leaderboard import LEADERBOARD_NOTES

_NAMES_LISTED = 5


def board_notes(
    variants: Sequence[Variant], base: Variant, ratios: Mapping[str, Ratios], context: RunContext
) -> pl.DataFrame:
    """The notes are in the order of the message catalogue, which has the gravest first."""
    language = context.language
    kinds = [key[5:] for key in messages("leaderboard", language) if key.startswith("note.")]
    concerned: dict[str, list[str]] = {kind: [] for kind in kinds}
    for variant in variants:
        for kind in _kinds_of(variant, base, ratios.get(variant.name)):
            concerned[kind].append(variant.name)
    concerned["no_profile"] += folders_without_profile(context, variants)

    def text(kind: str, names: list[str]) -> str:
        listed = say("terminal.separator", language).join(names[:_NAMES_LISTED])
        if len(names) > _NAMES_LISTED:
            more = len(names) - _NAMES_LISTED
            listed = say("leaderboard.and_more", language, names=listed, count=more)
            if names == [one.name for one in variants]:
                listed = say("leaderboard.all_variants", language)
        note = say(f"leaderboard.note.{kind}", language)
        return say("leaderboard.noted", language, names=listed, note=note)

    rows = [(kind, names, text(kind, names)) for kind, names in concerned.items() if names]
    return pl.DataFrame(rows, LEADERBOARD_NOTES.schema, orient="row")


def _kinds_of(variant: Variant, base: Variant, ratios: Ratios | None) -> Iterator[str]:
    if ratios is None:
        yield status_of(variant, has_kernels=False)
        return
    if variant.failures:
        yield "partly_failed"
    if len({one.kind == MSPROF_OP for one in (*variant.profiles, *base.profiles)}) > 1:
        yield "tools_differ"
    yield from caveats_of_own(ratios.kernels)
    if variant is not base:
        yield from caveats_of(ratios)
