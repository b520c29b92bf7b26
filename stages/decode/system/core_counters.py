"""`l2_cache` records, and the AI cores' counters where they are sampled and not read per task."""

import numpy as np
import polars as pl

from pipeline.table import Tables
from stages.algorithms.arrays import Array
from stages.decode.metadata_files import event_list
from stages.decode.record_chunks import ChunkRecords
from stages.decode.stream_task_ids import stars_ids
from stages.decode.system.side import Side
from stages.formats import sample_records
from stages.model.dump_metadata import MetricGroup
from stages.model.metric_groups import PmuReadings, divide, sampled_formulas
from stages.model.sample_metrics import joined, readings
from stages.model.tables.samples import CORE_METRICS, L2_RECORDS, READINGS

_L2_EVENTS = (
    {"requests": (0xFB, 0xFC), "hit": (0x90, 0x91), "victim": (0x9C,)},  # 910B, 310B
    {"requests": (0x78, 0x79), "hit": (0x6A,), "victim": (0x71,)},  # 310P
    {"requests": (0x59,), "hit": (0x5B,), "victim": (0x5C,)},  # 910A
)
_SETTINGS_PREFIX = {"cube": "ai_core", "vector": "aiv"}


def decode_l2_cache(side: Side) -> Tables:
    events = _events(side, "l2CacheTaskProfilingEvents")[:8]
    roles = next((one for one in _L2_EVENTS if set(one["requests"]) <= set(events)), None)
    if roles is None:
        detail = (
            "the L2 cache's events in sample.json do not count its requests, so it has no rates."
        )
        side.context.problems.note(side.path, "unknown_metric_group", 1, detail)
        return {}

    def columns(records: ChunkRecords) -> dict[str, Array | pl.Series]:
        fields = records.fields
        is_blank = ~fields["counters"].any(axis=1) & (fields["wide_task"] == 0)
        records.skip(is_blank, "note", "empty_samples", "blank records. The file may be zeroed.")
        counters = fields["counters"].T.astype(np.float64)
        counts = PmuReadings(counters[0], dict(zip(events, counters, strict=False)), 0)
        sums = {name: np.sum([counts.count(e) for e in of], axis=0) for name, of in roles.items()}
        ids = stars_ids(records, side.context)
        shares = {
            f"{name}_share": pl.Series(
                np.where(sums["requests"] > 0, divide(sums[name], sums["requests"]), np.nan),
                nan_to_null=True,
            )
            for name in ("hit", "victim")
        }
        return {"stream": ids["stream"], "task_id": ids["task"], **shares}

    rows = side.records(sample_records.L2_CACHE, columns)
    return {L2_RECORDS: rows.with_columns(device=side.device)} if len(rows) else {}


def decode_core_samples(side: Side) -> Tables:
    """The files have the name of those with tasks' counters, so `sample.json` tells them apart."""
    chip, kind = side.dump.chip, side.files[0].kind
    prefix = _SETTINGS_PREFIX["vector" if kind == "aiVectorCore" else "cube"]
    if side.metadata.sample.get(f"{prefix}_profiling_mode", str, "") != "sample-based":
        if kind == "aiVectorCore":
            detail = "slices of the vector cores' counters per task, which npuflow does not decode."
            side.context.problems.note(
                side.path, "undecoded_file", len(side.files[0].slices), detail
            )
        return {}
    rows = side.sampled(sample_records.CORE_SAMPLE_V6 if chip.is_v6 else sample_records.CORE_SAMPLE)
    if rows.is_empty():
        return {}
    last_cube_core = 35 if chip.is_v6 else 24
    is_vector = (pl.col("core") > last_cube_core) & (kind == "ffts_profile")
    is_vector |= kind == "aiVectorCore"
    sides = {"cube": rows.filter(~is_vector), "vector": rows.filter(is_vector)}
    sides = {name: own for name, own in sides.items() if len(own)}
    return {
        READINGS: joined(_usage(side, name, own) for name, own in sides.items()),
        CORE_METRICS: pl.concat(_metrics(side, name, own) for name, own in sides.items()),
    }


def _usage(side: Side, core_kind: str, rows: pl.DataFrame) -> pl.DataFrame:
    """The share of each period in which a core ran tasks, at the rated clock."""
    assert side.device is not None
    rated_hz, cycles = side.dump.devices[side.device].rated_mhz * 1e6, pl.col("cycles")
    metrics = {
        f"{core_kind}_core_cycles": cycles,
        f"{core_kind}_core_usage": side.count_rate(cycles, "part") * 100 / rated_hz,
    }
    return readings(rows.with_columns(part="core"), **metrics)


def _metrics(side: Side, core_kind: str, rows: pl.DataFrame) -> pl.DataFrame:
    assert side.device is not None
    prefix = _SETTINGS_PREFIX[core_kind]
    events = _events(side, f"{prefix}_profiling_events")
    name = side.metadata.sample.get(f"{prefix}_metrics", str)
    sums = rows.group_by("core").agg(pl.col("cycles", "^counters_.*$").cast(pl.Float64).sum())
    sums = sums.sort("core")
    counters = (one.to_numpy() for one in sums.select("^counters_.*$"))
    counts = dict(zip(events, counters, strict=False))
    totals = PmuReadings(
        sums["cycles"].to_numpy(), counts, side.dump.devices[side.device].rated_mhz
    )
    formulas = sampled_formulas(side.dump.chip, name, events)
    detail = f"there are no formulas for the sampled counters of the group {name:.60}."
    side.context.problems.note(side.path, "unknown_metric_group", not formulas, detail)
    values = (pl.Series(h, formula(totals), nan_to_null=True) for h, formula in formulas.items())
    found = sums.select("core", *values).unpivot(index="core", variable_name="header")
    return CORE_METRICS.conform(found.with_columns(device=side.device, side=pl.lit(core_kind)))


def _events(side: Side, key: str) -> list[int]:
    return MetricGroup("", side.metadata.sample.get(key, event_list)).events
