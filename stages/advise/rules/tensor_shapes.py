"""The rules `dynamic_shape` and `unaligned_shape`."""

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveInt

from stages.advise.device_view import DeviceView
from stages.advise.instances import top_names, with_waste
from stages.advise.rule import NPU, NotApplicable, Outcome, Rule, RuleOptions
from stages.advise.rules.core_use import KernelOptions, kernel_finding

_SIGNATURE = ("kind", "input_shapes", "input_dtypes")
_ELEMENT_BYTES = {"FLOAT": 4, "INT8": 1}


class DynamicOptions(RuleOptions):
    min_kernels: PositiveInt = Field(5, description="Fewer kernels with new shapes never fire.")
    min_kernel_share: NonNegativeFloat = Field(
        0.05, description="Fires when this share of the later steps' kernels has new shapes."
    )


class ShapeAlignmentOptions(KernelOptions):
    matmul_bytes: PositiveInt = Field(512, description="What a matrix row should be a multiple of.")
    attention_multiple: PositiveInt = Field(
        128, description="What attention's sequence length and head size should be a multiple of."
    )
    assumed_loss: NonNegativeFloat = Field(
        0.1, description="The least share of its time that an unaligned kernel is taken to lose."
    )


def dynamic_shape(view: DeviceView, options: DynamicOptions) -> Outcome:
    """Kernels whose shapes change from step to step."""
    # Eager mode marks every kernel dynamic, so the mark alone is no evidence.
    kernels = _with_shapes(view)
    if kernels["step"].min() == kernels["step"].max():
        raise view.lacks("two_steps")
    kernels = kernels.select(
        "name", "step", "op_id", "op_state", "input_shapes", "start_ns", "duration_ns"
    ).drop_nulls(["step", "input_shapes"])
    step = pl.col("step")
    later = step > step.min().over("name")
    marked = kernels.select(
        later=later,
        new=later
        & (step == step.min().over("name", "input_shapes"))
        & pl.col("op_state").ne_missing("static"),
    )
    new = kernels.filter(marked["new"])
    judged = int(marked["later"].sum())
    if not judged:
        raise view.lacks("two_steps")
    if new.height < max(options.min_kernels, options.min_kernel_share * judged):
        return None
    starts = new["start_ns"].to_numpy()
    ended = np.searchsorted(view.busy.ends, starts, side="right")
    idle_from = np.where(ended > 0, view.busy.ends[ended - 1], starts)
    return view.finding(
        "computation.dynamic_shape",
        new.with_columns(lost_from_ns=idle_from, lost_until_ns=starts),
        {"count": new.height, "share": new.height / judged, "names": top_names(new)},
        during="idle",
        note=pl.col("input_shapes").cast(pl.String),
    )


def unaligned_shape(view: DeviceView, options: ShapeAlignmentOptions) -> Outcome:
    """Matmuls and attention whose sizes end in a part-filled tile."""
    kernels = _with_shapes(view).filter(pl.col("kind").is_in(["matmul", "attention"]))
    if kernels.is_empty():
        raise NotApplicable(view.say("computation.unaligned_shape.none"))
    if not kernels["input_shapes"].count():
        raise view.lacks("shapes")
    kernels = options.long(kernels).drop_nulls("input_shapes")
    signatures = kernels.select(_SIGNATURE).unique()
    padding = [
        _padding(kind, shapes, dtypes, options) for kind, shapes, dtypes in signatures.rows()
    ]
    if not any(padding):
        return None
    padded = signatures.with_columns(padding=pl.Series(padding, dtype=pl.Float64))
    kernels = kernels.join(
        padded.filter(pl.col("padding") > 0), on=_SIGNATURE, nulls_equal=True, maintain_order="left"
    )
    # Unaligned rows slow every load, however little padding they need.
    loss = pl.max_horizontal("padding", options.assumed_loss)
    kernels = with_waste(kernels, pl.col("duration_ns") * loss)
    values = {
        "bytes": options.matmul_bytes,
        "multiple": options.attention_multiple,
        "assumed": options.assumed_loss,
    }
    found = (
        kernel_finding(
            view,
            options,
            f"computation.unaligned_shape.{kind}",
            kernels.filter(pl.col("kind") == kind),
            pl.col("input_shapes").cast(pl.String),
            values,
        )
        for kind in ("matmul", "attention")
    )
    return list(filter(None, found))


def _with_shapes(view: DeviceView) -> pl.DataFrame:
    kernels = view.compute_kernels()
    if kernels["input_shapes"].null_count() == kernels.height:
        raise view.lacks("shapes")
    return kernels


def _padding(kind: str, shapes: str, dtypes: str | None, options: ShapeAlignmentOptions) -> float:
    """Round each axis of the first two inputs up to whole tiles; give the worst padded share."""
    tensors = [
        [int(axis) for axis in tensor.split(",") if axis.strip().isdecimal()]
        for tensor in shapes.split(";")[:2]
    ]
    if kind == "matmul":
        tile = options.matmul_bytes // _ELEMENT_BYTES.get((dtypes or "").partition(";")[0], 2) or 1
        # Four or more axes may be the fractal format, which is tiled already. An axis within one
        # tile, such as a head size, is not padded to a whole one.
        axes = [shape[-1] for shape in tensors if len(shape) in (2, 3) and shape[-1] > tile]
    else:
        tile = options.attention_multiple
        # Profiles do not state the layout. The sequence is the longest axis but the last, which
        # is the head size if there are four. Heads up to half a tile need no padding.
        lengths = [max(shape[:-1]) for shape in tensors if len(shape) in (3, 4)]
        heads = [shape[-1] for shape in tensors if len(shape) == 4]
        axes = [n for n in lengths if n > tile] + [n for n in heads if 2 * n > tile]
    return max((1 - size / (size + -size % tile) for size in axes), default=0.0)


DYNAMIC_SHAPE = Rule(dynamic_shape, (), DynamicOptions, platforms=NPU)
UNALIGNED_SHAPE = Rule(unaligned_shape, (), ShapeAlignmentOptions, platforms=NPU)
