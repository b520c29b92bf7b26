"""How fast each compute kernel was, and which pipe held it back."""

from functools import partial

import polars as pl
from pydantic import Field, PositiveFloat

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, DataType, Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import filled, filtered, is_known, is_one_of, with_values
from stages.algorithms.text_columns import each_distinct
from stages.analyze.flops import PRODUCTS, kernel_flops, op_flops, tensors
from stages.analyze.row_lookup import device_and_id, matching_rows
from stages.model.counter_columns import PIPES
from stages.model.kernel_kinds import MATRIX_KINDS
from stages.model.peak_rates import Precision, default_peaks, precision_of
from stages.model.tables.analysis import EFFICIENCY
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS
from stages.model.tables.host import HOST_OPS

_KEY = ("device", "kernel_id")
_SIGNATURE = (
    *("kind", "op_type", "input_shapes", "input_formats", "output_shapes", "output_formats"),
    *("input_dtypes", "reduced"),
)
_TIMED_COLUMNS = (*_KEY, "step", "duration_ns", "role")
_KERNEL_COLUMNS = (*_TIMED_COLUMNS, *_SIGNATURE[:-1], "name", "op_id", "hf32")
_OP_COLUMNS = ("op_id", "name", "input_shapes", "input_dtypes")
_COUNTED = {"flops": pl.Float64, "precision": pl.String}
# cuBLAS and cuDNN name a kernel after its tensor core instruction.
_TENSOR_CORES = r"tf32|tensorop|s1688|s16816"


class EfficiencyOptions(Options):
    peak_tflops: dict[Precision, PositiveFloat] = Field(
        default_factory=dict,
        description="The chip's peak TFLOP/s by precision, such as `{bf16: 313}`; `tf32` is also "
        "HF32. Default: from an NPU's cube cores and clock, or from a GPU's name.",
    )
    bound_ratio: float = Field(
        0.8, gt=0, le=1, description="A pipe that works in this share of the cycles is the bound."
    )


def efficiency(tables: Tables, options: EfficiencyOptions, context: Context) -> Tables:
    """Count each kernel's FLOPs, set its rate against the peak, and find its busiest pipe."""
    kernels = tables[KERNELS]
    counted = _from_shapes(kernels, tables[HOST_OPS])
    if counted.is_empty() and tables[COUNTERS].is_empty():
        return {EFFICIENCY: EFFICIENCY.empty()}
    counted = _with_peaks(counted, tables[DEVICES], options)
    return {EFFICIENCY: _figures(kernels, tables[COUNTERS], counted, options)}


def _in_windows(large: Large, small: Tables, options: EfficiencyOptions, windows: Windows) -> Given:
    """The kernels of one op share its FLOPs, so the matrix kernels are counted all together."""
    matrices = windows.filter(large[KERNELS], pl.col("kind").is_in(MATRIX_KINDS))
    counted = _with_peaks(_from_shapes(matrices.read(), small[HOST_OPS]), small[DEVICES], options)
    key = device_and_id("kernel_id")
    found = windows.by_key((large[KERNELS].select(*_TIMED_COLUMNS), key), (large[COUNTERS], key))
    return {EFFICIENCY: windows.concat(partial(_figures_in, counted, options), found)}


def _figures_in(
    counted: pl.DataFrame, options: EfficiencyOptions, window: tuple[Spilled, ...], windows: Windows
) -> pl.DataFrame:
    kernels, counters = window
    return _figures(kernels.read(), counters.read(), counted, options)


def _figures(
    kernels: pl.DataFrame, counters: pl.DataFrame, counted: pl.DataFrame, options: EfficiencyOptions
) -> pl.DataFrame:
    flops, duration = pl.col("flops"), pl.col("duration_ns")
    rows = filtered(kernels[list(_TIMED_COLUMNS)], kernels["role"] == "compute")
    for facts in (counted, _from_counters(counters)):
        rows = rows.hstack(facts.drop(_KEY)[matching_rows(rows, facts, "kernel_id")])
    figures = (
        rows.lazy()
        .with_columns(
            flops=pl.coalesce(flops, "fops"),
            flops_from=pl.when(flops.is_not_null())
            .then("flops_from")
            .when(pl.col("fops").is_not_null())
            .then(pl.lit("counters", TEXT)),
        )
        .filter(flops.is_not_null() | pl.col("busiest_pipe").is_not_null())
        .with_columns(tflops=pl.when(duration > 0).then(flops / duration / 1e3))
        .with_columns(
            peak_share=pl.col("tflops") / pl.col("peak_tflops"),
            bound=pl.when(pl.col("busiest_ratio") >= options.bound_ratio).then("busiest_pipe"),
        )
    )
    return EFFICIENCY.conform(figures.collect(engine="in-memory"))


def _from_shapes(kernels: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """`flops` and `precision` of the matrix kernels, from their own shapes or their op's."""
    schema: dict[str, DataType] = {
        "device": pl.Int32,
        "kernel_id": pl.Int64,
        **_COUNTED,
        "flops_from": TEXT,
    }
    parts = [pl.DataFrame(schema=schema)]
    ops = filtered(ops[list(_OP_COLUMNS)], is_known(ops["input_shapes"]))
    if ops.is_empty() and kernels["input_shapes"].null_count() == kernels.height:
        return parts[0]
    kernels = filtered(kernels, is_one_of(kernels["kind"], *MATRIX_KINDS))
    on_tensor_cores = each_distinct(kernels["name"], lambda name: name.str.contains(_TENSOR_CORES))
    kernels = with_values(kernels, reduced=filled(kernels["hf32"] | on_tensor_cores, False))
    has_shapes = is_known(kernels["input_shapes"])
    if has_shapes.any():
        parts.append(_from_own_shapes(filtered(kernels, has_shapes))[list(schema)])
    if len(ops) and not has_shapes.all():
        parts.append(_from_op_shapes(filtered(kernels, ~has_shapes), ops)[list(schema)])
    return pl.concat(parts)


def _from_own_shapes(kernels: pl.DataFrame) -> pl.DataFrame:
    distinct = kernels[list(_SIGNATURE)].unique()
    rows = distinct.iter_rows()
    counts = []
    for kind, op_type, shapes, formats, results, result_formats, dtypes, reduced in rows:
        inputs = tensors(shapes, formats)
        # A backward convolution's first input is a list of sizes.
        operand = next((n for n, one in enumerate(inputs) if len(one.shape) > 1), 0)
        flops = kernel_flops(
            kind, op_type and op_type.lower(), inputs, tensors(results, result_formats)
        )
        counts.append((flops, _precision(dtypes, operand, reduced)))
    distinct = distinct.hstack(pl.DataFrame(counts, schema=_COUNTED, orient="row"))
    counted = kernels.join(distinct, on=_SIGNATURE, nulls_equal=True)
    return counted.with_columns(flops_from=pl.lit("shapes", TEXT))


def _from_op_shapes(kernels: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """Where an op launched several matrix kernels, they share its FLOPs by their durations."""
    signature = ["name", "input_shapes", "input_dtypes", "reduced"]
    launched = kernels[[*_KEY, "op_id", "duration_ns", "reduced"]].join(ops, on="op_id")
    distinct = launched.select(signature).unique()
    counts = [
        (op_flops(name or "", tensors(shapes)), _precision(dtypes, PRODUCTS.get(name, 0), reduced))
        for name, shapes, dtypes, reduced in distinct.iter_rows()
    ]
    distinct = distinct.hstack(pl.DataFrame(counts, schema=_COUNTED, orient="row"))
    duration = pl.col("duration_ns").clip(lower_bound=1)
    return launched.join(distinct, on=signature, nulls_equal=True).with_columns(
        flops=pl.col("flops") * (duration / duration.sum().over("op_id")),
        flops_from=pl.lit("op", TEXT),
    )


def _precision(dtypes: str | None, operand: int, reduced: bool | None) -> Precision | None:
    names = (dtypes or "").split(";")
    return precision_of(names[operand], bool(reduced)) if operand < len(names) else None


def _with_peaks(
    counted: pl.DataFrame, devices: pl.DataFrame, options: EfficiencyOptions
) -> pl.DataFrame:
    described = devices[["device", "platform", "chip", "cube_cores", "rated_mhz"]]
    defaults = {device: default_peaks(*facts) for device, *facts in described.iter_rows()}
    rows = [
        (device, precision, rate)
        for device in counted["device"].unique()
        for precision, rate in (defaults.get(device, {}) | options.peak_tflops).items()
    ]
    schema = {"device": pl.Int32, "precision": pl.String, "peak_tflops": pl.Float64}
    peaks = pl.DataFrame(rows, schema=schema, orient="row")
    return counted.join(peaks, on=["device", "precision"], how="left").drop("precision")


def _from_counters(counters: pl.DataFrame) -> pl.DataFrame:
    """Each kernel's busiest pipe and counted operations, from its PMU counters.

    A pipe's ratio is of the cycles of its own side, cube or vector. So a side that ran under half
    as long as the other is left out.
    """
    both = [pl.col(f"{side}_time_ns").fill_null(0) for side in ("aic", "aiv")]
    cube, vector = (
        pl.when(both[0] + both[1] > 0)
        .then(time)
        .otherwise(pl.col(f"{side}_total_cycles"))
        .fill_null(0)
        for side, time in zip(("aic", "aiv"), both, strict=True)
    )
    sides = counters.lazy().with_columns(aic_ran=2 * cube >= vector, aiv_ran=2 * vector >= cube)
    ratios = {
        pipe: pl.max_horizontal(
            pl.when(f"{side}_ran").then(f"{side}_{pipe}_ratio") for side in ("aic", "aiv")
        )
        for pipe in PIPES
    }
    fops = pl.sum_horizontal(pl.col("^ai[cv]_(cube|vector)_fops$"))
    busiest = pl.col("busiest_ratio")
    place = pl.coalesce(pl.when(pl.col(pipe) == busiest).then(n) for n, pipe in enumerate(PIPES))
    facts = (
        sides.select(*_KEY, fops=pl.when(fops > 0).then(fops), **ratios)
        .with_columns(busiest_ratio=pl.max_horizontal(PIPES))
        .with_columns(busiest_ratio=pl.when(busiest > 0).then(busiest))
        .select(*_KEY, "fops", busiest, busiest_pipe=place)
        .collect(engine="in-memory")
    )
    return with_values(
        facts, busiest_pipe=pl.Series(PIPES, dtype=TEXT)[facts["busiest_pipe"].cast(pl.UInt32)]
    )


EFFICIENCY_STAGE = Stage(
    efficiency,
    [KERNELS, COUNTERS, DEVICES, HOST_OPS],
    [EFFICIENCY],
    options=EfficiencyOptions,
    columns={KERNELS: _KERNEL_COLUMNS, HOST_OPS: _OP_COLUMNS},
    windowed=Windowed(_in_windows, [KERNELS, COUNTERS]),
)
