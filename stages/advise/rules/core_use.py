"""The rules `ai_cpu`, `block_count` and `pipe_bound`: underused cores."""

from collections.abc import Mapping
from typing import Any

import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from stages.advise.device_view import SPAN, DeviceView
from stages.advise.instances import top_names, with_waste
from stages.advise.rule import NPU, Finding, Outcome, Reach, Rule, RuleOptions
from stages.algorithms.intervals import Intervals, bounds
from stages.model.counter_columns import PIPES
from stages.model.tables.analysis import EFFICIENCY
from stages.model.tables.device import COUNTERS, DEVICES

_DURATION = pl.col("duration_ns")
ON_CORES = pl.col("kind") != "ai_cpu"
_SHAPES = pl.col("input_shapes").cast(pl.String).fill_null("")
# Operators that fall back on the AI CPU in common use, and have their own hint in the catalogue.
_HINTS = {"index": "Index", "non_zero": "NonZero", "arg_min": "ArgMin"}


class KernelOptions(RuleOptions):
    min_duration_us: NonNegativeFloat = Field(
        20, description="Shorter kernels are left out: starting them is most of their time."
    )
    min_share: NonNegativeFloat = Field(
        0.01, description="Fires when the cost is this share of the computing time."
    )

    def is_long(self) -> pl.Expr:
        return self.min_duration_us * 1e3 <= _DURATION


class AiCpuOptions(RuleOptions):
    min_duration_us: NonNegativeFloat = Field(
        20, description="Fires on an AI CPU kernel this long."
    )


class BlockOptions(KernelOptions):
    cube_cores: PositiveInt | None = Field(None, description="Default: what the profile states.")
    vector_cores: PositiveInt | None = Field(None, description="Default: what the profile states.")


class PipeOptions(KernelOptions):
    bound_ratio: PositiveFloat = Field(
        0.8, description="A kernel is bound when one pipe works this share of its cycles."
    )


def kernel_finding(
    view: DeviceView,
    options: KernelOptions,
    key: str,
    kernels: pl.DataFrame,
    note: pl.Expr,
    values: Mapping[str, object] | None = None,
) -> Finding | None:
    """A finding of `kernels`, or None if they waste under `min_share` of the computing time."""
    lost = view.lost_computing(kernels)
    if not lost or lost.length < options.min_share * view.computing.length:
        return None
    values = {"count": kernels.height, "names": top_names(kernels), **(values or {})}
    return view.finding(
        key,
        kernels,
        values,
        during="always",
        lost=lost,
        note=note,
        distinct=("name", "input_shapes"),
    )


def ai_cpu(view: DeviceView, options: AiCpuOptions) -> Outcome:
    """Operators that fell back on the AI CPU."""
    on_cpu = view.compute_kernels(where=pl.col("kind") == "ai_cpu")
    if on_cpu.is_empty() and not view.has_compute_kernel(pl.col("core").is_not_null()):
        raise view.lacks("cores")
    if not (on_cpu["duration_ns"] >= options.min_duration_us * 1e3).any():
        return None
    seen = " ".join(map(str, [*on_cpu["name"].unique(), *on_cpu["op_type"].unique()]))
    hints = [hint for hint, word in _HINTS.items() if word in seen]
    if any("DOUBLE" in dtypes for dtypes in on_cpu["input_dtypes"].unique().drop_nulls()):
        hints.insert(0, "double")
    hints = ["steering"] if _steers_the_cores(view, on_cpu) else ["advice", *hints]
    key = "computation.ai_cpu"
    return view.finding(
        key,
        on_cpu,
        {"count": on_cpu.height, "names": top_names(on_cpu)},
        during="always",
        lost=view.lost_computing(on_cpu),
        advice=view.sentences(key, *hints),
        note=pl.concat_str("input_shapes", "input_dtypes", separator=" ", ignore_nulls=True),
        distinct=("name", "input_shapes"),
    )


def _steers_the_cores(view: DeviceView, on_cpu: pl.DataFrame) -> bool:
    """Whether most AI CPU time is in kernels that run beside a kernel of their name on the cores.
    That is one operator with its scheduler, and no fallback."""
    is_namesake = pl.col("name").is_in(on_cpu["name"].unique().implode())
    on_cores = Intervals.of(view.compute_kernels(*SPAN, where=ON_CORES & is_namesake))
    beside = on_cpu.filter(on_cores.covered(*bounds(on_cpu)) > 0)
    return 2 * beside["duration_ns"].sum() > on_cpu["duration_ns"].sum()


def block_count(view: DeviceView, options: BlockOptions) -> Outcome:
    """Kernels whose blocks do not fill the cores in their last round."""
    blocks = pl.col("block_num")
    if not view.has_compute_kernel(blocks > 0):
        raise view.lacks("blocks")
    cube = options.cube_cores or device_fact(view, "cube_cores")
    vector = options.vector_cores or device_fact(view, "vector_cores")
    if not cube:
        raise view.lacks("core_counts")
    by_type = {"AI_CORE": cube, "MIX_AIC": cube, "AI_VECTOR_CORE": vector, "MIX_AIV": vector}
    cores = pl.coalesce(
        pl.when(pl.col("task_type") == name).then(count) for name, count in by_type.items() if count
    )
    if not view.has_compute_kernel(cores.is_not_null() & (blocks > 0)):
        has_types = view.has_compute_kernel(pl.col("task_type").is_not_null())
        raise view.lacks("core_counts" if has_types else "cores")
    uneven = view.compute_kernels(where=options.is_long() & (blocks % cores > 0))
    if uneven.is_empty():
        return None
    uneven = uneven.with_columns(cores=cores)
    slots = (blocks // pl.col("cores") + 1) * pl.col("cores")
    return kernel_finding(
        view,
        options,
        "computation.block_count",
        with_waste(uneven, _DURATION * (1 - blocks / slots)),
        pl.format("{} blocks / {} cores; {}", blocks, "cores", _SHAPES),
    )


def pipe_bound(view: DeviceView, options: PipeOptions) -> Outcome:
    """Kernels that keep none of the core's pipes busy, or only the scalar unit."""
    view.require_kernels()
    ratio = pl.col("busiest_ratio")
    if not view.has(EFFICIENCY, ratio > 0):
        raise view.lacks("counters")
    is_slack = (ratio > 0) & (ratio < options.bound_ratio)
    is_scalar = (ratio >= options.bound_ratio) & (pl.col("busiest_pipe") == "scalar")
    columns = ("kernel_id", "busiest_pipe", "busiest_ratio")
    pipes = view.rows(EFFICIENCY, *columns, where=is_slack | is_scalar)
    if pipes.is_empty():
        return None
    is_theirs = pl.col("kernel_id").is_in(pipes["kernel_id"].implode())
    kernels = view.compute_kernels(where=options.is_long() & is_theirs)
    if kernels.is_empty():
        return None
    kernels = kernels.join(pipes, on="kernel_id", maintain_order="left")
    unbound = kernel_finding(
        view,
        options,
        "computation.pipe_bound",
        with_waste(kernels.filter(is_slack), _DURATION * (1 - ratio / options.bound_ratio)),
        pl.format("{} {}; {}", "busiest_pipe", ratio.round(2), _SHAPES),
        {"ratio": options.bound_ratio},
    )
    return list(filter(None, [unbound, _scalar_bound(view, options, kernels.filter(is_scalar))]))


def _scalar_bound(view: DeviceView, options: PipeOptions, scalar: pl.DataFrame) -> Finding | None:
    """The scalar unit only steers the other pipes, so a kernel that it bounds could shrink until
    one of those does."""
    if scalar.is_empty():
        return None
    others = [
        f"{side}_{pipe}_ratio" for side in ("aic", "aiv") for pipe in PIPES if pipe != "scalar"
    ]
    is_theirs = pl.col("kernel_id").is_in(scalar["kernel_id"].implode())
    working = pl.concat(
        one.select("kernel_id", working=pl.max_horizontal(*others, 0))
        for one in view.parts(COUNTERS, "kernel_id", *others, where=is_theirs)
    )
    kernels = scalar.join(working, on="kernel_id", maintain_order="left")
    kernels = kernels.filter(pl.col("working") < options.bound_ratio)
    # Other rules mark the end of a kernel as wasted. This waste is separate, so it takes the start.
    wasted_ns = (_DURATION * (1 - pl.col("working") / options.bound_ratio)).round().cast(pl.Int64)
    return kernel_finding(
        view,
        options,
        "computation.pipe_bound.scalar",
        kernels.with_columns(lost_until_ns=pl.col("start_ns") + wasted_ns),
        pl.format("scalar {}; {}", pl.col("busiest_ratio").round(2), _SHAPES),
        {"ratio": options.bound_ratio, "scalar": kernels["busiest_ratio"].median()},
    )


def device_fact(view: DeviceView, column: str) -> Any:
    return next((one for one in view[DEVICES][column] if one is not None), None)


AI_CPU = Rule(ai_cpu, (), AiCpuOptions, platforms=NPU)
BLOCK_COUNT = Rule(block_count, (DEVICES,), BlockOptions, platforms=NPU)
PIPE_BOUND = Rule(
    pipe_bound, (EFFICIENCY, COUNTERS), PipeOptions, platforms=NPU, reach=Reach.PATTERN
)
