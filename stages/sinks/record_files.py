"""The vendor's CSVs of mstx and of the graph engine. Each function gives the file of its name."""

import polars as pl

from pipeline.table import TEXT, Tables
from stages.algorithms.arrays import scaled_round
from stages.assemble.graph_iterations import ITERATION, all_reduces, iterations
from stages.model.marked_ranges import NO_DOMAIN
from stages.model.sample_metrics import KB
from stages.model.tables.ranges import MARKED_RANGES
from stages.model.tables.raw import SELECTED_MARKS
from stages.model.tables.samples import FUSED_OPS, FUSION_SIZES, POOL_EVENTS
from stages.sinks.vendor_formatting import REPEAT_MARK, microseconds, text, timestamp


def msprof_tx(tables: Tables) -> pl.DataFrame:
    """A row for each whole run on a device. A message that has none is the host's."""
    is_whole = pl.col("device_duration_ns").is_not_null()
    rows = tables[MARKED_RANGES].filter(
        is_whole | (~is_whole.any().over("message_id") & pl.col("message_id").is_first_distinct())
    )
    is_unnamed = pl.col("domain").is_null() & pl.col("mark_id").is_not_null()
    rows = rows.with_columns(
        pl.when(is_whole).then(pl.col("device", "device_start_ns")).name.keep(),
        domain=pl.when(is_unnamed).then(pl.lit(NO_DOMAIN, TEXT)).otherwise("domain"),
    )
    return pl.DataFrame(
        {
            "Device_id": rows["device"].cast(pl.String).fill_null("host"),
            "pid": rows["process"],
            "tid": rows["thread"],
            "category": rows["category"],
            "event_type": rows["event"],
            "payload_type": rows["payload_type"],
            "payload_value": rows["payload"],
            "Start_time(us)": timestamp(rows["start_ns"]),
            "End_time(us)": timestamp(rows["start_ns"] + rows["duration_ns"]),
            "message_type": rows["message_type"],
            "message": text(rows["name"]),
            "domain": text(rows["domain"]),
            "Device Start_time(us)": timestamp(rows["device_start_ns"]),
            "Device End_time(us)": timestamp(rows["device_start_ns"] + rows["device_duration_ns"]),
        }
    )


def _kb(sizes: pl.Series) -> pl.Series:
    return pl.Series(scaled_round(sizes.to_numpy() / KB, 1000) / 1000, nan_to_null=True)


def _totals(rows: pl.DataFrame, label: str = "", prefix: str = "") -> dict[str, pl.Series]:
    return {
        f"{label}Total {total.title()}(KB)": _kb(rows[f"{prefix}{total}_bytes"])
        for total in ("allocated", "reserved")
    }


def memory_record(tables: Tables) -> pl.DataFrame:
    rows = tables[POOL_EVENTS]
    return pl.DataFrame(
        {
            "Device_id": rows["device"],
            "Component": pl.repeat("GE", len(rows), eager=True),
            "Timestamp(us)": timestamp(rows["time_ns"]),
            **_totals(rows),
            "Device": "NPU:" + rows["stated_device"].cast(pl.String),
        }
    )


def operator_memory(tables: Tables) -> pl.DataFrame:
    rows = tables[POOL_EVENTS].filter(pl.col("size_bytes") > 0)
    rows = rows.sort("release_ns", nulls_last=True, maintain_order=True)
    return pl.DataFrame(
        {
            "Device_id": rows["device"],
            "Name": text(rows["name"]).fill_null(""),
            "Size(KB)": _kb(rows["size_bytes"]),
            "Allocation Time(us)": timestamp(rows["time_ns"]),
            "Duration(us)": microseconds(rows["release_ns"] - rows["time_ns"]),
            **_totals(rows, "Allocation "),
            **_totals(rows, "Release ", "release_"),
            "Device": "NPU:" + rows["stated_device"].cast(pl.String),
        }
    )


def fusion_op(tables: Tables) -> pl.DataFrame:
    rows = tables[FUSED_OPS].drop_nulls("model_id")
    sizes = {
        f"Memory {size.removesuffix('_bytes').title()}(KB)": rows[size] / KB
        for size in FUSION_SIZES
    }
    return pl.DataFrame(
        {
            "Device_id": pl.repeat("host", len(rows), eager=True),
            "Model Name": text(rows["model_name"]).fill_null(""),
            "Model ID": rows["model_id"],
            "Fusion Op": text(rows["name"]),
            "Original Ops": text(rows["originals"].cast(TEXT)),
            **sizes,
        }
    )


def step_trace(tables: Tables) -> pl.DataFrame:
    """The vendor prints 0 for a mark that an iteration does not have, and for what needs it."""
    marks = tables[SELECTED_MARKS]
    rows = iterations(marks)
    if rows.is_empty():
        return rows
    forward, backward_end, end = rows["forward_ns"], rows["backward_end_ns"], rows["end_ns"]
    cells = {
        "Device_id": rows["device"],
        "Iteration ID": rows["iteration"],
        "FP Start(us)": timestamp(forward.fill_null(0)),
        "BP End(us)": timestamp(backward_end.fill_null(0)),
        "Iteration End(us)": timestamp(end),
        "Iteration Time(us)": microseconds(end - rows["start_ns"]),
        "FP to BP Time(us)": microseconds((backward_end - forward).fill_null(0)),
        "Iteration Refresh(us)": microseconds((end - backward_end).fill_null(0)),
        "Data Aug Bound(us)": microseconds(rows["input_wait_ns"].fill_null(0)),
        "Model ID": rows["model_id"].reinterpret(signed=False),
    }
    if forward.count():
        reduces = all_reduces(marks).with_columns(place=pl.int_range(pl.len()).over(ITERATION))
        keys = [*ITERATION, "end_ns"]
        for (place,), own in reduces.sort("place").group_by("place", maintain_order=True):
            own = rows.select(keys).join(own, keys, "left", maintain_order="left")
            cells[f"Reduce Start(us){REPEAT_MARK}{place}"] = timestamp(own["start_ns"])
            cells[f"Reduce Duration(us){REPEAT_MARK}{place}"] = microseconds(own["duration_ns"])
    return pl.DataFrame(cells)
