"""Whether a profile is of NPUs or of GPUs. A profile of the host alone has no `devices` to tell."""

from pipeline.table import TEXT, Column, Table, Tables

PLATFORM = Table(
    "platform",
    "One row, from a reader whose profiles can be of either platform. No row means `npu`.",
    [Column("platform", TEXT, "`npu` or `gpu`.")],
    made_by=("load",),
    public=False,
)


def platform_of(tables: Tables) -> str:
    return str(tables[PLATFORM]["platform"].first() or "npu")
