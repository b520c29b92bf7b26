"""How the vendor's timelines and databases spell what our tables leave null."""

import polars as pl

from pipeline.table import TEXT, Tables
from stages.algorithms.text_columns import each_distinct
from stages.formats.cann_records import NONE_32
from stages.model.tables.host import HOST_OPS
from stages.model.tables.vendor_layout import CAPTURE, GROUP_NAMES, LINKED_COLLECTIVES
from stages.sinks.vendor_formatting import MISSING

INVALID = "INVALID_TYPE"
COPY = "MEMCPY_ASYNC"


def word(value: str) -> pl.Expr:
    return pl.lit(value, TEXT)


def text_or(column: str, missing: str = MISSING) -> pl.Expr:
    return pl.col(column).fill_null(word(missing))


def prefixed(prefix: str, names: pl.Series) -> pl.Series:
    return each_distinct(names, lambda name: prefix + name)


def id_or_none(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.Int64).fill_null(NONE_32)


def enum_name(column: str) -> pl.Expr:
    """A field of a sub-task. It is `N/A` with no record, and invalid where it does not apply."""
    return pl.when(pl.col("name").is_null()).then(word(MISSING)).otherwise(text_or(column, INVALID))


CONNECTION = pl.col("connection").fill_null(-1)


def task_type() -> pl.Expr:
    of_host = pl.when(pl.col("host_type") != "FFTS_PLUS").then("host_type")
    return pl.coalesce(of_host, "device_type", word("Other"))


def process_id(tables: Tables) -> int:
    """Where no dump states it: the id of a process is that of its first thread."""
    known = pl.concat([tables[CAPTURE]["pid"].drop_nulls(), tables[HOST_OPS]["thread"].bottom_k(1)])
    return int(known[0]) if known.count() else 0


def named_collectives(tables: Tables) -> pl.DataFrame:
    """`linked_collectives` with `group_name`, and with a `number` that counts through devices."""
    runs = tables[LINKED_COLLECTIVES].join(
        tables[GROUP_NAMES], "group", "left", maintain_order="left"
    )
    name = pl.col("group_name").cast(pl.String).fill_null(MISSING)
    name = pl.when("is_fused").then(name + " Aicpu").otherwise(name)
    return runs.with_columns(group_name=name.cast(TEXT), number=pl.int_range(pl.len()))


def global_thread(pid: int) -> pl.Expr:
    return pl.col("thread").cast(pl.Int64) + (pid << 32)
