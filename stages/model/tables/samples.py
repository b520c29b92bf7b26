"""System counters, and the other records that only some captures have."""

from dataclasses import replace
from functools import partial

import polars as pl

from pipeline.chosen import lies_in
from pipeline.table import TEXT, Column, Table
from stages.model.tables.host import MEMORY
from stages.model.tables.raw import narrowed_table, private_table

_READERS = ("decode", "load")
_read_in = partial(lies_in, time="time_ns")

SAMPLES = Table(
    "samples",
    "A reading of a system counter. In order of device, metric, part and time.",
    [
        Column("device", pl.Int32, "The physical device; null for a counter of the host."),
        Column(
            "time_ns",
            pl.Int64,
            "When. A device's rate is of the period that ends then, and the host's of the period "
            "that begins then.",
        ),
        Column("metric", TEXT, "Such as `hbm_read_bandwidth`. See [the list](samples.md#metrics)."),
        Column("part", TEXT, "Which stack, cache, port, core, CPU or module; null for the whole."),
        Column("value", pl.Float64, "The reading, in `unit`."),
        Column("unit", TEXT, "`B`, `B/s`, `%`, `ns`, `1/s` or `packets`. A metric has one unit."),
    ],
    made_by=("samples",),
    in_window=_read_in,
)

READINGS = Table(
    "readings",
    "A reading as its file has it. It may be of a metric that only the vendor's files show, and "
    "it has no value if it only opens the first period of a rate.",
    SAMPLES.columns[:-1],
    made_by=_READERS,
    public=False,
    narrowed=True,
    in_window=_read_in,
)

LOADS = private_table(
    "loads",
    "How busy something was in one sampled period, in percent. `load` is `machine` for all of the "
    "host's CPUs, `cpu` for its busiest, `disk`, or `port` for one way of a port of `port_device`.",
    "advisor",
    load=TEXT,
    port_device=pl.Int32,
    part=TEXT,
    start_ns=pl.Int64,
    duration_ns=pl.Int64,
    usage=pl.Float64,
)

L2_RECORDS = Table(
    "l2_records",
    "The L2 cache's hits and victims in one task, as shares of its requests. In file order.",
    [
        Column("device", pl.Int32),
        *(Column(name, pl.Int64) for name in ("stream", "task_id")),
        *(Column(name, pl.Float64) for name in ("hit_share", "victim_share")),
    ],
    made_by=_READERS,
    public=False,
    narrowed=True,
)
L2_TASKS = replace(
    L2_RECORDS,
    name="l2_tasks",
    columns=[*L2_RECORDS.columns, Column("name", TEXT), Column("start_ns", pl.Int64)],
    made_by=("samples",),
)

CORE_METRICS = narrowed_table(
    "core_metrics",
    "A metric of one core over the whole capture, from sampled counters. `side` is `cube` or "
    "`vector`, and `header` is the vendor's name of the metric.",
    "decode",
    device=pl.Int32,
    side=TEXT,
    core=pl.Int32,
    header=pl.String,
    value=pl.Float64,
)

CANN_MEMORY = replace(
    MEMORY,
    name="cann_memory",
    doc="The rows of `memory` that come from the dump, and not from the framework's records.",
    made_by=("decode",),
    public=False,
)
POOL_EVENTS = narrowed_table(
    "pool_events",
    "An allocation in CANN's own pool, or a release, whose size is negative. The `release_` "
    "columns are those of an allocation's release. "
    "`stated_device` is the record's own number.",
    "decode",
    device=pl.Int32,
    stated_device=pl.Int32,
    thread=pl.UInt32,
    name=TEXT,
    address=pl.UInt64,
    **dict.fromkeys(("time_ns", "size_bytes", "allocated_bytes", "reserved_bytes"), pl.Int64),
    **dict.fromkeys(("release_ns", "release_allocated_bytes", "release_reserved_bytes"), pl.Int64),
)

FUSION_SIZES = tuple(f"{of}_bytes" for of in ("input", "output", "weight", "workspace", "total"))
FUSION_RECORDS = private_table(
    "fusion_records",
    "An op that the graph engine made of several. `originals` are their names, joined by `;`.",
    "decode",
    thread=pl.UInt32,
    tick=pl.Int64,
    name=TEXT,
    originals=pl.String,
    **dict.fromkeys(FUSION_SIZES, pl.Int64),
)
MODEL_NAMES = private_table(
    "model_names", "A graph's name.", "decode", model_id=pl.Int64, model_name=TEXT
)
FUSED_OPS = private_table(
    "fused_ops",
    "A fused op, with its graph.",
    "decode",
    **MODEL_NAMES.schema,
    **FUSION_RECORDS.schema,
)
