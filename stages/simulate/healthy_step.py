"""One healthy training step of a transformer, as the ops of one pipeline stage."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from stages.simulate import experts, ops
from stages.simulate.job import Job
from stages.simulate.ops import Op, Stream, collective, matmul, vector, wait_for
from stages.simulate.workload import (
    BUCKET_BYTES,
    COPY_BATCH,
    FEED_FORWARD,
    HIDDEN,
    LOAD_BATCH,
    READ_LOSS,
    STATE,
    STATE_BYTES,
    TOKENS,
    VOCABULARY,
)

OPTIMIZER = "Optimizer.step#NpuFusedAdamW.step"


class Scope(NamedTuple):
    """A module or a framework range around several ops."""

    name: str
    module: int | None = None
    """Tells the modules of one class apart. None for a range."""
    forward: int = -1
    """For a range of the backward pass, the slot whose gradient it computes."""
    microbatch: int = 0
    """Keeps the scopes of two passes apart, where one follows the other directly."""


@dataclass
class Slot:
    """A place in the step. What a fault puts there inherits its scopes and its jitter."""

    op: Op
    scopes: tuple[Scope, ...] = ()
    is_backward: bool = False
    kept_until: int | None = None
    """The slot of the backward pass that frees its output."""


class _Node(NamedTuple):
    """A forward op, with autograd's name for its gradient and the ops that compute that."""

    forward: Op
    gradient: str
    backward: tuple[Op, ...]


class _Block(NamedTuple):
    modules: tuple[Scope, ...]
    nodes: list[_Node]


def _linear(inner: int, columns: int) -> _Node:
    backward = (matmul(TOKENS, columns, inner), matmul(inner, TOKENS, columns))
    forward = replace(matmul(TOKENS, inner, columns), framework=("aten::matmul", "aten::mm"))
    return _Node(forward, "MmBackward0", backward)


def _fused(name: str, op_type: str, *inputs: ops.Shape, output: ops.Shape = ()) -> _Node:
    forward = vector(f"npu::{name}", f"aclnn{op_type}", op_type, *inputs, output=output)
    grad = f"{op_type}Grad"
    backward = vector(f"npu::{name}_backward", f"aclnn{grad}", grad, inputs[0], *forward.outputs)
    return _Node(forward, f"{name.title().replace('_', '')}Backward0", (backward,))


_NORM = _fused("npu_rms_norm", "RmsNorm", STATE, (HIDDEN,))
_ADD = vector("aten::add", "aclnnAdd", "Add", STATE, STATE)
_MASK = vector(
    "aten::dropout", "aclnnDropoutDoMask", "DropOutDoMask", STATE, (TOKENS, HIDDEN // 16)
)
_RESIDUAL = [
    _Node(
        _MASK, "NpuDropoutBackward0", (replace(_MASK, framework=("npu::npu_dropout_backward",)),)
    ),
    _Node(_ADD, "AddBackward0", (replace(_ADD, framework=("aten::add_",)),)),
]
_ATTENTION = [
    _NORM,
    _linear(HIDDEN, 3 * HIDDEN),
    _fused("npu_rotary_mul", "RotaryPositionEmbedding", STATE, (TOKENS, 128), (TOKENS, 128)),
    _Node(
        ops.attention("npu::npu_fusion_attention", "FlashAttentionScore", *STATE, 2),
        "NpuFusionAttentionBackward0",
        (ops.attention("npu::npu_fusion_attention_grad", "FlashAttentionScoreGrad", *STATE, 5),),
    ),
    _linear(HIDDEN, HIDDEN),
]
_FEED_FORWARD = [
    _NORM,
    _linear(HIDDEN, 2 * FEED_FORWARD),
    _fused("npu_swiglu", "SwiGlu", (TOKENS, 2 * FEED_FORWARD), output=(TOKENS, FEED_FORWARD)),
    _linear(FEED_FORWARD, HIDDEN),
]
_SWIGLU = _FEED_FORWARD[2]
_EXPERTS = [
    _NORM,
    _Node(experts.DISPATCH, "MoeDispatchBackward", (experts.COMBINE,)),
    _Node(experts.UP, "NpuGroupedMatmulBackward0", experts.UP_GRADIENTS),
    _Node(
        replace(_SWIGLU.forward, is_routed=True),
        _SWIGLU.gradient,
        (replace(_SWIGLU.backward[0], is_routed=True),),
    ),
    _Node(experts.DOWN, "NpuGroupedMatmulBackward0", experts.DOWN_GRADIENTS),
    _Node(experts.COMBINE, "MoeCombineBackward", (experts.DISPATCH,)),
]
LEAST_OPS_OF_LAYER = sum(
    1 + len(node.backward) for node in (*_ATTENTION, *_FEED_FORWARD, *_RESIDUAL * 2)
)
_TABLE = (VOCABULARY, HIDDEN)
_EMBEDDING = _Node(
    vector("aten::embedding", "aclnnEmbedding", "GatherV2", _TABLE, (TOKENS,), output=STATE),
    "EmbeddingBackward0",
    (
        vector(
            "aten::embedding_dense_backward",
            "aclnnEmbeddingDenseBackward",
            "EmbeddingDenseGrad",
            STATE,
            output=_TABLE,
        ),
    ),
)
_LOSS = _fused("npu_cross_entropy_loss", "CrossEntropyLoss", (TOKENS, VOCABULARY), output=(1,))
_UPDATE = vector("npu::npu_apply_adam_w", "aclnnApplyAdamWV2", "ApplyAdamWV2", *[_TABLE] * 4)


def _blocks(job: Job, stage: int) -> Iterator[_Block]:
    if stage == 0:
        yield _Block((Scope("Embedding", 0),), [_EMBEDDING])
    reduce = collective("allReduce", "tp", Stream.TENSOR, STATE_BYTES)
    wait = wait_for(Stream.TENSOR)
    # Backward runs in reverse, so there the wait has to belong to the earlier node.
    gradient = "_ReduceFromModelParallelRegionBackward"
    shared = [_Node(reduce, gradient, (wait,)), _Node(wait, gradient, (reduce,))]
    mlp = ("MoELayer", _EXPERTS) if job.expert_parallel > 1 else ("ParallelMLP", _FEED_FORWARD)
    for layer in range(job.layers):
        for name, nodes in (("ParallelAttention", _ATTENTION), mlp):
            modules = (Scope("TransformerLayer", layer), Scope(name, layer))
            yield _Block(modules, [*nodes, *shared * (job.tensor_parallel > 1), *_RESIDUAL])
    if stage == job.pipeline_parallel - 1:
        yield _Block((Scope("OutputLayer", 0),), [_NORM, _linear(HIDDEN, VOCABULARY), _LOSS])


def _one_forward_one_backward(job: Job, stage: int) -> Iterator[tuple[bool, int]]:
    """The 1F1B schedule of a stage: for each pass, whether it is backward, and its microbatch."""
    ahead = min(job.pipeline_parallel - stage - 1, job.microbatches)
    for turn in range(job.microbatches + ahead):
        if turn < job.microbatches:
            yield False, turn
        if turn >= ahead:
            yield True, turn - ahead


def healthy_step(job: Job, stage: int) -> list[Slot]:
    blocks = list(_blocks(job, stage))
    slots = [Slot(LOAD_BATCH), Slot(COPY_BATCH)]
    forward_slots: dict[int, list[int]] = {}

    def exchange(name: str, stream: Stream, peer: int) -> None:
        if 0 <= stage + peer < job.pipeline_parallel:
            slots.append(Slot(collective(name, "pp", stream, STATE_BYTES, peer)))
            if stream == Stream.RECEIVE:
                slots.append(Slot(wait_for(stream)))

    def forward(microbatch: int) -> None:
        first = len(slots)
        for block in blocks:
            scopes = tuple(one._replace(microbatch=microbatch) for one in block.modules)
            slots.extend(Slot(node.forward, scopes) for node in block.nodes)
        forward_slots[microbatch] = list(range(first, len(slots)))

    def backward(microbatch: int) -> None:
        for block in reversed(blocks):
            for node in reversed(block.nodes):
                origin = forward_slots[microbatch].pop()
                names = (f"autograd::engine::evaluate_function: {node.gradient}", node.gradient)
                scopes = tuple(Scope(name, forward=origin) for name in names)
                slots.extend(Slot(op, scopes, is_backward=True) for op in node.backward)
                slots[origin].kept_until = len(slots) - 1
            # A bucket of gradients is reduced while the blocks before it still compute.
            if job.data_parallel > 1 and microbatch == job.microbatches - 1 and block.modules[1:]:
                bucket = collective("allReduce", "dp", Stream.DATA, BUCKET_BYTES)
                slots.append(Slot(bucket, is_backward=True))

    for is_backward, microbatch in _one_forward_one_backward(job, stage):
        onward = -1 if is_backward else 1
        exchange("receive", Stream.RECEIVE, -onward)
        (backward if is_backward else forward)(microbatch)
        exchange("send", Stream.SEND_BACKWARD if is_backward else Stream.SEND_FORWARD, onward)
    if job.data_parallel > 1:
        slots.append(Slot(wait_for(Stream.DATA)))
    slots.extend(Slot(_UPDATE, (Scope(OPTIMIZER),)) for _ in range(job.layers))
    return [*slots, Slot(READ_LOSS)]
