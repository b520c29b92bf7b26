"""The kernels of one step of serving."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from stages.simulate import ops
from stages.simulate.ops import Op, Stream, vector
from stages.simulate.serving.batches import Batch
from stages.simulate.serving.serving_job import ServingJob

_HIDDEN, _FEED_FORWARD, _VOCABULARY, _HEAD = 4096, 12288, 32768, 128
_CACHE = (1024, 128, _HIDDEN // _HEAD, _HEAD)
_GRAPH_SIZES = 8
"""Graphs are captured for multiples of this many requests."""


class Pass(NamedTuple):
    preparation: list[Op]
    model: list[Op]
    sampling: list[Op]
    is_replayed: bool
    """Whether `model` runs as a graph."""


def pass_of(job: ServingJob, batch: Batch) -> Pass:
    is_replayed = job.decode == "graph" and not batch.prompts
    requests, tokens = batch.prompts + batch.decodes, batch.prompt_tokens + batch.decodes
    if is_replayed:
        tokens = -(-tokens // _GRAPH_SIZES) * _GRAPH_SIZES
    state, logits = (tokens, _HIDDEN), (requests, _VOCABULARY)
    reduce = [_collective("allReduce", tokens * _HIDDEN)] * (job.tensor_parallel > 1)
    norm = _small("AddRmsNorm", state)
    layer = [
        *(norm, _matmul(tokens, _HIDDEN, 3 * _HIDDEN), _small("RotaryMul", state)),
        *(_small("ReshapeAndCache", state), *_attention(job, batch, tokens)),
        *(_matmul(tokens, _HIDDEN, _HIDDEN), *reduce, norm),
        *(_matmul(tokens, _HIDDEN, 2 * _FEED_FORWARD), _small("SwiGlu", state)),
        *(_matmul(tokens, _FEED_FORWARD, _HIDDEN), *reduce),
    ]
    embedding = vector("aten::embedding", "aclnnEmbedding", "GatherV2", state)
    preparation = [
        *["ScatterUpdate", "Cast"] * batch.has_changed,
        *("Cast", "Add", "Index"),
        *["Tril", "MaskedFill"] * bool(batch.prompts),
        *["Fill"] * is_replayed,
    ]
    random = ["RealDiv", "Sort", "SoftmaxV2", "Cumsum", "MaskedFill", "Exponential", "RealDiv"]
    sampling = [
        *(_small("Index", state), _matmul(requests, _HIDDEN, _VOCABULARY)),
        *[_collective("allGather", requests * _VOCABULARY)] * (job.tensor_parallel > 1),
        *(_small(one, logits) for one in ["Cast", *random * (not batch.is_greedy), "ArgMaxV2"]),
        _small("Cast", (requests,)),
    ]
    model = [embedding, *reduce, *layer * job.layers, norm]
    return Pass([_small(one, (tokens,)) for one in preparation], model, sampling, is_replayed)


@cache
def _small(op_type: str, shape: ops.Shape) -> Op:
    return vector(f"aten::{op_type.lower()}", f"aclnn{op_type}", op_type, shape)


def _matmul(rows: int, inner: int, columns: int) -> Op:
    """Few rows get another kernel, whose time is that of reading the weights."""
    op = ops.matmul(rows, inner, columns)
    if rows > 128:
        return op
    name, device_ns = (
        "aclnnMatmul_MatMulCommon_MatMulV2",
        _small("Cast", (inner, columns)).device_ns,
    )
    return replace(op, name=name, op_type="MatMulV2", device_ns=device_ns // 2)


def _collective(name: str, elements: int) -> Op:
    size_bytes = elements * ops.ELEMENT_BYTES
    op = ops.collective(name, "tp", Stream.TENSOR, size_bytes)
    return replace(op, device_ns=10 * ops.US + size_bytes // 48)


def _attention(job: ServingJob, batch: Batch, tokens: int) -> list[Op]:
    def kernel(op_type: str, rows: int, uses_cache: bool) -> Op:
        query = (rows, _HIDDEN // _HEAD, _HEAD)
        op = ops.attention(f"npu::{op_type}", op_type, rows, _HIDDEN, 1)
        inputs = (query, _CACHE if uses_cache else query)
        return replace(op, inputs=inputs, device_ns=op.device_ns + (20 + batch.decodes) * ops.US)

    if job.attention == "fused":
        return [kernel("FusedInferAttentionScore", tokens, batch.decodes > 0)]
    return [
        *[kernel("PagedAttention", batch.decodes, True)] * bool(batch.decodes),
        *[kernel("PromptFlashAttention", batch.prompt_tokens, False)] * bool(batch.prompts),
    ]
