"""The CSVs that torch_npu derives: its kernels, its operators and its steps."""

from collections.abc import Iterator

import polars as pl

from pipeline.table import Tables
from pipeline.windows import Large, Windows
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.device import COUNTERS, KERNELS
from stages.model.tables.host import OPS
from stages.model.tables.vendor_layout import CAPTURE, OP_DEVICE_TIMES
from stages.sinks.op_summary import op_summary_in_windows
from stages.sinks.vendor_formatting import microseconds, text
from stages.sinks.vendor_layout.framework_events import on_lines

_KERNEL_HEADERS = {
    "Device_id": "Device_id",
    "Op Name": "Name",
    "OP Type": "Type",
    "Task Type": "Accelerator Core",
    "Task Start Time(us)": "Start Time(us)",
    "Task Duration(us)": "Duration(us)",
    "Task Wait Time(us)": "Wait Time(us)",
    "Block Num": "Block Num",
}
"""The op summary's headers that level 0 keeps, with torch_npu's for them."""

_EXPOSED = pl.col("not_overlapped_ns")
STEP_FIGURES = {
    "Computing": ("computing", pl.col("computing_ns")),
    "Communication(Not Overlapped)": ("communication_not_overlapped", _EXPOSED),
    "Overlapped": ("overlapped", pl.col("overlapped_ns")),
    "Communication": ("communication", pl.col("communication_ns")),
    "Free": ("free", pl.col("free_ns")),
    "Stage": ("stage", pl.col("stage_ns")),
    "Bubble": ("bubble", pl.col("bubble_ns")),
    "Communication(Not Overlapped and Exclude Receive)": (
        "communication_not_overlapped_and_exclude_receive",
        (_EXPOSED - pl.col("bubble_ns")).clip(0),
    ),
    "Preparing": ("preparing", pl.col("preparing_ns").fill_null(0)),
}
"""By header: the column of `analysis.db`, and the figure from `breakdown`."""


def kernel_details(large: Large, tables: Tables, windows: Windows) -> Iterator[pl.DataFrame]:
    is_short = tables[CAPTURE]["level_0"].any() and not large[COUNTERS].height
    listed = windows.filter(large[KERNELS].select("step", "unlisted"), pl.col("unlisted").is_null())
    has_steps, at = listed.count(pl.col("step").is_not_null()), 0
    for cells in op_summary_in_windows(large, windows):
        if is_short:
            cells = cells.select(list(_KERNEL_HEADERS))
        if has_steps:
            steps = listed.between(at, at := at + cells.height).read("step")["step"]
            cells = cells.insert_column(0, steps.cast(pl.String).fill_null("").alias("Step Id"))
        yield cells.rename(_KERNEL_HEADERS)


def operator_details(tables: Tables) -> pl.DataFrame:
    ops = tables[OPS].filter(pl.col("kind") == "op")
    device = ops.select("op_id").join(tables[OP_DEVICE_TIMES], "op_id", maintain_order="left")
    return pl.DataFrame(
        {
            "Name": text(ops["name"]),
            "Input Shapes": text(on_lines(ops["input_shapes"], ";")),
            "Call Stack": text(on_lines(ops["call_stack"], "\n")),
            "Host Self Duration(us)": microseconds(ops["self_ns"]),
            "Host Total Duration(us)": microseconds(ops["duration_ns"]),
            "Device Self Duration(us)": microseconds(device["self_ns"]),
            "Device Total Duration(us)": microseconds(device["total_ns"]),
            "Device Self Duration With AICore(us)": microseconds(device["core_self_ns"]),
            "Device Total Duration With AICore(us)": microseconds(device["core_total_ns"]),
        }
    )


def step_trace_time(tables: Tables) -> pl.DataFrame:
    steps = listed_steps(tables)
    figures = steps.select(**{header: figure for header, (_, figure) in STEP_FIGURES.items()})
    ids = steps.select(Device_id="device", Step="step")
    return ids.hstack([microseconds(figure) for figure in figures])


def listed_steps(tables: Tables) -> pl.DataFrame:
    """The rows of `breakdown` to write, without those in no step if there are steps.

    The vendor's tools take a row with no step to mean that there are no steps.
    """
    rows = tables[BREAKDOWN]
    return rows.drop_nulls("step") if rows["step"].count() else rows
