"""The tables of a comparison of two runs.

Every time, size and call count is a mean for one step on one device; a capture with no steps
counts as one step. A figure is 0 where a side recorded that kind of data and has none of this
row, and null where it did not record it.
"""

import polars as pl

from pipeline.table import TEXT, Column, DataType, Table


def _both(name: str, dtype: DataType, doc: str) -> tuple[Column, Column]:
    return Column(f"base_{name}", dtype, doc), Column(f"other_{name}", dtype, "The other side's.")


def _table(name: str, doc: str, *columns: Column) -> Table:
    return Table(f"compare_{name}", doc, columns, ("compare",), run_wide=True, summary=True)


def _compared(unit: str, doc: str) -> tuple[Column, ...]:
    return (
        *_both(unit, pl.Int64, doc),
        Column(f"diff_{unit}", pl.Int64, "Other less base."),
        Column("ratio", pl.Float64, "Other over base. 1 if both are 0; null if only base is."),
    )


_ONLY_IN = Column("only_in", TEXT, "`base` or `other`, if just that side has it.")
_CALLS = _both("calls", pl.Float64, "Calls in a step.")
_PER_CALL = (
    *_both("mean_ns", pl.Int64, "The mean of one call."),
    *_both("min_ns", pl.Int64, "The shortest call."),
    *_both("max_ns", pl.Int64, "The longest call."),
)
_NOISE = (
    *_both("trimmed_ns", pl.Int64, "The mean without the highest and lowest steps."),
    *_both("spread_ns", pl.Int64, "The standard deviation across steps; null for one step."),
    Column("noise_ns", pl.Int64, "Trimmed means that differ by no more than this are noise."),
    Column(
        "verdict",
        TEXT,
        "`slower`, `faster`, `noise` or `same`; `untested` where each side has just one step.",
    ),
)
_TOTALS = (_ONLY_IN, *_compared("ns", "Summed duration in a step."), *_CALLS, *_PER_CALL)
_OP_TYPE = Column(
    "op_type", TEXT, "The operator; on both sides the kernel's name, if either has no types."
)
_OPERATOR = Column("name", TEXT, "The outermost framework op, after the name map.")
_COLLECTIVE = Column("kind", TEXT, "As in `collectives`.")

COMPARE_SIDES = _table(
    "sides",
    "What one side is made of. The base comes first.",
    Column("side", TEXT, "`base` or `other`."),
    Column("path", pl.String, "Its profile, or the folder that holds all of them."),
    Column("platform", TEXT, "`npu` or `gpu`."),
    Column("profile_count", pl.Int64, "How many were compared."),
    Column("device_count", pl.Int64, "How many, over all those profiles."),
    Column("steps", pl.List(pl.Int64), "The steps that were compared; empty if it has none."),
    Column("paired_profile", pl.String, "The profile whose ops are in `compare_operator_pairs`."),
    Column("paired_steps", pl.List(pl.Int64), "The steps of it that those figures are means of."),
    Column("bound", TEXT, "What bounds its step: `compute`, `communication`, `host` and so on."),
    Column("bound_text", pl.String, "The same in a sentence, as `analyze` says it."),
)

COMPARE_NOTES = _table(
    "notes",
    "Something to know before trusting the figures.",
    Column("kind", TEXT, "A stable name for it."),
    Column("text", pl.String, "What it is, in a sentence or two."),
)

COMPARE_PHASES = _table(
    "phases",
    "The whole steps of one phase of serving. The other tables are of one phase only.",
    Column("phase", TEXT, "`prefill`, `mixed` or `decode`."),
    *_both("steps", pl.Int64, "How many steps it has."),
    *_compared("ns", "The mean step."),
    *_both("median_ns", pl.Int64, "The median step."),
    *_both("p99_ns", pl.Int64, "The shortest step that 99% of them do not exceed."),
)

COMPARE_OVERALL = _table(
    "overall",
    "A part of the step, each before its own parts. The parts of a row add up to it exactly.",
    Column(
        "metric",
        TEXT,
        "From `step_time`: `step`, `computing`, `uncovered_communication` and `idle`. The vendor's "
        "view: `e2e`, `free`, `outside_e2e`, `communication` and `overlapped`. Or a part of one, "
        "such as `matmul` or `wait`. `idle` is `free` plus `outside_e2e`.",
    ),
    Column("label", TEXT, "Its title, as msprof-analyze has it where it has one."),
    Column("parent", TEXT, "The metric that it is a part of."),
    Column("depth", pl.Int32, "How many parents it has."),
    *_compared("ns", "Time in a step."),
    *_both("share", pl.Float64, "Of the side's `e2e`, from 0 to 1."),
    *_both("calls", pl.Float64, "Kernels in a step, for computing and its parts."),
    *_NOISE,
)

COMPARE_PEAK_MEMORY = _table(
    "peak_memory",
    "The most device memory in use at once, on any device of a side.",
    Column("metric", TEXT, "`peak_allocated` or `peak_reserved` by the framework; `peak_process`."),
    Column("label", TEXT, "Its title."),
    *_compared("bytes", "The peak."),
)

COMPARE_WATERFALL = _table(
    "waterfall",
    "A cause of the change in step time, largest first. Each column of time adds up exactly to "
    "that of `step` in `compare_overall`.",
    Column("cause", TEXT, "An op type, or a part of the step."),
    Column("area", TEXT, "`computing`, `uncovered_communication`, or `free` for all idle time."),
    _ONLY_IN,
    *_compared("ns", "Time in a step."),
    Column("running_ns", pl.Int64, "The base's step time plus the differences up to this one."),
    *_NOISE,
    Column("metric", TEXT, "Its row of `compare_overall`; null for an op type."),
)

COMPARE_KERNELS = _table(
    "kernels", "The compute kernels of one op type.", _OP_TYPE, *_TOTALS, *_NOISE
)

COMPARE_KERNEL_CORES = _table(
    "kernel_cores",
    "The compute kernels of one op type on one kind of core.",
    _OP_TYPE,
    Column("task_type", TEXT, "The core; null unless both sides recorded cores."),
    *_TOTALS,
)

COMPARE_KERNEL_SHAPES = _table(
    "kernel_shapes",
    "The compute kernels of one op type and input shapes.",
    _OP_TYPE,
    Column("input_shapes", TEXT, "As in `kernels`; null unless both sides recorded shapes."),
    *_TOTALS,
)

COMPARE_OPERATORS = _table(
    "operators",
    "The outermost framework ops of one name.",
    _OPERATOR,
    _ONLY_IN,
    *_compared("ns", "The compute kernels and copies that they launched in a step."),
    *_CALLS,
    *_NOISE,
)

COMPARE_OPERATOR_PAIRS = _table(
    "operator_pairs",
    "An outermost framework op and its match on the other side, in the order of the step.",
    Column("place", pl.Int64, "Its place, from 1."),
    *_both("name", TEXT, "The op's name; null if the side has no match."),
    _ONLY_IN,
    *_compared("ns", "Summed duration of the compute kernels and copies that it launched."),
    *_both("bytes", pl.Int64, "Device memory that it allocated."),
    *_both("input_shapes", TEXT, "As in `ops`."),
    *_both("input_dtypes", TEXT, "As in `ops`."),
    *_both("kernels", TEXT, "The names of its kernels, longest first and at most 5, by `; `."),
)

COMPARE_MODULES = _table(
    "modules",
    "The calls of one module or optimizer, forward or backward.",
    Column("phase", TEXT, "`forward` or `backward`."),
    Column("path", TEXT, "Its name after those of the modules around it, joined by `/`."),
    _ONLY_IN,
    *_compared("ns", "Its compute kernels and copies in a step; forward, with submodules'."),
    *_both("self_ns", pl.Int64, "The same without submodules."),
    *_CALLS,
)

COMPARE_API = _table(
    "api",
    "The host calls of one name, nested ones too.",
    Column("layer", TEXT, "`framework` for a row of `ops`, else the `level` in `api`."),
    Column("name", TEXT, "The op or the call."),
    *_TOTALS,
    *_both("self_ns", pl.Int64, "For a framework op, the time outside the ops that it called."),
)

COMPARE_COLLECTIVES = _table(
    "collectives", "The collectives of one kind.", _COLLECTIVE, *_TOTALS, *_NOISE
)

COMPARE_TRANSFERS = _table(
    "transfers",
    "The link-level tasks of one name, within the collectives of one kind.",
    _COLLECTIVE,
    Column("name", TEXT, "As in `transfers`."),
    *_TOTALS,
)

COMPARE_GROUPS = _table(
    "groups",
    "The collectives of one communication group.",
    Column(
        "group",
        TEXT,
        "Its role, such as `dp`, if both sides state roles; else `group 0` and so on, in the "
        "order in which a rank first uses them.",
    ),
    *_TOTALS,
    *_both("uncovered_ns", pl.Int64, "The part in which no compute kernel ran."),
)

COMPARE_MEMORY = _table(
    "memory",
    "The device memory that the outermost framework ops of one name allocated.",
    _OPERATOR,
    _ONLY_IN,
    *_compared("bytes", "Allocated in a step: a sum, not a peak."),
    *_both("held_ns", pl.Int64, "Summed lifetime of the allocations that were freed."),
    *_CALLS,
)

COMPARISON = tuple(one for one in globals().values() if isinstance(one, Table))
"""Every table above, in order. The table of a kind that was not asked for is empty."""
