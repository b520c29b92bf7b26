"""`collectives` and `groups` of a Kineto trace, from event arguments and the trace's header."""

import re
from collections.abc import Sequence

import polars as pl

from stages.algorithms.arrays import nullable
from stages.algorithms.nesting import holder_rows
from stages.algorithms.text_columns import each_distinct
from stages.formats.json_values import Json, section, text_of, whole_number
from stages.load.kineto.kineto_events import MESSAGE_COLUMNS
from stages.load.kineto.trace_header import objects
from stages.model.collective_names import collective_kind
from stages.model.tables.communication import GROUPS

_ELEMENT_BYTES = {
    name: size
    for size, names in {
        1: "Byte Char Bool Float8_e4m3fn Float8_e5m2 Float8_e4m3fnuz Float8_e5m2fnuz",
        2: "Short Half BFloat16 UInt16",
        4: "Int Float UInt32 ComplexHalf",
        8: "Long Double UInt64 ComplexFloat",
        16: "ComplexDouble",
    }.items()
    for name in names.split()
}
_ALGORITHM = r"_(RING|TREE|COLLNET_DIRECT|COLLNET_CHAIN|COLLNET|NVLS_TREE|NVLS|PAT)_"


def describe(kernels: pl.DataFrame, messages: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """Add the columns of `collectives` to the communication kernels.

    Since 2024 the kernel's arguments have them. Before, they come from the `record_param_comms`
    op (`messages`) and the `nccl:*` op around its launch. The kernel's name is the last resort for
    the kind, since an all-to-all, a send and a receive all run as `SendRecv`.
    """
    rows, labels = kernels, [kernels["name"]]
    if kernels["within_ns"].count():
        launch = kernels["thread"], kernels["within_ns"]
        around = messages[nullable(holder_rows(messages, *launch))]
        rows = rows.with_columns(pl.col(name).fill_null(around[name]) for name in MESSAGE_COLUMNS)
        ranges = ops.filter(each_distinct(ops["name"], lambda n: n.str.contains(r"^[nr]ccl:")))
        labels.insert(0, ranges["name"].gather(nullable(holder_rows(ranges, *launch))))
    told = each_distinct(pl.concat([rows["call"], *labels]), _kinds)
    by_source = (pl.lit(told.slice(start, len(rows))) for start in range(0, len(told), len(rows)))
    rows = rows.with_columns(kind=pl.coalesce(*by_source, pl.lit("other")))
    kind = pl.col("kind")
    # `count` is the number of elements in one rank's share, as in HCCL.
    count = pl.when(kind == "reduce_scatter").then("count_out").otherwise("count_in")
    width = pl.col("dtype").cast(pl.String).replace_strict(_ELEMENT_BYTES, default=None)
    return rows.with_columns(
        peer=pl.when(kind == "send").then("target").when(kind == "receive").then("source"),
        count=count,
        size_bytes=count * width,
        sequence=pl.when(pl.col("sequence") >= 0).then("sequence"),
        algorithm=each_distinct(rows["name"], lambda name: name.str.extract(_ALGORITHM)),
    )


def _kinds(names: pl.Series) -> pl.Series:
    kind = collective_kind(pl.col("name").str.replace(r"\(.*", "")).cast(pl.String)
    kinds = names.to_frame("name").select(kind).to_series()
    return kinds.set(kinds == "other", None)


def groups(header: Json, collectives: pl.DataFrame) -> pl.DataFrame:
    """Rows of `groups`: those that the header lists, and those that only the collectives name."""
    columns = ("group", "description", "ranks", "group_size")
    named = collectives.select(columns).drop_nulls("group").unique(maintain_order=True)
    found: dict[str, tuple[str | None, list[int] | None]] = {}
    for name, role, ranks, size in named.rows():
        if name not in found or found[name][1] is None:
            found[name] = role, _members(re.findall(r"\d+", ranks or ""), size)
    for one in objects(section(header, "distributedInfo").get("pg_config")):
        name, listed = str(text_of(one.get("pg_name"))), one.get("ranks")
        ranks = _members(listed if isinstance(listed, list) else [], one.get("pg_size"))
        found[name] = text_of(one.get("pg_desc")), ranks or found.get(name, (None, None))[1]
    made_as = dict(collectives.select("group", "npu_group").drop_nulls().unique().rows())
    rows = [
        (name, made_as.get(name, name), None if role in (None, "undefined") else role, ranks)
        for name, (role, ranks) in sorted(found.items())
    ]
    return pl.DataFrame(rows, schema=GROUPS.schema, orient="row")


def _members(listed: Sequence[object], stated_size: object) -> list[int] | None:
    """A group's ranks. PyTorch's short form `[0, 8, 16, ..., 1016]` is filled in, if it fits."""
    ranks = [rank for rank in map(whole_number, listed) if rank is not None]
    size = whole_number(stated_size) or len(ranks)
    if len(ranks) >= size:
        return ranks or None
    if len(ranks) < 3 or ranks[1] <= ranks[0]:
        return None
    whole = range(ranks[0], ranks[0] + size * (ranks[1] - ranks[0]), ranks[1] - ranks[0])
    fits = list(whole[: len(ranks) - 1]) == ranks[:-1] and whole[-1] == ranks[-1]
    return list(whole) if fits and size <= 1 << 20 else None
