"""The rules `dynamic_shape` and `unaligned_shape`."""

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveInt

from stages.advise.device_view import IS_COMPUTE, SPAN, DeviceView
from stages.advise.instances import top_names, with_waste
from stages.advise.rule import NPU, NotApplicable, Outcome, Rule, RuleOptions
from stages.advise.rules.core_use import KernelOptions, kernel_finding
from stages.algorithms.arrays import filtered, is_one_of
from stages.model.tables.device import KERNELS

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
    view.once(_require_shapes)
    new, judged = _with_new_shapes(view)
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


def _with_new_shapes(view: DeviceView) -> tuple[pl.DataFrame, int]:
    """The kernels whose shapes are new in their step, and how many kernels could have been: those
    after the first step of their name."""
    step, keys = pl.col("step"), ("name", "input_shapes")
    is_known = IS_COMPUTE & step.is_not_null() & pl.col("input_shapes").is_not_null()
    parts = view.parts(KERNELS, *keys, "step", where=is_known)
    firsts = (
        pl.concat(one.group_by(keys).agg(step.min()) for one in parts)
        .group_by(keys)
        .agg(of_shapes=step.min())
        .with_columns(of_name=pl.col("of_shapes").min().over("name"))
    )
    new, judged = [], 0
    for part in view.parts(KERNELS, *keys, "step", "op_id", "op_state", *SPAN, where=is_known):
        dated = part.join(firsts, keys, "left", nulls_equal=True, maintain_order="left")
        later = filtered(dated, dated["step"] > dated["of_name"])
        is_new = (later["step"] == later["of_shapes"]).to_numpy()
        new.append(filtered(later, is_new & ~is_one_of(later["op_state"], "static")))
        judged += later.height
    return pl.concat(new), judged


def unaligned_shape(view: DeviceView, options: ShapeAlignmentOptions) -> Outcome:
    """Matmuls and attention whose sizes end in a part-filled tile."""
    view.once(_require_shapes)
    kernels = view.compute_kernels(where=pl.col("kind").is_in(["matmul", "attention"]))
    if kernels.is_empty():
        raise NotApplicable(view.say("computation.unaligned_shape.none"))
    if not kernels["input_shapes"].count():
        raise view.lacks("shapes")
    kernels = kernels.filter(options.is_long() & pl.col("input_shapes").is_not_null())
    signatures = kernels[list(_SIGNATURE)].unique()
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


def _require_shapes(view: DeviceView) -> None:
    if not view.has_compute_kernel(pl.col("input_shapes").is_not_null()):
        raise view.lacks("shapes")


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
