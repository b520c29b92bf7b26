"""How a module of this package declares its parts of the `decode` stage, as its `PARTS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.context import Context
from pipeline.stage import Stage
from pipeline.table import Table, Tables
from stages.decode.record_chunks import Chunk, DecodeOptions, RecordFamily
from stages.model.profile_kinds import RAW


@dataclass(frozen=True, eq=False, kw_only=True)
class DecodePart(Stage):
    options: type[DecodeOptions] = DecodeOptions
    kinds: Sequence[str] = (RAW,)
    file_kinds: Sequence[str] = ()
    """The data files that it decodes. A file that no part lists is noted as undecoded."""


def chunked_part(
    decode: Callable[[Chunk, Any, Context], Tables], families: Sequence[RecordFamily], *gives: Table
) -> DecodePart:
    """A part that calls `decode` on each chunk of these families' files."""

    def split(options: DecodeOptions, context: Context) -> list[Chunk]:
        return [chunk for family in families for chunk in family.chunks(options, context)]

    file_kinds = [family.kind for family in families]
    return DecodePart(decode, (), gives, "chunk", split=split, file_kinds=file_kinds)
