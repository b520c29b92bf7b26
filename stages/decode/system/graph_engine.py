"""`task_memory_info`, `fusion_op_info` and `graph_id_map`: CANN's own pool, and its fused ops."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import TEXT, Tables
from pipeline.windows import Large, Windows
from stages.algorithms.arrays import Array, nullable
from stages.algorithms.nesting import holder_rows
from stages.algorithms.text_columns import each_distinct
from stages.decode.dictionaries import read_dictionaries
from stages.decode.record_chunks import ChunkRecords
from stages.decode.system.side import Side
from stages.formats import sample_records
from stages.formats.cann_records import NONE_32
from stages.formats.sample_records import MAX_FUSED
from stages.model.cann_enums import MODEL_LEVEL
from stages.model.tables.raw import SPANS
from stages.model.tables.samples import (
    CANN_MEMORY,
    FUSED_OPS,
    FUSION_RECORDS,
    FUSION_SIZES,
    MODEL_NAMES,
    POOL_EVENTS,
)

_TOTALS = ("allocated_bytes", "reserved_bytes")


def decode_pool_events(side: Side) -> Tables:
    """An allocation ends with the next event of its op at its address, if that is a release."""
    rows = side.records(sample_records.POOL_EVENT)
    if rows.is_empty():
        return {}
    size, block = pl.col("size_bytes"), ("device", "name", "address")
    rows = rows.with_columns(time_ns=side.dump.host_clock.wall_ns(rows["tick"].to_numpy()))
    released = {"release_ns": "time_ns", **{f"release_{name}": name for name in _TOTALS}}
    events = rows.sort("time_ns", maintain_order=True).with_columns(
        pl.when(size > 0, size.shift(-1) < 0).then(pl.col(of).shift(-1)).over(block).alias(name)
        for name, of in released.items()
    )
    hashes = side.context.once(read_dictionaries).hashes
    events = events.with_columns(name=hashes.get(events["name"].to_numpy()), stated_device="device")
    if len(side.dump.devices) == 1:  # a record may have the process's own index of the device
        events = events.with_columns(device=next(iter(side.dump.devices)))

    own = events.with_columns(component=pl.lit("cann", TEXT))
    allocations = own.with_columns(
        name=each_distinct(own["name"], lambda name: "cann::" + name), kind=pl.lit("allocation")
    )
    totals = own.select("device", "component", "time_ns", *_TOTALS, kind=pl.lit("sample"))
    memory = pl.concat(map(CANN_MEMORY.conform, [allocations.filter(size > 0), totals]))
    return {POOL_EVENTS: events, CANN_MEMORY: memory}


def decode_fusions(side: Side) -> Tables:
    names = side.context.once(read_dictionaries)

    def columns(records: ChunkRecords) -> dict[str, Array | pl.Series]:
        fields = records.fields
        records.skip_bad_counts(fields["count"] > MAX_FUSED)
        originals = pl.select(
            pl.when(pl.Series(fields["count"] > place))
            .then(names.hashes.of(hashes).cast(pl.String))
            .alias(str(place))
            for place, hashes in enumerate(fields["originals"].T)
        )
        listed = originals.select(pl.concat_str(pl.all(), separator=";", ignore_nulls=True))
        return {
            "thread": fields["thread"],
            "tick": fields["tick"],
            "name": names.hash_names(fields["name"], records.good),
            "originals": listed.to_series(),
            **dict(zip(FUSION_SIZES, fields["sizes"].T, strict=True)),
        }

    return {FUSION_RECORDS: side.records(sample_records.FUSION, columns)}


def decode_model_names(side: Side) -> Tables:
    hashes = side.context.once(read_dictionaries).hashes

    def columns(records: ChunkRecords) -> dict[str, Array | pl.Series]:
        model, graph = records.fields["model"], records.fields["graph"]
        ids = np.where(model == NONE_32, graph, model)
        return {"model_id": ids, "model_name": hashes.of(records.fields["name"])}

    return {MODEL_NAMES: side.records(sample_records.GRAPH_NAME, columns)}


def place_fusions(tables: Tables, options: Options, context: Context) -> Tables:
    """A fused op belongs to the graph whose call holds its record."""
    fusions = tables[FUSION_RECORDS]
    if fusions.is_empty():
        return {FUSED_OPS: FUSED_OPS.empty()}
    calls = tables[SPANS].filter(level=MODEL_LEVEL)
    spans = calls.select("thread", start_ns="tick", duration_ns=pl.col("end") - pl.col("tick"))
    holders = nullable(holder_rows(spans, fusions["thread"], fusions["tick"]))
    rows = fusions.with_columns(model_id=calls["item"].gather(holders).cast(pl.Int64, strict=False))
    names = tables[MODEL_NAMES].unique("model_id", keep="last")
    return {
        FUSED_OPS: FUSED_OPS.conform(rows.join(names, "model_id", "left", maintain_order="left"))
    }


def place_spilled_fusions(
    large: Large, small: Tables, options: Options, windows: Windows
) -> Tables:
    calls = SPANS.empty()
    if len(small[FUSION_RECORDS]):
        calls = windows.filter(large[SPANS], pl.col("level") == MODEL_LEVEL).read()
    return place_fusions({**small, SPANS: calls}, options, windows.context)
