"""The model's structure: its repeated block, and its modules."""

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.columns import DEVICE

_BLOCK = Column(
    "block",
    pl.Int32,
    "The kind of layer, from 0 on each device in order of time taken. Dense and expert layers "
    "differ in it, as do forward and backward, and prefill and decode.",
)
_DIRECTION = Column("direction", TEXT, "`forward` or `backward`.")
_LAYER = Column(
    "layer", pl.Int32, "Its place in the pass, from 0. A backward pass counts down to 0."
)

LAYERS = Table(
    "layers",
    "A run of the model's repeated block. In order of device and start.",
    [
        DEVICE,
        Column("step", pl.Int64, "The step of its first matrix kernel."),
        _LAYER,
        Column("start_ns", pl.Int64, "The start of its first kernel."),
        Column(
            "duration_ns",
            pl.Int64,
            "Until its last kernel ends. A collective that runs on beside later kernels does not "
            "lengthen it.",
        ),
        Column("kernel_count", pl.Int64, "Its compute kernels and collectives, on all streams."),
        Column("first_kernel_id", pl.Int64, "Its first row of `kernels`."),
        Column("last_kernel_id", pl.Int64, "Its last. The rows between them are its own too."),
        Column("pass_id", pl.Int64, "Counts the device's passes through the layers, from 0."),
        _DIRECTION,
        _BLOCK,
        Column("source", TEXT, "`modules` or `kernels`: what it was found from."),
        Column("module", TEXT, "Such as `Qwen2DecoderLayer_3`, if it was found from modules."),
    ],
    made_by=("layers",),
)

FOLDED_LAYER = Table(
    "folded_layer",
    "A kernel of a block's typical layer: the kernels that most of its runs have.",
    [
        DEVICE,
        _BLOCK,
        _DIRECTION,
        Column("phase", TEXT, "The `phase` of the block's steps."),
        Column("block_runs", pl.Int64, "The block's rows of `layers`."),
        Column("folded_runs", pl.Int64, "Those of them that have just these kernels."),
        Column("layers_per_pass", pl.Int64, "The block's runs in its median pass."),
        Column("layer_ns", pl.Int64, "The median `duration_ns` of the block's runs."),
        Column("place", pl.Int32, "The kernel's place in the layer, from 0."),
        Column("name", TEXT, "Its name in the first of the runs."),
        Column("op_type", TEXT, "As in `kernels`."),
        Column("kind", TEXT, "As in `kernels`, or `collective`."),
        Column("median_ns", pl.Int64, "Its median duration."),
        Column("idle_before_ns", pl.Int64, "The median of the idle `segments` that it ends."),
        Column("mean_idle_before_ns", pl.Int64, "Their mean, which rare long gaps raise."),
        Column("tflops", pl.Float64, "Its median TFLOP/s, where `efficiency` has them."),
    ],
    made_by=("layers",),
)

SLOW_LAYERS = Table(
    "slow_layers",
    "A layer that took much longer than the others of its block and pass, once or more. A run's "
    "time is that of its kernels' `segments`, with the idle time before each.",
    [
        DEVICE,
        _BLOCK,
        _DIRECTION,
        _LAYER,
        Column("runs", pl.Int64, "How often the layer ran."),
        Column("slow_runs", pl.Int64, "How often it stood out."),
        Column("excess_ns", pl.Int64, "What those runs took beyond their passes' median layers."),
        Column("state", TEXT, "`computing`, `communication` or `idle`: most of the excess."),
        Column("step", pl.Int64, "The step of its worst run."),
        Column("worst_ns", pl.Int64, "That run's time."),
        Column("typical_ns", pl.Int64, "The median in that run's pass."),
        Column("op_type", TEXT, "What added most to that run, with the idle time before it."),
    ],
    made_by=("layers",),
)

EXPERT_LOAD = Table(
    "expert_load",
    "The work of a device's experts in one layer and step, over all its microbatches. "
    "Partial steps are left out, unless there are no others.",
    [
        DEVICE,
        Column("step", pl.Int64, "The step of its kernels."),
        _LAYER._replace(doc="As in `layers`; null for experts that lie in no layer."),
        _DIRECTION,
        Column("kernel_count", pl.Int64, "The experts' matrix products and the kernels between."),
        Column("expert_ns", pl.Int64, "Their summed duration."),
        Column(
            "tokens",
            pl.Int64,
            "The rows of the products' input, where shapes are recorded. After a dispatch into a "
            "buffer of fixed size, that is the size of the buffer.",
        ),
        Column(
            "source",
            TEXT,
            "`layers`; or `order` if no layers were found, so that `layer` counts the step's runs "
            "of expert kernels.",
        ),
    ],
    made_by=("layers",),
)

MODULE_TIME = Table(
    "module_time",
    "The modules of one class at one place in the model, with those inside them. In tree order.",
    [
        DEVICE,
        Column("path", TEXT, "The classes from the outermost module to this one, joined by `/`."),
        Column("module", TEXT, "The class."),
        Column("depth", pl.Int32, "How many modules are around it."),
        Column("instances", pl.Int64, "How many objects of the class were called there."),
        Column("calls", pl.Int64, "Their calls."),
        Column("kernel_count", pl.Int64, "Compute kernels, forward and backward."),
        Column("forward_ns", pl.Int64, "Summed duration of those that the calls launched."),
        Column(
            "backward_ns",
            pl.Int64,
            "The same for their gradients, by autograd's sequence numbers. Null if the profile "
            "ties no backward kernel to a module.",
        ),
        Column(
            "share", pl.Float64, "Both, over the summed duration of the device's compute kernels."
        ),
        Column("communication_ns", pl.Int64, "Summed duration of their collectives, if any."),
        Column("flops", pl.Float64, "Of the kernels whose FLOPs `efficiency` has."),
        Column("tflops", pl.Float64, "Those FLOPs over the duration of those kernels."),
    ],
    made_by=("layers",),
)
