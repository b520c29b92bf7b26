"""The ops of an expert layer, whose ranks exchange tokens inside kernels, not in collectives."""

from dataclasses import replace

from stages.simulate.ops import US, Op, matmul, vector
from stages.simulate.workload import FEED_FORWARD, HIDDEN, STATE, STATE_BYTES, TOKENS

_EXPERTS_OF_RANK = 4
_EXCHANGE_NS = 10 * US + STATE_BYTES // 100


def _exchange(framework: str, op_type: str) -> Op:
    kernel = vector(f"npu::{framework}", f"aclnn{op_type}", op_type, STATE)
    return replace(kernel, name=op_type, device_ns=_EXCHANGE_NS, exchanges=True)


def _grouped(inner: int, columns: int) -> Op:
    """The product of a rank's tokens with the weights of their experts."""
    return replace(
        matmul(TOKENS, inner, columns),
        framework=("npu::npu_grouped_matmul",),
        api="aclnnGroupedMatmulV4",
        name="aclnnGroupedMatmulV4_GroupedMatmul_GroupedMatmul",
        op_type="GroupedMatmul",
        inputs=((TOKENS, inner), (_EXPERTS_OF_RANK, inner, columns)),
        is_routed=True,
    )


def _with_gradients(inner: int, columns: int) -> tuple[Op, tuple[Op, Op]]:
    """A grouped product, and those for the gradients of its input and its weights."""
    forward = _grouped(inner, columns)
    of_weights = replace(
        forward, inputs=((inner, TOKENS), (TOKENS, columns)), outputs=forward.inputs[1:]
    )
    return forward, (_grouped(columns, inner), of_weights)


DISPATCH = _exchange("npu_moe_distribute_dispatch_v2", "MoeDistributeDispatchV2")
COMBINE = _exchange("npu_moe_distribute_combine_v2", "MoeDistributeCombineV2")
UP, UP_GRADIENTS = _with_gradients(HIDDEN, 2 * FEED_FORWARD)
DOWN, DOWN_GRADIENTS = _with_gradients(FEED_FORWARD, HIDDEN)


def with_more_tokens(op: Op, share: float) -> list[Op]:
    """The op with this share more tokens, or fewer if it is negative."""
    tokens = max(round(TOKENS * (1 + share)), 1)
    inputs, outputs = (
        tuple(tuple(tokens if size == TOKENS else size for size in shape) for shape in shapes)
        for shapes in (op.inputs, op.outputs)
    )
    return [replace(op, inputs=inputs, outputs=outputs, device_ns=op.device_ns * tokens // TOKENS)]
