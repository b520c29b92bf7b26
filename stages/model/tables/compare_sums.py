"""Private tables of a comparison: each profile's sums by step, which are small to join."""

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.columns import DEVICE

SUMS = (
    pl.len().alias("calls"),
    pl.col("duration_ns").sum().alias("total_ns"),
    pl.col("duration_ns").min().alias("min_ns"),
    pl.col("duration_ns").max().alias("max_ns"),
)
_SUMS = "calls total_ns min_ns max_ns"


def _table(name: str, doc: str, texts: str, numbers: str, flags: str = "") -> Table:
    """A table with a `step` column. The last three arguments list column names by type."""
    columns = [
        Column("step", pl.Int64),
        *(Column(text, TEXT) for text in texts.split()),
        *(Column(number, pl.Int64) for number in numbers.split()),
        *(Column(flag, pl.Boolean) for flag in flags.split()),
    ]
    return Table(f"compared_{name}", doc, columns, made_by=("compare",), public=False)


STEP_SAMPLES = _table(
    "samples",
    "One step on one device: what the profile recorded, and the vendor's view of its time. "
    "`mark_ns` is the length of the step's mark, and `edge_ns` is as in `compared_edges`. "
    "`lacks_lead`: it begins at its first kernel, since nothing shows the idle time before that.",
    "platform phase",
    "mark_ns edge_ns overlapped_ns free_ns free_host_ns free_stream_ns free_copy_ns device",
    "has_starts has_kernels has_launchers has_cores has_types has_shapes is_partial lacks_lead",
)
KERNEL_SUMS = _table(
    "kernels",
    "Compute kernels. `category` follows the launching op, and `own_category` the kernel alone.",
    "name op_type task_type input_shapes category own_category",
    _SUMS,
)
OP_SUMS = _table(
    "outline",
    "A framework op or annotation. Figures include its children's. `outer`: no op contains it.",
    "name key input_shapes input_dtypes kernels",
    "op_id parent_id kernel_count total_ns size_bytes held_ns",
    "outer is_annotation",
)
MODULE_SUMS = _table("modules", "Calls of a module.", "phase path", "calls total_ns self_ns")
API_SUMS = _table("api", "Host calls.", "layer name", f"{_SUMS} self_ns")
COLLECTIVE_SUMS = _table(
    "collectives", "Collectives.", "kind role numbered_group", f"{_SUMS} uncovered_ns"
)
TRANSFER_SUMS = _table("transfers", "Link-level tasks.", "kind name", _SUMS)
PEAKS = _table("peaks", "The most memory in a step.", "metric", "size_bytes")

PROFILE_SUMS = tuple(one for one in globals().values() if isinstance(one, Table))

CAPTURE_EDGES = Table(
    "compared_edges",
    "How much more idle time a step holds because the capture starts or ends with it.",
    [DEVICE, Column("step", pl.Int64), Column("edge_ns", pl.Int64)],
    made_by=("compare",),
    public=False,
)

INFERRED_VENDOR_TIMES = Table(
    "compared_inferred_times",
    "The vendor's view of each inferred step, as in `compared_samples`.",
    [
        DEVICE,
        *(Column(name, pl.Int64) for name in ("step", "overlapped_ns", "free_ns", "free_copy_ns")),
        *(Column(f"free_{cause}_ns", pl.Int64) for cause in ("host", "stream")),
    ],
    made_by=("compare",),
    public=False,
)
