"""The load of a job's experts: a heat map of ranks and layers, and each layer's busiest rank."""

import polars as pl

from stages.model.busiest_experts import busiest_ranks, rank_loads
from stages.sinks.report.heat_maps import expert_map
from stages.sinks.report.page_model import Block
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.wording import Wording

LAYERS_SHOWN = 20


def expert_blocks(
    expert_load: pl.LazyFrame | None, ranks: pl.DataFrame, words: Wording
) -> list[Block | None]:
    """`ranks` are the job's rows of `stragglers`."""
    if expert_load is None:
        return []
    loads = rank_loads(expert_load, ranks)
    busiest = busiest_ranks(loads)
    if busiest.is_empty():
        return []
    rows = busiest.head(LAYERS_SHOWN).with_columns(
        pl.when(pl.col("rank").is_null()).then(words.profile_column),
        pl.when(pl.lit(busiest["stage"].n_unique() > 1)).then("stage"),
        pl.col("tokens", "mean_tokens").round(),
    )

    def field(column: str, style: str, bar: bool = False) -> Field:
        return Field(column, style, bar=bar, title=words.say(f"experts.column.{column}"))

    fields = [
        *(Field("stage", "id"), field("layer", "id"), field("rank", "id")),
        *(Field("profile", "name"), field("expert_ns", "time"), field("mean_ns", "time")),
        *(field("excess_ns", "time", True), field("tokens", "count")),
        field("mean_tokens", "count"),
    ]
    cut = words.cut(LAYERS_SHOWN, busiest.height, "expert_load")
    note = words.join([words.say("experts.table.note"), cut])
    table = page_table(words, words.say("experts.table.title"), rows, fields, note)
    return [expert_map(loads, words), table]
