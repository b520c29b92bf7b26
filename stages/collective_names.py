"""What the name of a collective says, in HCCL's and NCCL's spellings."""

import polars as pl

from pipeline.table import TEXT

POINT_TO_POINT = ("send", "receive", "send_receive")

# The first match wins, so a name comes before any that it contains.
_KINDS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast|bcast": "broadcast",
    "sendrecv": "send_receive",
    "send": "send",
    "receive|recv": "receive",
    "barrier": "barrier",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}


def collective_kind(name: pl.Expr) -> pl.Expr:
    """The `kind` column of `collectives`."""
    plain = name.cast(pl.String).str.to_lowercase().str.replace_all("_", "", literal=True)
    kinds = (pl.when(plain.str.contains(word)).then(pl.lit(kind)) for word, kind in _KINDS.items())
    return pl.coalesce(*kinds, pl.lit("other")).cast(TEXT)
